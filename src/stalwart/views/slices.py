"""A policy's functions on a line or a plane through its observations."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from stalwart.envs.factory import EnvFactory
from stalwart.evaluation.episodes import play, require_fit
from stalwart.policy import spaces
from stalwart.policy.arrays import softmax
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features, Observation
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Greedy, Squashed, Stochastic

GRID = 151
_MOST_TICKS = 1_000


class Axis(NamedTuple):
    feature: int
    ticks: np.ndarray
    is_discrete: bool


@dataclass(frozen=True)
class Functions:
    """What a policy does at some states. Each array has their shape, then one more axis.

    Attributes:
        choices: The index of each discrete choice.
        scores: The first choice's action values or, if `value` is a critic's, its probabilities.
        action: The continuous entries, in the environment's units.
        spread: The actions one standard deviation below and above, for a stochastic actor.
        value: V(s), or Q at the policy's action. It has no further axis.
    """

    choices: np.ndarray
    scores: np.ndarray | None
    action: np.ndarray
    spread: tuple[np.ndarray, np.ndarray] | None
    value: np.ndarray | None


def rollout(policy: Policy, factory: EnvFactory, seed: int, steps: int) -> Observation:
    """The observations of one episode, with its last one, or of its first `steps` steps."""
    layout, count = policy.task.observations, 0
    seen = layout.zeros(steps + 1)

    def note(observation: Any) -> Any:
        nonlocal count
        layout.write(observation, seen, count)
        count += 1
        return observation

    with closing(factory()) as env:
        require_fit(policy, env, factory.name)
        watched = gymnasium.wrappers.TransformObservation(env, note, None)
        for _ in islice(play(watched, policy, seed), steps):
            pass
    return {key: rows[:count] for key, rows in seen.items()}


def as_states(observation: Observation) -> np.ndarray:
    """One vector for each observation: its continuous entries, then its discrete ones."""
    parts = [observation[key] for key in ("values", "categories") if key in observation]
    return np.concatenate(parts, axis=-1)


def axis_of(policy: Policy, feature: int, visited: np.ndarray) -> Axis:
    """A feature's bounds or, where it has none, the range that the policy is known to meet."""
    low, high = (float(bound[feature]) for bound in _bounds(policy))
    if feature >= policy.task.observations.values:
        ticks = np.linspace(low, high, min(int(high) + 1, _MOST_TICKS)).round()
        return Axis(feature, ticks, True)
    met = visited[:, feature].astype(float)
    if policy.normalizer is not None:
        mean, std = (float(part[feature]) for part in policy.normalizer[:2])
        met = np.r_[met, mean - 3 * std, mean + 3 * std]
    margin = 0.1 * np.ptp(met) or 1
    low = low if low > -spaces.NO_BOUND else met.min() - margin
    high = high if high < spaces.NO_BOUND else met.max() + margin
    if low >= high:
        low, high = high - 1, low + 1
    return Axis(feature, np.linspace(low, high, GRID), False)


def grid(axes: Sequence[Axis], centre: np.ndarray) -> np.ndarray:
    """States that differ from `centre` only along `axes`. The first axis varies fastest."""
    meshes = np.meshgrid(*(axis.ticks for axis in axes))
    states = np.tile(centre, (*meshes[0].shape, 1))
    for axis, mesh in zip(axes, meshes, strict=True):
        states[..., axis.feature] = mesh
    return states


def functions(policy: Policy, states: np.ndarray) -> Functions:
    rule, discrete = policy.rule, len(policy.task.actions.choices)
    features = _features(policy, states)
    outputs = _without_memory(policy.network, features)
    action = rule.mode(outputs, None)
    scores = spread = value = None
    if isinstance(rule, Greedy):
        scores, value = outputs, outputs.max(axis=-1)
    elif isinstance(rule, Squashed):
        mean, log_std = rule.gaussian(outputs)
        spread = np.tanh(mean - np.exp(log_std)), np.tanh(mean + np.exp(log_std))
    elif isinstance(rule, Stochastic):
        if discrete:
            scores = softmax(next(rule.logits(outputs, None)))
        if rule.log_std.size:
            spread = tuple(rule.mean(outputs) + sign * np.exp(rule.log_std) for sign in (-1, 1))
    if policy.critic is not None:
        value = _critic(policy, states, action)
    if spread is not None:
        spread = in_units(policy, spread[0]), in_units(policy, spread[1])
    continuous = in_units(policy, action[..., discrete:])
    return Functions(action[..., :discrete].astype(int), scores, continuous, spread, value)


def action_values(policy: Policy, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The range of the action's first entry, and Q over it for a line of states."""
    outputs = _without_memory(policy.network, _features(policy, states))
    actions = np.tile(policy.rule.mode(outputs, None), (GRID, 1, 1))
    actions[..., 0] = np.linspace(-1, 1, GRID)[:, None]
    q = _critic(policy, np.tile(states, (GRID, 1, 1)), actions)
    return in_units(policy, actions[:, 0])[:, 0], q


def in_units(policy: Policy, entries: np.ndarray) -> np.ndarray:
    """An agent's continuous entries, as the environment receives them."""
    if not entries.size:
        return entries
    rows = entries.reshape(-1, entries.shape[-1])
    return policy.task.actions.decode_continuous(rows).reshape(entries.shape)


def _critic(policy: Policy, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Q(s, a) for actions in [-1, 1], or V(s) if the critic takes no action."""
    assert policy.critic is not None
    features = _features(policy, states)
    if policy.critic_takes_action:
        actions = policy.task.actions.as_received(actions)
        features = Features(np.concatenate([features.vector, actions], -1, dtype=np.float32))
    return _without_memory(policy.critic, features)[..., 0]


def _features(policy: Policy, states: np.ndarray) -> Features:
    layout = policy.task.observations
    parts = np.split(states.astype(np.float32), [layout.values], axis=-1)
    named = zip(("values", "categories"), parts, strict=True)
    observation = policy.task.blank_input(*states.shape[:-1]) | {k: x for k, x in named if x.size}
    return layout.features(observation, policy.normalizer)


def _without_memory(network: Network, features: Features) -> np.ndarray:
    memory = np.zeros((*features.vector.shape[:-1], network.memory_size), np.float32)
    return network.step(features, memory)[0]


def _bounds(policy: Policy) -> np.ndarray:
    """The lowest and the highest state."""
    boxes, discrete = [], []
    for _, leaf in spaces.leaves(policy.observation_space):
        if isinstance(leaf, gymnasium.spaces.Box):
            boxes.append([leaf.low.ravel(), leaf.high.ravel()])
        else:
            counts = spaces.choices(leaf)[1]
            discrete.append([0 * counts, counts - 1])
    return np.hstack([*boxes, *discrete])
