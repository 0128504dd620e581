"""A ready-made Gymnasium vector environment, in whichever autoreset mode it has."""

import gymnasium as gym

import stalwart

if __name__ == "__main__":
    envs = gym.make_vec("CartPole-v1", num_envs=16)
    print(stalwart.train("ppo", envs, steps=40_000).return_mean)
    envs.close()
