"""Running a model in ONNX Runtime beside the policy that it was made from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from gymnasium.spaces import Box

from stalwart.errors import RunError
from stalwart.interop.onnx.policy import port
from stalwart.policy import spaces
from stalwart.policy.observations import is_image
from stalwart.policy.policy import Policy

EPISODES = 16
STEPS = 4
TOLERANCE = 1e-4


def open_session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def check(model: bytes, policy: Policy) -> float:
    """The largest relative difference, over a batch of short episodes of random observations."""
    session = open_session(model)
    names = [output.name for output in session.get_outputs()]
    rng, task = np.random.default_rng(0), policy.task
    memory, gaps = np.zeros((EPISODES, policy.memory_size), np.float32), []
    for _ in range(STEPS):
        feed, observation = dict(_observations(policy, rng)), task.observations.zeros(EPISODES)
        for row in range(EPISODES):
            seen = spaces.assemble(policy.observation_space, (x[row] for x in feed.values()))
            task.observations.write(seen, observation, row)
        if task.masked:
            feed["mask"] = _masks(task.actions.choices, rng)
        if memory.size:
            feed["memory"] = memory
        theirs = dict(zip(names, session.run(None, feed), strict=True))

        observation, rest = task.history.recall(observation, memory)
        features = task.observations.features(observation, policy.normalizer)
        outputs, rest = policy.network.step(features, rest)
        # Chosen from the model's own outputs, so that rounding cannot break a tie another way.
        chosen = policy.rule.mode(theirs["outputs"], feed.get("mask"))
        ours, actions = {"outputs": outputs}, task.actions.decode(chosen)
        if memory.size:
            memory = ours["next_memory"] = task.history.remember(observation, chosen, rest)
        for route, _ in spaces.leaves(policy.action_space):
            ours[port("action", route)] = np.stack([spaces.follow(a, route) for a in actions])
        gaps += [_gap(name, expected, theirs[name]) for name, expected in ours.items()]
    return max(gaps)


def _gap(name: str, ours: np.ndarray, theirs: np.ndarray) -> float:
    is_real = ours.dtype.kind == "f"
    gap = float(abs(ours.astype(float) - theirs).max(initial=0) / max(abs(ours).max(initial=0), 1))
    if not gap <= (max(TOLERANCE, float(np.finfo(ours.dtype).eps)) if is_real else 0):
        raise RunError(
            f"In ONNX Runtime, the model's {name!r} differs from the policy's by {gap:.2g} of its "
            "size. Nothing was written."
        )
    return gap


def _observations(policy: Policy, rng: np.random.Generator) -> Iterator[tuple[str, Any]]:
    """A batch for each leaf: around what the normaliser has seen, or else all over the space."""
    done = 0
    for route, leaf in spaces.leaves(policy.observation_space):
        shape = (EPISODES, *(leaf.shape or ()))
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
            batch = rng.integers(starts, starts + counts, (EPISODES, len(counts))).reshape(shape)
        yield port("observation", route), batch.astype(leaf.dtype)


def _masks(choices: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """About half of each choice's options, and at least one."""
    scores = [rng.random((EPISODES, count)) for count in choices]
    return np.hstack([each >= np.median(each, axis=1, keepdims=True) for each in scores])
