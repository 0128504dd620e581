# docs/atari.md says where these depart from the usual protocol.
atari: &any_game
  steps: 3072000
  atari.size: 42
  encoder: small
  hidden: []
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
  steps: 1024000
  atari.crop: [34, 194, 0, 160]
  atari.actions: [NOOP, RIGHT, LEFT]
  atari.terminal: score
  atari.fire: false
ALE/Pong-v5: {<<: *pong, steps: 2048000}
# It sees only the field below the bricks, where the ball is then larger than a pixel.
BreakoutNoFrameskip-v4:
  <<: *any_game
  steps: 2560000
  atari.size: [39, 54]
  atari.stack: 3
  atari.crop: [96, 200, 8, 152]
  atari.actions: [NOOP, RIGHT, LEFT]
  encoder: tiny
  gae_lambda: 0.9
  entropy: 0.005
  lr: 0.0008
  lr_decay: 0.95
