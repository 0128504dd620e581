atla: &atla
  longer: 5
  history: 16
  robust: {start: 0.03, end: 0.33}
atla Acrobot-v1:
  <<: *atla
  longer: 10
  envs: 64
  rollout: 32
  epochs: 3
  batch: 512
  lr: 1.5e-3
  gamma: 0.995
  gae_lambda: 0.9
