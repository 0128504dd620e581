# Distils a Pong agent that PPO's preset trained into a DQN policy that withstands one grey level:
#   stalwart train dqn PongNoFrameskip-v4 --config examples/robust_pong.yaml init=runs/pong
steps: 384000
atari: {size: 42, stack: 4}
encoder: small
train_every: 16
prioritized: false
n_step: 1
explore: {initial: 0.05, final: 0.02}
robust: {eps: 1/255, scale: range, method: distill, start: 0, end: 0.5, every: 2}
