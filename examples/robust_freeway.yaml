# Distils a Freeway agent that DQN's preset trained into one that withstands one grey level:
#   stalwart train dqn FreewayNoFrameskip-v4 --config examples/robust_freeway.yaml init=runs/freeway
steps: 384000
n_step: 1
explore: {initial: 0.05, final: 0.02}
robust: {eps: 1/255, scale: range, method: distill, start: 0, end: 0.5, every: 2}
