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
  steps: 448000
  atari.size: 40
  atari.crop: [34, 194, 0, 160]
  atari.actions: [NOOP, RIGHT, LEFT]
  atari.terminal: score
  atari.fire: false
  gamma: 0.98
  buffer: 100000
  warmup: 10000
  lr: 0.0005
  target_every: 2000
ALE/Pong-v5: {<<: *pong, steps: 896000}
