"""The host runner over a user's vector environment, whose rows need not keep in step."""

import numpy as np

from stalwart.envs.vector_group import VectorGroup
from stalwart.replay.transition import GAP
from stalwart.runners.host import HostRunner, Played


class VectorHostRunner(HostRunner):
    """A sub-environment that spends a step on its reset falls behind the others.

    Those go on playing until it has its share of the rollout. Their extra steps count toward
    their episodes' returns, but are not learned from.
    """

    _envs: VectorGroup

    def _play(self, memory: np.ndarray, begun: int) -> Played:
        step_buffer, ended = self._envs.step_buffer, []
        steps, envs = self._rollout.reward.shape
        played, turn = np.zeros(envs, int), 0
        while played.min() < steps:
            step_buffer.transition.action[...], memory = self._act(
                step_buffer.observation, memory, turn % steps
            )
            turn += 1
            now = begun + min(turn, steps) * envs
            ended += [(now, episode) for episode in self._step_environments(now)]
            is_real = self._envs.is_real
            kept = np.flatnonzero(is_real & (played < steps))
            for rows, latest in zip(self._rows, step_buffer.packed, strict=True):
                rows[played[kept], kept] = latest[kept]
            played += is_real
            memory = memory * (is_real * (1 - step_buffer.transition.ended))[:, None]
        if self.learner.ring:
            last = self._rollout.truncated[-1]
            last[(played > steps) & (last == 0)] = GAP
        memory = np.asarray(memory, np.float32)
        return Played(self._rows, self._rollout, ended, memory, step_buffer.observation)
