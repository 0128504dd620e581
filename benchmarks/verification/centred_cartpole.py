"""CartPole for training a policy that also centres the cart, which CartPole-v1 does not reward."""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

from stalwart.envs.twins.classic import CartPole
from stalwart.extend import JaxEnv

_SEEN = np.float32([4.8, np.inf, 0.41887903, np.inf])


class CentredCartPole(JaxEnv):
    """The same physics, with a quadratic cost, from wider starts."""

    observation_space, action_space, max_episode_steps = Box(-_SEEN, _SEEN), Discrete(2), 200

    def __init__(self, cart=0.2, pole=20.0):
        self.weights = np.float32([cart, 0, pole, 0])

    def reset(self, key):
        return jax.random.uniform(key, (4,), minval=-1) * jnp.array([1.0, 0.7, 0.1, 0.7])

    def observe(self, state):
        return state

    def step(self, state, action, key):
        state, _, has_fallen = CartPole().step(state, action, key)
        return state, jnp.maximum(1 - self.weights @ state**2, 0), has_fallen
