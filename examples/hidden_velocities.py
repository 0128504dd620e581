"""A wrapper that hides CartPole's velocities, and an agent with the memory to do without them."""

import gymnasium as gym

import stalwart

POSITIONS = [0, 2]


class HideVelocities(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        box = env.observation_space
        self.observation_space = gym.spaces.Box(box.low[POSITIONS], box.high[POSITIONS])

    def observation(self, observation):
        return observation[POSITIONS]


if __name__ == "__main__":
    settings = {"recurrent": True, "wrappers": f"{__file__}:HideVelocities"}
    print(stalwart.train("ppo", "CartPole-v1", steps=100_000, config=settings).return_mean)
