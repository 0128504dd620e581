CartPole-v1: &small
  steps: 200000
  envs: 8
  hidden: [64, 64]
  buffer: 200000
  lr: 2.5e-3
  lr_decay: 1.0
  n_step: 5
Acrobot-v1: {<<: *small, steps: 249984, lr: 2.0e-3, n_step: 3, explore: {final: 0.02}}
MountainCar-v0:
  <<: *small
  steps: 300000
  buffer: 50000
  lr: 3.0e-3
  gamma: 0.98
  n_step: 3
  target_every: 2000
  explore: {fraction: 0.05}
  # Raw rewards are so far below the first values that every untried state looks worth a visit.
  normalize: {observations: true, rewards: false}
  v_min: -50.0
  v_max: 0.0
LunarLander-v3: {<<: *small, steps: 400000, hidden: [128, 128], lr: 1.0e-3, n_step: 3, gamma: 0.995}
