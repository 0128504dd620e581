CartPole-v1:
  steps: 299840
# More damping and less momentum keep the actor from outrunning a critic that has seen no reward.
Acrobot-v1: &damped
  steps: 499840
  entropy: 0.0005
  damping: 0.1
  momentum: 0.5
LunarLander-v3: {<<: *damped, steps: 2000000, gamma: 0.995}
InvertedPendulum-v5: {<<: *damped, steps: 100000, entropy: 0.0}
