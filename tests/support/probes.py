"""Tiny tasks whose exact values are known, each in JAX and as a plain Gymnasium environment."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from stalwart.extend import JaxEnv

GAMMA = 0.5
ENDS, ENDLESS, LEADS_TO_END, WANTS_LOW, WANTS_HIGH = range(5)


class Probe(JaxEnv):
    """Five kinds of state. Only the time limit ends `ENDLESS`, so it is worth 1 / (1 - γ)."""

    observation_space = Box(0, 1, (5,))
    action_space = Discrete(2, start=-1)
    max_episode_steps = 2
    states = 5

    def reset(self, key):
        return jax.random.randint(key, (), 0, self.states)

    def observe(self, state):
        return np.arange(5) == state

    def score(self, action, wants_high):
        return 1.0 * (action + 1 == wants_high)

    def step(self, state, action, key):
        chosen = self.score(action, state == WANTS_HIGH)
        reward = (state <= ENDLESS) + (state >= WANTS_LOW) * chosen
        return state * (state != LEADS_TO_END), reward, (state == ENDS) | (state >= WANTS_LOW)


class ContinuousProbe(Probe):
    """The best actions are 11 and 13, in bounds that are far from ±1."""

    action_space = Box(10, 14, (1,))

    def score(self, action, wants_high):
        return 1 - ((action[0] - 11 - 2 * wants_high) / 2) ** 2


class MixedProbe(Probe):
    action_space = Dict(lever=Box(10, 14, (1,)), button=Discrete(2, start=-1))

    def score(self, action, wants_high):
        lever = ContinuousProbe.score(self, action["lever"], wants_high)
        return (lever + Probe.score(self, action["button"], wants_high)) / 2


class MaskedProbe(JaxEnv):
    """Two steps. Action 2 pays 1 and is allowed only in the first; action 1 pays 0.2.

    Both look alike, so a target that ignores the mask overrates what follows the first.
    """

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(3)
    states = 1

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return np.ones(1, np.float32)

    def action_mask(self, state):
        return np.arange(3) < 3 - state

    def step(self, state, action, key):
        reward = 0.2 * (action == 1) + (action == 2) * (1 - 1000 * state)
        return state + 1, reward, state == 1


class Recall(JaxEnv):
    """Shows a cue, then two blanks, and pays for naming the cue at the last. Action 2 is masked."""

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(3)
    states = 2

    def reset(self, key):
        return jax.random.randint(key, (), 0, self.states)

    def observe(self, state):
        return np.ones(1, np.float32) * (state < 2) * (2 * state - 1)

    def action_mask(self, state):
        return np.arange(3) < 2

    def step(self, state, action, key):
        is_last = state >= 4
        return state + 2, is_last * (action == state % 2) - 1000.0 * (action == 2), is_last


class Sensors(JaxEnv):
    """Pays for naming a sign, which a coarse sensor shows as ±1 and a fine one as ±0.01.

    Normalised, the two look alike. Under a threat of 0.05, only the coarse one can be trusted.
    """

    observation_space = Box(-2, 2, (2,))
    action_space = Discrete(2)
    states = 2

    def reset(self, key):
        return jax.random.randint(key, (), 0, self.states)

    def observe(self, state):
        return np.float32([1, 0.01]) * (2 * state - 1)

    def step(self, state, action, key):
        return state, 1.0 * (action == state), state >= 0


class ContinuousSensors(Sensors):
    action_space = Box(-1, 1, (1,))

    def step(self, state, action, key):
        return state, 1 - 4 * (action[0] - state + 0.5) ** 2, state >= 0


class Alternation(JaxEnv):
    """Shows nothing, and pays for each of four actions that differs from the one before.

    The state is the last action: 1 or 2, or 0 at the start.
    """

    observation_space = Box(-1, 1, (1,))
    action_space = Discrete(2)
    max_episode_steps = 4
    states = 1

    def reset(self, key):
        return jnp.int32(0)

    def observe(self, state):
        return np.zeros(1, np.float32)

    def step(self, state, action, key):
        return 1 + action, 1.0 * (1 + action != state), state < 0


class ContinuousAlternation(Alternation):
    action_space = Box(10, 14, (1,))

    def step(self, state, action, key):
        return super().step(state, 1 * (action[0] > 12), key)


class InNumpy(gymnasium.Env):
    """A probe stepped without JAX."""

    def __init__(self, probe):
        self.probe = probe
        self.observation_space, self.action_space = probe.observation_space, probe.action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.count = self.np_random.integers(self.probe.states), 0
        return self.show()

    def step(self, action):
        assert self.action_space.contains(action)
        self.state, reward, terminated = self.probe.step(self.state, action, None)
        self.count += 1
        observation, info = self.show()
        return observation, reward, terminated, self.count == self.probe.max_episode_steps, info

    def show(self):
        mask = self.probe.action_mask(self.state)
        observation = np.asarray(self.probe.observe(self.state), np.float32)
        return observation, {} if mask is None else {"action_mask": mask}


_ONE_OF_EACH = {}


def on(runner, probe):
    """What to train on so that `runner` is taken. Runs share a program by sharing the instance."""
    instance = _ONE_OF_EACH.setdefault(probe, probe())
    return (lambda: instance) if runner == "compiled" else (lambda: InNumpy(instance))


def value(policy, observation, mask=None):
    """What the policy's critic, or its own best action value, makes of one observation."""
    batch = {"values": np.array([observation], np.float32)}
    features = policy.task.observations.features(batch, policy.normalizer)
    if policy.critic is None:
        return policy.network(features)[0][mask].max()
    if policy.critic_takes_action:
        action = policy.rule.mode(policy.network(features), None)
        features = features._replace(vector=np.hstack([features.vector, action]))
    return policy.critic(features).item()
