# K-FAC's cost is cubic in a layer's inputs, of which the tiny encoder has about 500 at most.
atari: &any_game
  steps: 10000000
  encoder: tiny
  hidden: []
  envs: 32
  normalize.rewards: false
  eval.every: 0
PongNoFrameskip-v4: &pong
  <<: *any_game
  steps: 1024000
  atari.size: 39
  atari.stack: 3
  atari.black_level: 87
  atari.crop: [34, 194, 0, 160]
  atari.actions: [NOOP, RIGHT, LEFT]
  atari.terminal: score
  atari.fire: false
  gamma: 0.98
  envs: 16
  lr: 0.5
  trust_region: 0.003
  entropy: 0.002
ALE/Pong-v5: *pong
