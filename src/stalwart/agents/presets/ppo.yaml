CartPole-v1:
  steps: 49152
Acrobot-v1:
  steps: 299008
  envs: 16
  rollout: 64
MountainCar-v0:
  steps: 999936
  envs: 16
  rollout: 16
  epochs: 4
  batch: 64
  gae_lambda: 0.98
  lr: 5.0e-4
MountainCarContinuous-v0:
  steps: 99840
  envs: 4
  rollout: 64
  epochs: 4
  batch: 64
  gamma: 0.999
Pendulum-v1:
  steps: 399360
  gamma: 0.95
Taxi-v4:
  steps: 299008
  envs: 16
  epochs: 4
  lr: 3.0e-3
  entropy: 0.02
LunarLander-v3: &lander
  steps: 598016
  envs: 16
  rollout: 256
  gamma: 0.999
  gae_lambda: 0.98
  entropy: 0.01
LunarLanderContinuous-v3: *lander
BipedalWalker-v3:
  steps: 2998272
  envs: 16
  rollout: 512
  lr: 4.0e-4
  gamma: 0.995
  log_std: -0.7
HalfCheetah-v5: &locomotion
  steps: 2000000
  rollout: 256
  epochs: 10
  lr: 6.0e-4
  gamma: 0.98
  gae_lambda: 0.97
  log_std: -0.3
# With a long horizon from the start it learns to stand still, and with a short one to lunge and fall.
Hopper-v5: &upright
  <<: *locomotion
  steps: 999424
  rollout: 128
  lr_decay: 0.95
  gamma: 0.985
  gamma_final: 0.998
Walker2d-v5: {<<: *upright, steps: 2000000}
Ant-v5: {<<: *locomotion, steps: 3000000, log_std: -1.2}
Humanoid-v5: {<<: *locomotion, steps: 10000000, hidden: [256, 256], lr: 1.0e-4}
HumanoidStandup-v5: {<<: *locomotion, steps: 10000000, hidden: [256, 256], lr: 1.0e-4}
Swimmer-v5: {<<: *locomotion, steps: 1000000, gamma: 0.9999, gae_lambda: 0.98}
Reacher-v5: {<<: *locomotion, steps: 1000000, gamma: 0.9}
Pusher-v5: {<<: *locomotion, steps: 2000000, gamma: 0.95}
InvertedPendulum-v5: {steps: 100000}
InvertedDoublePendulum-v5: {steps: 400000, log_std: -0.7}
# Any other environment with continuous actions and no images. With a long horizon from the start,
# an unstable plant is left to rest where it is safe and useless.
plant: &plant
  activation: relu
  log_std: -1.0
  gamma: 0.7
  gamma_final: 0.98
  gae_lambda: 0.85
# Rare failures take many steps to learn from, and past actions reveal a plant's parameters.
varied_plant:
  <<: *plant
  steps: 3000000
  history: 8
  envs: 64
  batch: 1024
  epochs: 5
  log_std: -1.4
  min_log_std: -1.4
  gamma: 0.9
  gamma_final: 0.95
  gae_lambda: 0.92
