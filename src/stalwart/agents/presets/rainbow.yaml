CartPole-v1: &small
  steps: 150016
  envs: 8
  hidden: [64, 64]
  train_every: 8
  lr: 2.5e-3
  lr_decay: 1.0
  n_step: 5
  atoms: 21
  v_min: 0.0
  v_max: 100.0
Acrobot-v1: {<<: *small, steps: 200000, v_min: -100.0, v_max: 0.0}
