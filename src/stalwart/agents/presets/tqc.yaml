BipedalWalker-v3: &walker
  steps: 400000
  envs: 8
  rollout: 8
  hidden: [128, 128]
  batch: 128
  train_every: 3
  actor_every: 2
  warmup: 5000
  buffer: 400000
  activation: elu
  n_step: 3
  gamma: 0.98
  lr: 2.0e-3
  lr_decay: 0.9
  tau: 0.04
  temperature: 0.05
  atoms: 12
  drop: 1
  normalize: {observations: true}
HalfCheetah-v5:
  <<: *walker
  steps: 800000
  envs: 16
  train_every: 4
  warmup: 10000
  n_step: 2
  temperature: 0.5
  target_entropy: -0.7
  atoms: 8
