# Hardens a trained Pong agent against one grey level, by distilling it into a copy of itself:
#   stalwart train dqn PongNoFrameskip-v4 --config examples/robust_pong.yaml init=runs/pong
steps: 192000
train_every: 12
rollout: 6
n_step: 1
explore: {initial: 0.05, final: 0.02}
robust: {eps: 1/255, scale: range, method: distill, start: 0, end: 0.3, every: 2}
