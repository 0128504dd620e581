# What `tune` searches unless it is told: for each agent, the two ends of each range.
# Nearly all are real numbers, which need no compiling. A setting that is off, such as gamma_final
# outside the presets for plants, is left off.
any: &any
  lr: [1.0e-4, 5.0e-3]
  gamma: [0.9, 0.9995]
  gamma_final: [0.9, 0.998]
a2c: &a2c
  <<: *any
  gae_lambda: [0.8, 1.0]
  entropy: [1.0e-4, 0.05]
  log_std: [-2.0, 0.0]
a3c: *a2c
ppo: &ppo
  <<: *a2c
  lr: [3.0e-4, 6.0e-3]
  gae_lambda: [0.8, 0.99]
  clip: [0.1, 0.4]
# With discrete actions, large steps and little entropy let a policy settle too soon. Such settings
# win on some seeds and fail on others, which a search with few seeds cannot see.
ppo discrete:
  <<: *ppo
  lr: [5.0e-4, 2.5e-3]
  gamma: [0.97, 0.9995]
  gae_lambda: [0.9, 0.99]
  entropy: [3.0e-3, 0.03]
  clip: [0.1, 0.3]
  hidden: {choices: [[64, 64], [128, 128]]}
acktr:
  <<: *a2c
  lr: [0.03, 1.0]
  trust_region: [1.0e-4, 0.01]
rainbow: &rainbow
  <<: *any
  lr_decay: [0.0, 1.0]
  priority.alpha: [0.2, 0.8]
dqn:
  <<: *rainbow
  explore.final: [0.005, 0.2]
  explore.fraction: [0.03, 0.6]
pqn:
  <<: *any
  explore.final: [0.005, 0.2]
  explore.fraction: [0.03, 0.6]
  q_lambda: [0.3, 0.95]
ddpg: &ddpg
  <<: *any
  lr_decay: [0.0, 1.0]
  tau: &rates [0.002, 0.08]
  noise.std: [0.03, 0.5]
td3:
  <<: *ddpg
  smoothing: [0.03, 0.4]
sac: &sac
  <<: *any
  lr_decay: [0.0, 1.0]
  tau: *rates
  temperature: [0.01, 1.0]
  target_entropy: [-3.0, -0.3]
tqc: *sac
bc:
  lr: [1.0e-4, 5.0e-3]
  lr_decay: [0.0, 1.0]
iql:
  lr: [1.0e-4, 3.0e-3]
  gamma: [0.95, 0.998]
  tau: [0.002, 0.03]
  expectile: [0.6, 0.95]
  beta: [0.3, 10.0]
