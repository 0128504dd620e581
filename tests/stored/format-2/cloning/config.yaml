format: 1
agent: td3
environment: tests.stored.plants:Tank
seed: 0
steps: 256
episodes: null
preset: null
env: {}
max_episode_steps: 20
wrappers: []
network: null
init: tests.stored.plants:float_valve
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
actor_start: 0.1
max_grad_norm: null
hidden:
- 4
activation: relu
history: 2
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
  eps: 0.0
  scale: raw
  method: null
  weight: null
  start: 0.15
  end: 0.6
  ramp: smooth
  bounds: auto
  every: 4
noise:
  kind: gaussian
  std: 0.1
  theta: 0.15
critics: 2
smoothing: 0.2
smoothing_clip: 0.5
actor_every: 2
versions:
  stalwart: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  equinox: 0.13.8
  optax: 0.2.9
  numpy: 2.4.6
  gymnasium: 1.4.0
