"""A worker's own job: play a rollout with the weights that it is given, and take the gradient."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.base import AsynchronousAgent
from stalwart.agents.experience import Rollout, with_history
from stalwart.agents.normalizers import Normalizers
from stalwart.agents.policy_gradient import State
from stalwart.distributed import wire
from stalwart.distributed.vectors import Flat, has_finite_length, merged
from stalwart.envs.collecting import Collected, collect
from stalwart.envs.group import EnvGroup, Plan
from stalwart.errors import NonFiniteError
from stalwart.experiment.experiment import Experiment
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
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
        assert isinstance(agent, AsynchronousAgent)
        self._agent, config = agent, agent.config
        self._random = np.random.default_rng([settings.seed, 2, number])
        model = agent.init(self._random).model
        blank = Normalizers.empty(config, agent.task.observations)
        numbers = to_numpy(agent)
        layouts = _Layouts(TreePacking(numbers), Flat(model), Flat(blank.statistics))
        self.sizes = layouts.weights.size, layouts.statistics.size

        # The actor and the normalisers are views of these vectors, so one copy renews them.
        self._vectors = [np.zeros(size, np.float32) for size in self.sizes]
        self._actor = agent.policy(State(layouts.weights.split(self._vectors[0]), None))
        self._normalizers = blank.with_statistics(layouts.statistics.split(self._vectors[1]))
        self._running_return = blank.running_return
        memory_size = agent.task.history.size + agent.memory_size(self._actor)
        self._memory = np.zeros((config.envs, memory_size), np.float32)
        packing = TransitionPacking(agent.task)
        self._rows = packing.allocate(config.rollout, config.envs)
        self._rollout = packing.unpack(self._rows)

        device = Device("cpu", 1)
        self._numbers = device.put(layouts.agent.pack(numbers))
        self._differentiate = device.compile(_differentiate, layouts, *self._inputs())
        seed = int(self._random.integers(2**63))
        plan = Plan(experiment.factory, agent.task, config.envs, seed, settings.log.info)
        self._envs = EnvGroup(plan, range(config.envs))
        self.start, self.close = self._envs.start, self._envs.close

    def play(
        self, version: int, vectors: list[np.ndarray], heartbeat: Callable[[], None]
    ) -> tuple[list[np.ndarray], list[wire.Episode]]:
        """From a `Weights` message to the vectors of a `Gradient`, and its episodes."""
        for ours, theirs in zip(self._vectors, vectors, strict=True):
            ours[...] = theirs
        memory, ended = self._collect(version * self._agent.config.rollout_steps, heartbeat)
        results, self._running_return = self._differentiate(*self._inputs())
        self._memory, arrays = memory, [np.asarray(result) for result in results]
        if not (has_finite_length(arrays[0]) and all(np.isfinite(a).all() for a in arrays[1:])):
            raise NonFiniteError(
                "The gradient of the loss became NaN or infinite. "
                "A lower lr, or smaller rewards, may help."
            )
        return arrays, [
            wire.Episode(total_reward=total, length=length, info=list(info))
            for _, (total, length, info, *_) in ended
        ]

    def _collect(self, begun: int, heartbeat: Callable[[], None]) -> Collected:
        agent = self._agent
        noise = self._actor.rule.noise(self._random, (agent.config.rollout, agent.config.envs))
        preprocess = self._normalizers.preprocessor(agent.task.observations)
        behaviour = Behaviour(preprocess, self._actor, noise)

        def act(observation: Observation, memory: Array, step: int) -> Array:
            heartbeat()
            return behaviour.act(agent, observation, memory, noise[step])

        collected = collect(self._envs, act, (self._rows, self._rollout), self._memory, begun)
        heartbeat()
        return collected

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
    steps, memory = with_history(agent.task.history, steps, memory)

    blank = Normalizers.empty(config, observations)._replace(running_return=running_return)
    own = blank.include(steps, config.gamma)
    updated = merged(known, own.statistics, config.rollout_steps)
    scaled = steps._replace(reward=steps.reward / blank.with_statistics(updated).reward_unit())
    rollout = Rollout(scaled, blank.with_statistics(known).preprocessor(observations), memory)

    grads, metrics = agent.gradient(model, rollout, jax.random.wrap_key_data(key, impl=PRNG))
    statistics = layouts.statistics.join(jax.tree.map(jnp.asarray, own.statistics))
    losses = jnp.stack([metrics[name] for name in agent.losses])
    return [layouts.weights.join(grads), statistics, losses], own.running_return
