format: 1
agent: dqn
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
masks: true
runner: compiled
processes: 0
overlap: false
device: cpu
threads: 1
eval:
  every: 64
  episodes: 1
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
lr_decay: 0.9
gamma: 0.99
gamma_final: null
max_grad_norm: 10.0
hidden:
- 4
activation: relu
layer_norm: false
dropout: 0.0
encoder: auto
precision: float32
normalize:
  observations: true
  rewards: true
batch: 4
buffer: 96
warmup: 32
train_every: 4
n_step: 1
prioritized: false
priority:
  alpha: 0.6
  beta: 0.4
explore:
  schedule: linear
  initial: 1.0
  final: 0.05
  fraction: 0.2
  start: null
target_every: 500
tau: 1.0
double: true
dueling: false
noisy: false
distributional: null
atoms: 51
v_min: -10.0
v_max: 10.0
robust:
  eps: 0.1
  scale:
  - 0.7322321
  - 1.0629482
  - 0.12236707
  - 0.43851405
  method: convex
  weight: null
  start: 0.15
  end: 0.6
  ramp: smooth
  bounds: auto
  every: 4
  hinge: 0.004
  attacked: 0.5
versions:
  stalwart: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  equinox: 0.13.8
  optax: 0.2.9
  numpy: 2.4.6
  gymnasium: 1.4.0
