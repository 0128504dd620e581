# docs/atari.md says where these depart from the usual protocol.
atari: &any_game
  steps: 3072000
  atari.size: 64
  encoder: small
  hidden: []
  overlap: true
  envs: 16
  rollout: 64
  epochs: 3
  batch: 256
  lr: 0.0005
  clip: 0.15
  entropy: 0.01
  normalize.rewards: false
  eval.every: 0
PongNoFrameskip-v4: &pong
  <<: *any_game
  steps: 512000
  atari.size: 40
  atari.crop: [34, 194, 0, 160]
  atari.actions: [NOOP, RIGHT, LEFT]
  atari.terminal: score
  atari.fire: false
  rollout: 32
  batch: 128
  gamma: 0.98
  clip: 0.2
ALE/Pong-v5: {<<: *pong, steps: 1024000}
