format: 1
agent: sac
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
data: []
limits: []
risk: 0.01
vary: {}
faults: {}
masks: true
image_max: null
runner: host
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
lr_decay: 0.0
gamma: 0.99
gamma_final: null
actor_start: null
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
critic_hidden: null
critic_lr: null
optimizer: adam
optimizer_eps: null
momentum: null
weight_decay: null
batch: 4
buffer: 96
warmup: 32
train_every: 4
gradient_steps: 1
n_step: 1
prioritized: false
priority:
  alpha: 0.6
  beta: 0.4
her: false
her_share: 0.8
steps_per_final: 32
tau: 0.005
imitation: null
robust:
  eps: 0.1
  scale:
  - 0.727
  method: worst_case
  weight: null
  start: 0.15
  end: 0.6
  ramp: smooth
  bounds: auto
  every: 4
temperature: 1.0
learn_temperature: true
target_entropy: -1.0
versions:
  stalwart: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  equinox: 0.13.8
  optax: 0.2.9
  numpy: 2.4.6
  gymnasium: 1.4.0
