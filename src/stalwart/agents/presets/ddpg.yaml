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
