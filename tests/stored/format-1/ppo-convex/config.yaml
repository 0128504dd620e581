format: 1
agent: ppo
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
lr_decay: 1.0
gamma: 0.99
gamma_final: null
max_grad_norm: 0.5
hidden:
- 4
activation: tanh
layer_norm: false
dropout: 0.0
encoder: auto
precision: float32
normalize:
  observations: true
  rewards: true
gae_lambda: 0.95
entropy: 0.0
value_weight: 0.5
log_std: 0.0
recurrent: false
memory: 64
batch: 256
epochs: 1
clip: 0.2
clip_decay: 0.0
sequence: 32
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
versions:
  stalwart: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  equinox: 0.13.8
  optax: 0.2.9
  numpy: 2.4.6
  gymnasium: 1.4.0
