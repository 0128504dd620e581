atari: &any_game
  steps: 10000000
  encoder: small
  hidden: []
  envs: 16
  rollout: 5
  entropy: 0.01
  value_weight: 0.25
  normalize.rewards: false
  eval.every: 0
# With ACKTR's network and steps, so that the two can be compared.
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
  encoder: tiny
ALE/Pong-v5: *pong
