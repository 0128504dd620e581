format: 1
agent: ppo
environment: tests.stored.plants:Tank
seed: 0
preset: 'none'
hidden:
- 4
device: cpu
threads: 1
processes: 0
log:
  every: 64
eval:
  every: 64
  episodes: 1
checkpoint:
  every: 0
max_episode_steps: 20
envs: 2
rollout: 4
epochs: 1
steps: 64
lr: 0.001
activation: tanh
versions:
  stalwart: 0.1.0
  jax: 0.10.2
  jaxlib: 0.10.2
  equinox: 0.13.8
  optax: 0.2.9
  numpy: 2.4.6
  gymnasium: 1.4.0
