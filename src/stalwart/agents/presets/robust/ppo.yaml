# These lie over the task's own preset. A key is a method, or a method and a preset's name.
# `longer` multiplies the steps.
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
# Attacked before it has a fast gait, it never finds one.
atla Hopper-v5:
  longer: 3.5
  history: 4
  envs: 16
  epochs: 6
  batch: 512
  lr: 8.0e-4
  gamma_final: 0.997
  robust: {start: 0.15, end: 0.5, weight: 0.5, random_steps: 8}
