"""An environment of your own in JAX, which trains at compiled speed: keep a room at 20 °C."""

import gymnasium as gym
import jax
import jax.numpy as jnp

import stalwart
from stalwart.extend import JaxEnv


class Thermostat(JaxEnv):
    observation_space = gym.spaces.Box(-10, 60, (1,))  # The temperature.
    action_space = gym.spaces.Box(0, 3, (1,))  # The heater, in kilowatts.
    max_episode_steps = 50

    def reset(self, key):
        return jax.random.uniform(key, minval=10, maxval=25)

    def observe(self, temperature):
        return temperature[None]

    def step(self, temperature, action, key):
        draught = 0.1 * jax.random.normal(key)
        temperature += action[0] - 0.1 * (temperature - 10) + draught
        return temperature, -jnp.abs(temperature - 20), False


if __name__ == "__main__":
    print(stalwart.train("ppo", Thermostat, steps=50_000, config={"gamma": 0.9}).return_mean)
