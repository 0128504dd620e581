"""A worker's own job: play a rollout with the weights that it is given, and take the gradient."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.a3c import A3C
from stalwart.agents.base import Rollout
from stalwart.agents.normalizers import Normalizers
from stalwart.agents.policy_gradient import State
from stalwart.distributed import wire
from stalwart.distributed.vectors import (
    LOSSES,
    Flat,
    has_finite_length,
    merged,
    statistics_of,
    with_statistics,
)
from stalwart.envs.group import EnvGroup, Episode, Plan
from stalwart.errors import NonFiniteError
from stalwart.experiment.experiment import Experiment
from stalwart.policy.arrays import Array
from stalwart.replay.transition import TransitionPacking
from stalwart.runners.device import Device
from stalwart.runners.learner import PRNG, Behaviour
from stalwart.runners.trees import TreePacking, to_numpy


class _Layouts(NamedTuple):
    agent: TreePacking
    weights: Flat
    statistics: Flat


class RolloutActor:
    """It acts in NumPy, so a rollout costs one compiled call.

    Attributes:
        sizes: Of the vectors that `play` takes.
    """

    def __init__(self, experiment: Experiment, number: int) -> None:
        agent, settings = experiment.agent, experiment.settings
        assert isinstance(agent, A3C)
        self._agent, config = agent, agent.config
        self._random = np.random.default_rng([settings.seed, 2, number])
        model = agent.init(self._random).model
        blank = Normalizers.empty(config, agent.task.observations)
        numbers = to_numpy(agent)
        layouts = _Layouts(TreePacking(numbers), Flat(model), Flat(statistics_of(blank)))
        self.sizes = layouts.weights.size, layouts.statistics.size

        # The actor and the normalisers are views of these vectors, so one copy renews them.
        self._vectors = [np.zeros(size, np.float32) for size in self.sizes]
        self._actor = agent.policy(State(layouts.weights.split(self._vectors[0]), None))
        self._normalizers = with_statistics(blank, layouts.statistics.split(self._vectors[1]))
        self._running_return = blank.running_return
        self._memory = np.zeros((config.envs, agent.memory_size(self._actor)), np.float32)
        self._rows = TransitionPacking(agent.task).allocate(config.rollout, config.envs)

        device = Device("cpu", 1)
        self._numbers = device.put(layouts.agent.pack(numbers))
        self._differentiate = device.compile(_differentiate, layouts, *self._inputs())
        seed = int(self._random.integers(2**63))
        plan = Plan(experiment.factory, agent.task, config.envs, seed, settings.log.info)
        self._envs = EnvGroup(plan, range(config.envs))
        self.start, self.close = self._envs.start, self._envs.close

    def play(
        self, vectors: list[np.ndarray], after_step: Callable[[], None]
    ) -> tuple[list[np.ndarray], list[wire.Episode]]:
        """From the vectors of a `Weights` message to those of a `Gradient`, and its episodes."""
        for ours, theirs in zip(self._vectors, vectors, strict=True):
            ours[...] = theirs
        memory, ended = self._roll_out(after_step)
        results, self._running_return = self._differentiate(*self._inputs())
        self._memory, arrays = memory, [np.asarray(result) for result in results]
        if not (has_finite_length(arrays[0]) and all(np.isfinite(a).all() for a in arrays[1:])):
            raise NonFiniteError(
                "The gradient of the loss became NaN or infinite. "
                "A lower lr, or smaller rewards, may help."
            )
        return arrays, [
            wire.Episode(total_reward=total, length=length, info=list(info))
            for total, length, info in ended
        ]

    def _roll_out(self, after_step: Callable[[], None]) -> tuple[np.ndarray, list[Episode]]:
        agent, step_buffer, memory, ended = self._agent, self._envs.step_buffer, self._memory, []
        noise = self._actor.rule.noise(self._random, (agent.config.rollout, agent.config.envs))
        preprocess = self._normalizers.preprocessor(agent.task.observations)
        act = Behaviour(preprocess, self._actor, noise).act
        for step, draw in enumerate(noise):
            step_buffer.transition.action[...], memory = act(
                agent, step_buffer.observation, memory, draw
            )
            ended += self._envs.step()
            if memory.size:
                memory = memory * (1 - step_buffer.transition.ended)[:, None]
            for rows, latest in zip(self._rows, step_buffer.packed, strict=True):
                rows[step] = latest
            after_step()
        return memory, ended

    def _inputs(self) -> tuple[Array, ...]:
        key = self._random.integers(2**32, size=2, dtype=np.uint32)
        return self._numbers, self._vectors, self._rows, self._memory, self._running_return, key


def _differentiate(
    layouts: _Layouts,
    numbers: list[Array],
    vectors: list[Array],
    rows: list[Array],
    memory: Array,
    running_return: Array | None,
    key: Array,
) -> tuple[list[Array], Array | None]:
    agent = layouts.agent.unpack(numbers)
    config, observations = agent.config, agent.task.observations
    model, known = layouts.weights.split(vectors[0]), layouts.statistics.split(vectors[1])
    steps = TransitionPacking(agent.task).unpack(rows)

    blank = Normalizers.empty(config, observations)._replace(running_return=running_return)
    own = blank.include(steps, config.gamma)
    updated = merged(known, statistics_of(own), config.rollout_steps)
    scaled = steps._replace(reward=steps.reward / with_statistics(blank, updated).reward_unit())
    rollout = Rollout(scaled, with_statistics(blank, known).preprocessor(observations), memory)

    grads, metrics = agent.gradient(model, rollout, jax.random.wrap_key_data(key, impl=PRNG))
    statistics = layouts.statistics.join(jax.tree.map(jnp.asarray, statistics_of(own)))
    losses = jnp.stack([metrics[name] for name in LOSSES])
    return [layouts.weights.join(grads), statistics, losses], own.running_return
