# docs/atari.md says where these depart from the usual protocol.
atari: &any_game
  steps: 2560000
  atari.size: 52
  encoder: tiny
  hidden: []
  overlap: true
  envs: 16
  rollout: 64
  epochs: 3
  batch: 256
  lr: 0.001
  entropy: 0.01
  normalize.rewards: false
  eval.every: 0
PongNoFrameskip-v4: &pong
  <<: *any_game
  steps: 614400
  atari.size: 39
  atari.stack: 2
  atari.crop: [34, 194, 0, 160]
  atari.actions: [NOOP, RIGHT, LEFT]
  atari.terminal: score
  atari.fire: false
  rollout: 32
  epochs: 4
  batch: 128
  lr: 0.0015
  gamma: 0.98
ALE/Pong-v5: {<<: *pong, steps: 1228800}
