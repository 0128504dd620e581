Pendulum-v1: &small
  steps: 20000
  hidden: [64, 64]
  batch: 128
  gamma: 0.98
  lr: 2.0e-3
  lr_decay: 0.9
  tau: 0.01
  n_step: 2
MountainCarContinuous-v0: {<<: *small, steps: 100000, gamma: 0.999, n_step: 5, temperature: 0.1}
LunarLanderContinuous-v3: &locomotion
  steps: 300000
  envs: 4
  hidden: [128, 128]
  batch: 128
  train_every: 2
  warmup: 5000
  buffer: 300000
  n_step: 3
  lr_decay: 1.0
  tau: 0.01
  temperature: 0.2
  normalize: {observations: true}
# With returns of several steps, it often settles for one dive forward.
Hopper-v5:
  <<: *locomotion
  envs: 8
  rollout: 8
  train_every: 4
  activation: elu
  n_step: 1
  gamma_final: 0.995
  lr: 2.0e-3
  lr_decay: 0.95
  tau: 0.05
BipedalWalker-v3: {<<: *locomotion, steps: 600000}
InvertedPendulum-v5: {<<: *locomotion, steps: 50000, warmup: 1000}
InvertedDoublePendulum-v5: {<<: *locomotion, steps: 100000, warmup: 1000}
Reacher-v5: {<<: *locomotion, gamma: 0.95, n_step: 1}
Pusher-v5: {<<: *locomotion, steps: 400000, gamma: 0.95, n_step: 1}
Swimmer-v5: {<<: *locomotion, steps: 500000, gamma: 0.9999}
Walker2d-v5: &large {steps: 1000000, envs: 4, lr: 3.0e-4, warmup: 10000, buffer: 1000000}
# Steps cost far less than updates here, and a short horizon is enough for a gait.
HalfCheetah-v5:
  steps: 800000
  envs: 16
  rollout: 8
  hidden: [128, 128]
  batch: 128
  train_every: 4
  warmup: 10000
  buffer: 400000
  n_step: 2
  gamma: 0.97
  lr: 2.0e-3
  lr_decay: 0.9
  tau: 0.02
  temperature: 0.2
  normalize: {observations: true}
Ant-v5: *large
Humanoid-v5: {<<: *large, steps: 2000000}
# Any other environment with continuous actions and no images.
plant: &plant
  rollout: 4
  hidden: [64, 64]
  batch: 128
  train_every: 2
  gamma: 0.8
  gamma_final: 0.99
  lr: 2.0e-3
  lr_decay: 1.0
  tau: 0.02
  temperature: 0.1
  target_entropy: -2.0
  normalize: {observations: true}
varied_plant: {<<: *plant, steps: 600000, history: 8, envs: 16, rollout: 1, batch: 256,
  train_every: 8, gamma_final: 0.95}
