CartPole-v1:
  steps: 299968
  lr_decay: 1.0
Acrobot-v1: &wide
  steps: 400000
  envs: 16
  lr: 1.0e-3
  lr_decay: 1.0
MountainCar-v0: {<<: *wide, steps: 2000000}
MountainCarContinuous-v0: {<<: *wide, steps: 299520, rollout: 32, lr: 5.0e-4, gamma: 0.999}
Pendulum-v1:
  <<: *wide
  steps: 2000000
  lr: 1.5e-3
  gamma: 0.95
  gae_lambda: 0.9
  max_grad_norm: 5.0
  log_std: -0.5
  activation: relu
LunarLander-v3: {<<: *wide, steps: 2000000, gamma: 0.995}
InvertedPendulum-v5: {<<: *wide, steps: 200000}
