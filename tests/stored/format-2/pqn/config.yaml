format: 1
agent: pqn
environment: CartPole-v1
seed: 0
steps: 256
episodes: null
preset: null
env: {}
max_episode_steps: 20
wrappers: []
network: null
init: null
data: []
limits: []
risk: 0.01
vary: {}
faults: {}
masks: true
image_max: null
runner: compiled
processes: 0
overlap: false
device: cpu
threads: 1
eval:
  every: 64
  episodes: 1
  stochastic: false
checkpoint:
  every: 0
log:
  every: 64
  info: []
landscape:
  every: 0
record:
  every: 0
envs: 2
rollout: 4
lr: 0.001
lr_decay: 1.0
gamma: 0.99
gamma_final: null
actor_start: null
max_grad_norm: 10.0
hidden:
- 4
activation: relu
history: 0
layer_norm: true
dropout: 0.0
encoder: auto
precision: float32
normalize:
  observations: true
  rewards: true
optimizer: adam
optimizer_eps: null
momentum: null
weight_decay: null
batch: 128
epochs: 1
q_lambda: 0.65
explore:
  schedule: linear
  initial: 1.0
  final: 0.05
  fraction: 0.2
  start: null
versions:
  stalwart: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  equinox: 0.13.8
  optax: 0.2.9
  numpy: 2.4.6
  gymnasium: 1.4.0
