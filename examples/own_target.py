"""A variation of a built-in agent: SAC, whose target takes the mean of its critics."""

import stalwart
from stalwart.extend import SAC


class MeanSAC(SAC):
    name = "mean-sac"

    def critic_target(self, r_t, discount_t, q_t, log_pi_t, alpha):
        return r_t + discount_t * (q_t.mean(axis=0) - alpha * log_pi_t)


if __name__ == "__main__":
    print(stalwart.train(MeanSAC, "Pendulum-v1").return_mean)  # With SAC's preset.
