format: 1
agent: bc
environment: tests.stored.plants:Tank
seed: 0
steps: 256
episodes: null
preset: null
env: {}
max_episode_steps: 20
wrappers: []
network: null
init: null
data:
- /stored/dataset
limits: []
risk: 0.01
vary: {}
faults: {}
masks: true
image_max: null
runner: offline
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
lr: 0.001
lr_decay: 1.0
max_grad_norm: null
hidden:
- 4
activation: relu
history: 0
layer_norm: false
dropout: 0.0
encoder: auto
precision: float32
normalize:
  observations: true
  rewards: false
optimizer: adam
optimizer_eps: null
momentum: null
weight_decay: null
batch: 4
versions:
  stalwart: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  equinox: 0.13.8
  optax: 0.2.9
  numpy: 2.4.6
  gymnasium: 1.4.0
