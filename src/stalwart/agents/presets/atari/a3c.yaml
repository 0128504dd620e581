atari:
  steps: 10000000
  workers: 16
  hidden: []
  memory: 256
  entropy: 0.01
  value_weight: 0.25
  normalize.rewards: false
