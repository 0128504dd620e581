"""The distributed runner: a learner that holds the weights, and applies its workers' gradients."""

import time
from typing import Any

import jax
import numpy as np

from stalwart.agents.base import AsynchronousAgent
from stalwart.agents.policy_gradient import State
from stalwart.distributed import wire
from stalwart.distributed.connections import Connections, Request
from stalwart.distributed.server import Server
from stalwart.distributed.vectors import Flat, has_finite_length, merged
from stalwart.experiment.experiment import Experiment
from stalwart.policy.arrays import Array
from stalwart.runners.base import Initializer, Runner, Saved
from stalwart.runners.learner import LearnerState
from stalwart.runners.trees import TreePacking, fill, to_numpy
from stalwart.settings import MAX_COUNT
from stalwart.training.loop import CHUNK_SECONDS

_COUNTS = "fleet.counts"  # Stored checkpoints have this key.


class DistributedRunner(Runner):
    """Each accepted gradient is one update, and counts as one rollout's steps. Nothing else does.

    Workers are answered only within `advance`, so between chunks the state stands still, as the
    outer loop expects.
    """

    def __init__(self, experiment: Experiment, server: Server) -> None:
        agent, settings = experiment.agent, experiment.settings
        super().__init__(experiment.learner, experiment.device)
        assert isinstance(agent, AsynchronousAgent)
        self._config, self._losses = agent.config, len(agent.losses)
        self._server, self._info = server, settings.log.info
        self._limits = experiment.total_steps or MAX_COUNT, settings.episodes or MAX_COUNT
        self.description = f"distributed runner, with {server.description}"
        self._connections: Connections | None = None
        self._takes_turns = experiment.has_few_connections
        self._counts = np.zeros(3, np.int64)  # Workers that joined, stale gradients, refusals.
        self._metrics = np.zeros(len(agent.metrics), np.float32)

    def start(self, seed: int, saved: Saved, warm_start: Initializer | None = None) -> None:
        state = self._first_state(seed, saved, warm_start)
        if saved is not None:
            fill({_COUNTS: self._counts}, saved)
        self.steps, self.episodes = int(state.steps), int(state.episodes)
        self._metrics, self._normalizers = state.metrics, state.normalizers
        self._model_layout = Flat(state.agent.model)
        self._statistics_layout = Flat(state.normalizers.statistics)
        self._statistics = self._statistics_layout.join(state.normalizers.statistics)
        self._sizes = self._model_layout.size, self._statistics_layout.size, self._losses

        numbers = to_numpy(self.learner)
        packing, weights = TreePacking(numbers), self._model_layout.join(state.agent.model)
        placed = self.device.put((state.agent.optimizer, weights, packing.pack(numbers)))
        self._optimizer, self._weights, self._numbers = placed
        inputs = *placed, weights, self._clock()
        self._descend = self.device.compile(_descend, packing, *inputs, donate=True)
        if not self._is_finished():
            self._connections = self._server.open(max(self._sizes))
            self._connections.joined, _, self._connections.refused = self._counts.tolist()
            self._connections.wait_for_workers()

    def advance(self, rollouts: int, episode_limit: int) -> None:
        """It may also stop short, so that the loop goes round while no gradient comes."""
        assert self._connections is not None
        self._connections.send_workers_back()
        goal = self.steps + rollouts * self._config.rollout_steps
        deadline = time.monotonic() + 2 * CHUNK_SECONDS
        while self.steps < goal and self.episodes < episode_limit and time.monotonic() < deadline:
            if request := self._connections.next_request():
                self._serve(self._connections, request)

    def state(self) -> LearnerState:
        weights, optimizer = jax.tree.map(np.array, (self._weights, self._optimizer))
        statistics = self._statistics_layout.split(self._statistics)
        return LearnerState(
            agent=State(self._model_layout.split(weights), optimizer),
            normalizers=self._normalizers.with_statistics(statistics),
            replay=None,
            metrics=self._metrics,
            steps=np.asarray(self.steps, np.int32),
            episodes=np.asarray(self.episodes, np.int32),
        )

    def snapshot(self) -> dict[str, np.ndarray]:
        if self._connections:
            self._counts[[0, 2]] = self._connections.joined, self._connections.refused
        return {**self._named(self.state()), _COUNTS: self._counts}

    def release(self) -> None:
        if self._takes_turns and self._connections:
            (self.close if self._is_finished() else self._connections.recall_workers)()

    def close(self) -> None:
        self._server.close()

    @property
    def _version(self) -> int:
        return self.steps // self._config.rollout_steps

    def _is_finished(self) -> bool:
        return self.steps >= self._limits[0] or self.episodes >= self._limits[1]

    def _clock(self) -> np.ndarray:
        return np.array([self.steps, self.episodes], np.int32)

    def _serve(self, connections: Connections, request: Request) -> None:
        if isinstance(gradient := request.packet.message, wire.Gradient):
            try:
                self._take(connections, gradient, request.packet.arrays(self._sizes))
            except wire.BadMessageError as problem:
                connections.refuse(request.peer.connection, problem)
                return
        if self._is_finished():
            connections.announce_finish()
        else:
            connections.answer(request, self._version, (self._weights, self._statistics))

    def _take(
        self, connections: Connections, gradient: wire.Gradient, arrays: list[np.ndarray]
    ) -> None:
        """Apply all of a gradient's message, or none of it."""
        grads, own_statistics, losses = arrays
        stride, episodes = self._config.rollout_steps, gradient.episodes
        if len(episodes) > stride or any(len(each.info) != len(self._info) for each in episodes):
            raise wire.BadMessageError("episodes that do not fit the run")
        if not has_finite_length(grads):
            raise wire.BadMessageError("a gradient whose length is not finite")
        statistics = self._merge(own_statistics)
        if (staleness := self._version - gradient.version) > self._config.staleness:
            self._counts[1] += 1
            return
        inputs = self._optimizer, self._weights, self._numbers, grads, self._clock()
        self._optimizer, self._weights = self._descend(*inputs)
        self._statistics = statistics
        self.steps += stride
        self.episodes += len(episodes)
        for each in episodes:
            self._finished.add(self.steps, each.total_reward, each.length, tuple(each.info))
        counts = connections.working, staleness, self._counts[1], connections.refused
        self._metrics[:] = *losses, *counts

    def _merge(self, vector: np.ndarray) -> np.ndarray:
        layout = self._statistics_layout
        theirs = layout.split(vector)
        with np.errstate(all="ignore"):
            ours = layout.split(self._statistics)
            result = layout.join(merged(ours, theirs, self._config.rollout_steps))
        is_sound = all(moments.variance.min() >= 0 for moments in theirs if moments)
        if not (is_sound and np.isfinite(result).all()):
            raise wire.BadMessageError("statistics that no rollout could have")
        return result


def _descend(
    packing: TreePacking,
    optimizer: Any,
    weights: Array,
    numbers: list[Array],
    grads: Array,
    clock: Array,
) -> tuple[Any, Array]:
    """The weights are not updated in place: earlier ones may still be on their way to a worker."""
    learner = packing.unpack(numbers)
    now = LearnerState(None, None, None, None, *clock)  # type: ignore[arg-type]
    state = learner.agent.descend(State(weights, optimizer), grads, learner.clock(now))
    return state.optimizer, state.model
