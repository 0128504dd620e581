atari:
  steps: 10000000
  envs: 16
  rollout: 5
  hidden: []
  entropy: 0.01
  value_weight: 0.25
  normalize.rewards: false
