atari: &any_game
  steps: 5000000
  encoder: small
  hidden: []
  overlap: true
  envs: 8
  batch: 64
  train_every: 8
  buffer: 200000
  warmup: 20000
  n_step: 3
  lr: 0.00025
  target_every: 4000
  explore.final: 0.01
  explore.fraction: 0.1
  normalize.rewards: false
  eval.every: 0
PongNoFrameskip-v4: &pong
  <<: *any_game
  steps: 576000
  atari.size: 39
  atari.stack: 3
  atari.black_level: 87
  atari.crop: [34, 194, 0, 160]
  atari.actions: [NOOP, RIGHT, LEFT]
  atari.terminal: score
  atari.fire: false
  gamma: 0.98
  encoder: tiny
  threads: 1
  envs: 16
  train_every: 16
  buffer: 100000
  warmup: 8000
  n_step: 8
  prioritized: true
  double: false
  lr: 0.001
  lr_decay: 1.0
  target_every: 2000
  explore.final: 0.005
  explore.fraction: 0.08
ALE/Pong-v5: {<<: *pong, steps: 1152000}
# With DOWN among them, random actions hardly ever cross the road.
FreewayNoFrameskip-v4:
  <<: *any_game
  steps: 704000
  atari.size: 42
  atari.stack: 3
  atari.crop: [20, 196, 8, 160]
  atari.actions: [NOOP, UP]
  encoder: tiny
  threads: 1
  envs: 16
  train_every: 16
  buffer: 100000
  warmup: 8000
  n_step: 8
  lr: 0.001
  lr_decay: 1.0
  target_every: 2000
  explore.final: 0.005
