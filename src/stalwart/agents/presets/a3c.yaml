CartPole-v1:
  steps: 160000
  envs: 8
  rollout: 8
  lr_decay: 1.0
