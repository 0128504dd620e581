# A cost of 0 or 1 is the same for every gait that is too fast, so this trains to the excess speed.
preset: Hopper-v5
steps: 1600000
envs: 16
epochs: 6
gamma_final: 0.99
min_log_std: -2
limits: ["sum(info.excess)<=5"]
risk: 0.9  # It is the mean that is to be near 5, and the multiplier must rise slowly.
