"""Hindsight replay: a step is also learned from as if a goal reached later had been desired.

Andrychowicz et al. 2017, "Hindsight Experience Replay", with its `future` strategy. As in its
Algorithm 1, each step draws its other goals once, when its episode ends.
"""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation, ObservationLayout
from stalwart.replay.buffer import ReplayBuffer, ReplayState
from stalwart.replay.goals import ACHIEVED, DESIRED, GOALS, Outcomes
from stalwart.replay.transition import Transition

_CHUNK = 256  # Steps whose outcomes one compiled call stores.
_GONE = np.iinfo(np.int32).max  # As an age.


class Ended(NamedTuple):
    """A chunk of the outcomes of finished episodes."""

    ages: Array  # For each step, how many were added to replay after it.
    outcomes: Array  # (steps, `GOALS`, fields of `Outcomes`)


def in_chunks(ages: np.ndarray, outcomes: np.ndarray) -> Iterator[Ended]:
    """All of one size, so that one program serves episodes of any length."""
    padding = -len(ages) % _CHUNK
    ages = np.pad(ages, (0, padding), constant_values=_GONE).astype(np.int32)
    outcomes = np.pad(outcomes, ((0, padding), (0, 0), (0, 0)))
    for start in range(0, len(ages), _CHUNK):
        yield Ended(ages[start : start + _CHUNK], outcomes[start : start + _CHUNK])


def empty(capacity: int) -> np.ndarray:
    return np.zeros((capacity, GOALS, len(Outcomes._fields)), np.float32)


def forget(state: ReplayState, count: int) -> ReplayState:
    """The slots that the next `count` steps will take have no other goals yet."""
    slots = (state.added + jnp.arange(count)) % len(state.goals)
    return state._replace(goals=state.goals.at[slots].set(0, mode="promise_in_bounds"))


def store(state: ReplayState, ended: Ended) -> ReplayState:
    """Steps that replay no longer holds are left out."""
    capacity = len(state.goals)
    slots = jnp.where(ended.ages < capacity, (state.added - 1 - ended.ages) % capacity, capacity)
    return state._replace(goals=state.goals.at[slots].set(ended.outcomes, mode="drop"))


def relabel(
    buffer: ReplayBuffer,
    state: ReplayState,
    slots: Array,
    steps: Transition,
    share: Array,
    key: Array,
) -> Transition:
    """The `steps` in `slots`, of which a `share` take one of their other goals."""
    chance, choice = jax.random.uniform(key, (2, len(slots)))
    drawn = state.goals.at[slots, (choice * GOALS).astype(int)].get(mode="clip")
    distance, reward, terminated = Outcomes(*drawn.T)
    is_changed = (chance < share) & (distance > 0)
    # A later step is newer, so replay still holds it.
    later = (slots + (distance.astype(int) - 1) * buffer.envs) % buffer.capacity
    reached = buffer.at(state, later).next_observation

    def with_goal(observation: Observation) -> Observation:
        changed = dict(observation)
        for name, (achieved, desired) in _goal_columns(buffer.task.observations).items():
            goal = jnp.where(
                is_changed[:, None], reached[name][:, achieved], observation[name][:, desired]
            )
            changed[name] = observation[name].at[:, desired].set(goal)
        return changed

    return steps._replace(
        observation=with_goal(steps.observation),
        next_observation=with_goal(steps.next_observation),
        reward=jnp.where(is_changed, reward, steps.reward),
        terminated=jnp.where(is_changed, terminated, steps.terminated),
    )


def under_both_goals(layout: ObservationLayout, values: Array) -> Array:
    """The `values` of observations, stacked on the same with what they achieved as their goal."""
    columns = _goal_columns(layout).get("values")
    if columns is None:
        return values
    achieved, desired = columns
    return jnp.stack([values, jnp.asarray(values).at[..., desired].set(values[..., achieved])])


def _goal_columns(layout: ObservationLayout) -> dict[str, tuple[slice, slice]]:
    """For each array of an `Observation` that holds goals: the achieved one, and the desired."""
    spans: dict[str, dict[str, slice]] = {}
    for (entry, *_), _, name, span in layout.parts:
        if entry in (ACHIEVED, DESIRED):  # An entry's leaves lie side by side.
            first = spans.setdefault(name, {}).get(entry, span)
            spans[name][entry] = slice(first.start, span.stop)
    return {name: (each[ACHIEVED], each[DESIRED]) for name, each in spans.items()}
