"""The short random episodes on which an export must act as its policy does."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from stalwart.errors import RunError
from stalwart.policy import spaces
from stalwart.policy.observations import Observation, is_image
from stalwart.policy.policy import Policy

EPISODES = 16
STEPS = 4
TOLERANCE = 1e-4
_MOST_READINGS = 2**21  # In one step of all the episodes. Very large images get fewer of them.


class Probe(NamedTuple):
    """One step of a batch of episodes, and what the policy's network makes of it."""

    leaves: list[np.ndarray]  # The raw observations, in the order of `spaces.leaves`.
    mask: np.ndarray | None
    memory: np.ndarray
    seen: Observation
    outputs: np.ndarray
    cell: np.ndarray  # The next memory of any LSTM.

    def follow(self, policy: Policy, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The agent's action for `outputs`, and the next memory.

        A check gives the export's own outputs, so that rounding cannot break a tie another way.
        """
        chosen = policy.rule.mode(outputs, self.mask)
        return chosen, policy.task.history.remember(self.seen, chosen, self.cell)


def probes(policy: Policy, with_masks: bool) -> Iterator[Probe]:
    rng, task = np.random.default_rng(0), policy.task
    readings = sum(math.prod(shape) for shape, _ in task.observations.specs.values())
    episodes = min(max(_MOST_READINGS // readings, 2), EPISODES)
    memory = np.zeros((episodes, policy.memory_size), np.float32)
    for _ in range(STEPS):
        leaves, batch = list(_leaves(policy, episodes, rng)), task.observations.zeros(episodes)
        for row in range(episodes):
            raw = spaces.assemble(policy.observation_space, (leaf[row] for leaf in leaves))
            task.observations.write(raw, batch, row)
        mask = _masks(task.actions.choices, episodes, rng) if with_masks else None
        seen, cell = task.history.recall(batch, memory)
        features = task.observations.features(seen, policy.normalizer)
        yield (probe := Probe(leaves, mask, memory, seen, *policy.network.step(features, cell)))
        memory = probe.follow(policy, probe.outputs)[1].astype(np.float32)


def gap(subject: str, ours: np.ndarray, theirs: np.ndarray) -> float:
    """The largest difference, relative to the size of `ours`. Whole numbers must be equal."""
    size = max(float(abs(ours).max(initial=0)), 1)
    found = float(abs(ours.astype(float) - theirs).max(initial=0)) / size
    is_real = ours.dtype.kind == "f"
    if not found <= (max(TOLERANCE, float(np.finfo(ours.dtype).eps)) if is_real else 0):
        raise RunError(
            f"{subject} differs from the policy's by {found:.2g} of its size. Nothing was written."
        )
    return found


def _leaves(policy: Policy, episodes: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """A batch for each leaf: around what the normaliser has seen, or else all over the space."""
    done = 0
    for _, leaf in spaces.leaves(policy.observation_space):
        shape = (episodes, *(leaf.shape or ()))
        if isinstance(leaf, Box) and not is_image(leaf):
            low, high = leaf.low.astype(float), leaf.high.astype(float)
            mean, std = np.clip(0, low, high), np.minimum(high / 2 - low / 2, 3)
            if policy.normalizer is not None:
                span = slice(done, done := done + low.size)
                mean, std = (each[span].reshape(low.shape) for each in policy.normalizer[:2])
            batch: np.ndarray = np.clip(rng.normal(mean, 2 * std, shape), low, high)
        elif isinstance(leaf, Box):
            low, high = (np.clip(bound.astype(float), -255, 255) for bound in (leaf.low, leaf.high))
            batch = rng.uniform(low, high, shape)
        else:
            starts, counts = spaces.choices(leaf)
            batch = rng.integers(starts, starts + counts, (episodes, len(counts))).reshape(shape)
        yield batch.astype(leaf.dtype)


def _masks(choices: tuple[int, ...], episodes: int, rng: np.random.Generator) -> np.ndarray:
    """Every other episode allows all options. The rest allow about half of each choice's."""
    scores = [rng.random((episodes, count)) for count in choices]
    masks = np.hstack([each >= np.median(each, axis=1, keepdims=True) for each in scores])
    masks[::2] = True
    return masks
