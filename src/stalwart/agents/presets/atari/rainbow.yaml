atari:
  steps: 5000000
  encoder: tiny
  hidden: [128]
  overlap: true
  envs: 8
  batch: 64
  train_every: 8
  buffer: 200000
  warmup: 20000
  lr: 0.00025
  target_every: 4000
  normalize.rewards: false
  eval.every: 0
