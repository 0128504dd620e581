atari: &any_game
  steps: 10000000
  workers: 16
  hidden: []
  memory: 256
  entropy: 0.01
  value_weight: 0.25
  normalize.rewards: false
# A small network and long gradients, so that the exchange of weights costs little.
PongNoFrameskip-v4:
  <<: *any_game
  steps: 1280000
  atari.black_level: 87
  workers: 2
  envs: 8
  rollout: 16
  atari.size: 42
  atari.crop: [34, 194, 0, 160]
  atari.actions: [NOOP, RIGHT, LEFT]
  atari.terminal: score
  atari.fire: false
  encoder: small
  gamma: 0.98
  gae_lambda: 0.9
  entropy: 0.001
  value_weight: 0.5
  lr: 0.001
  lr_decay: 0.7
  eval.every: 0
