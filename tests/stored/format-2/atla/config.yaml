format: 1
agent: ppo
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
lr_decay: 1.0
gamma: 0.99
gamma_final: null
actor_start: null
max_grad_norm: 0.5
hidden:
- 4
activation: tanh
history: 2
layer_norm: false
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
critic_hidden: null
critic_lr: null
gae_lambda: 0.95
entropy: 0.0
value_weight: 0.5
log_std: 0.0
entropy_decay: 0.0
recurrent: false
memory: 64
batch: 256
epochs: 1
clip: 0.2
min_log_std: null
clip_decay: 0.0
value_clip: null
target_kl: null
sequence: 32
robust:
  eps: 0.1
  scale:
  - 0.727
  method: atla
  weight: null
  start: 0.15
  end: 0.6
  ramp: smooth
  bounds: auto
  every: 4
  attacked: 0.875
  random_steps: 32
versions:
  stalwart: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  equinox: 0.13.8
  optax: 0.2.9
  numpy: 2.4.6
  gymnasium: 1.4.0
