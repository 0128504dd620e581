Pendulum-v1: &small
  steps: 20000
  hidden: [64, 64]
  batch: 128
  gamma: 0.98
  lr: 2.0e-3
  lr_decay: 0.9
  tau: 0.01
  n_step: 2
MountainCarContinuous-v0:
  steps: 60000
  envs: 4
  train_every: 2
  hidden: [64, 64]
  batch: 128
  lr_decay: 0.9
  n_step: 5
  noise: {kind: ou, std: 0.4}
  normalize: {observations: true}
stalwart/Hypercube-v0:
  steps: 120000
  envs: 8
  train_every: 4
  warmup: 15000
  hidden: [64, 64]
  batch: 128
  gamma: 0.9
  lr_decay: 1.0
  tau: 0.02
  smoothing: 0.0
  noise: {std: 0.5}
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
  normalize: {observations: true}
BipedalWalker-v3: {<<: *locomotion, steps: 600000}
Hopper-v5: {<<: *locomotion, steps: 500000}
InvertedPendulum-v5:
  <<: *locomotion
  steps: 160000
  warmup: 1000
  gamma: 0.98
  hidden: [64, 64]
  tau: 0.05
  smoothing: 0.05
  noise: {std: 0.2}
Walker2d-v5: &large {steps: 1000000, envs: 4, lr: 3.0e-4, warmup: 10000, buffer: 1000000}
HalfCheetah-v5: *large
Ant-v5: *large
