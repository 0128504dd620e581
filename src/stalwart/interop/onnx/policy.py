"""A whole policy as a graph: raw observations in, and members of the action space out."""

import math
from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete

from stalwart.errors import InputError
from stalwart.interop.onnx.graph import Graph, Value, floats, indices
from stalwart.interop.onnx.layers import apply, lstm_step
from stalwart.policy import spaces
from stalwart.policy.actions import ContinuousPart, DiscretePart
from stalwart.policy.file import rehearse
from stalwart.policy.observations import has_channels_first, image_shape, is_image
from stalwart.policy.policy import Policy
from stalwart.policy.rules import FORBIDDEN, Deterministic, Greedy, Squashed, Stochastic
from stalwart.policy.secrets import shareable
from stalwart.policy.spaces import Leaf, Route

FORMAT = 1
"""The version of the names, shapes and meanings of a model's inputs and outputs."""


def port(kind: str, route: Route) -> str:
    """The name of the input or output for one leaf of a space, such as `observation.goal`."""
    return ".".join([kind, *map(str, route)])


def to_onnx(policy: Policy) -> bytes:
    g, network, history = Graph(), policy.network, policy.task.history
    vector, images = _features(g, policy)
    options, memories = sum(policy.task.actions.choices), []
    mask = g.input("mask", bool, (options,)) if policy.task.masked else None
    if policy.memory_size:
        memory = g.input("memory", np.float32, (policy.memory_size,))
    if history.size:
        vector.append(g.columns(memory, 0, history.size))
    pairs = zip(network.encoders, images, strict=True)
    x = g.join([*vector, *(apply(g, encoder, image) for encoder, image in pairs)])
    if network.cell is not None:
        x, rest = lstm_step(g, network.cell, x, g.columns(memory, history.size, policy.memory_size))
        memories.append(rest)
    x = apply(g, network.layers, x)

    _actions(g, policy, x, mask)
    if history.size:
        longer = g.join([*_remembered(g, policy, x, mask), vector[-1]])
        memories.insert(0, g.columns(longer, 0, history.size))
    if memories:
        g.output("next_memory", g.join(memories), np.float32, (policy.memory_size,))
    g.output("outputs", x, np.float32, rehearse(policy).shape)
    about = {
        "format": FORMAT,
        "agent": policy.agent,
        "environment": shareable(policy.recipe.id or ""),
    }
    return g.serialize({f"stalwart.{key}": str(value) for key, value in about.items()})


def _features(g: Graph, policy: Policy) -> tuple[list[Value], list[Value]]:
    """The pieces of the feature vector, and the images."""
    values, categories, images = [], [], []
    maxima = iter(policy.task.observations.image_max.values())
    for route, leaf in spaces.leaves(policy.observation_space):
        shape = leaf.shape or ()
        raw = g.input(port("observation", route), leaf.dtype, shape)
        if isinstance(leaf, Box) and is_image(leaf):
            images.append(_image(g, g.cast(raw, np.float32), leaf, next(maxima)))
        elif size := math.prod(shape):
            flat = raw if len(shape) == 1 else g.reshape(raw, size)
            if isinstance(leaf, Box):
                values.append(g.cast(flat, np.float32))
            else:
                categories.append(_one_hot(g, flat, leaf))
    if values and policy.normalizer is not None:
        mean, std, limit = map(floats, policy.normalizer)
        standard = g("Div", g("Sub", g.join(values), mean), std)
        values = [g.clip(standard, floats(-limit), limit)]
    return [*values, *categories], images


def _one_hot(g: Graph, flat: Value, leaf: Leaf) -> Value:
    starts, counts = spaces.choices(leaf)
    owners = indices(np.repeat(np.arange(len(counts)), counts))
    slots = indices(np.concatenate([*map(np.arange, starts, starts + counts)]))
    is_hot = g("Equal", g("Gather", g.cast(flat, np.int64), owners, axis=1), slots)
    return g.cast(is_hot, np.float32)


def _image(g: Graph, raw: Value, box: Box, divisor: float) -> Value:
    """Divided by `divisor`, with channels and stacked frames on one axis, ahead of the rest."""
    rank, (height, width, channels) = len(box.shape), image_shape(box)
    if rank > 2 and not has_channels_first(box.shape):
        raw = g("Transpose", raw, perm=[*range(rank - 2), rank, rank - 2, rank - 1])
    return g("Div", g.reshape(raw, channels, height, width), divisor)


def _actions(g: Graph, policy: Policy, outputs: Value, mask: Value | None) -> None:
    layout, rule = policy.task.actions, policy.rule
    if not isinstance(rule, Greedy | Stochastic | Squashed | Deterministic):
        raise InputError(f"The action rule {type(rule).__name__} cannot be exported.")
    ends = np.cumsum([0, *layout.choices])
    for (route, leaf), (part, span) in zip(spaces.leaves(layout.space), layout.parts, strict=True):
        if isinstance(part, DiscretePart):
            scores = _scores(g, outputs, mask, ends[span.start], ends[span.stop])
            action = g("Add", _best(g, scores, part.counts), part.starts)
        else:
            start = ends[-1] + span.start - len(layout.choices)
            action = _rescaled(g, _entries(g, policy, outputs, start, part.size), part)
        member = g.reshape(g.cast(action, leaf.dtype), *part.shape)
        g.output(port("action", route), member, leaf.dtype, part.shape)


def _remembered(g: Graph, policy: Policy, outputs: Value, mask: Value | None) -> Iterator[Value]:
    """The pieces of the action, as its history holds it."""
    layout = policy.task.actions
    counts = np.array(layout.choices, int)
    if layout.choices:
        chosen = _best(g, _scores(g, outputs, mask, 0, counts.sum()), counts)
        yield _one_hot(g, chosen, MultiDiscrete(counts))
    if layout.continuous:
        entries = _entries(g, policy, outputs, counts.sum(), layout.continuous)
        yield g.clip(entries, floats(-1), floats(1)) if layout.bounded else entries


def _scores(g: Graph, outputs: Value, mask: Value | None, start: int, stop: int) -> Value:
    scores = g.columns(outputs, start, stop)
    return scores if mask is None else g("Where", g.columns(mask, start, stop), scores, FORBIDDEN)


def _entries(g: Graph, policy: Policy, outputs: Value, start: int, size: int) -> Value:
    mean = g.columns(outputs, start, start + size)
    return mean if isinstance(policy.rule, Stochastic) else g("Tanh", mean)


def _best(g: Graph, scores: Value, counts: np.ndarray) -> Value:
    if len(counts) > 1:
        # A row for each choice. Short rows repeat their first option, which wins the tie.
        slots, firsts = np.arange(counts.max()), (np.cumsum(counts) - counts)[:, None]
        scores = g("Gather", scores, indices(firsts + slots * (slots < counts[:, None])), axis=1)
    return g("ArgMax", scores, axis=-1, keepdims=int(len(counts) == 1))


def _rescaled(g: Graph, action: Value, part: ContinuousPart) -> Value:
    # Many runtimes lack doubles, so those appear only where the bounds need them.
    dtype = np.promote_types(part.low.dtype, np.float32)
    centre, radius, low, high = (
        array.astype(dtype) for array in (part.centre, part.radius, part.low, part.high)
    )
    value = g("Add", g("Mul", g.cast(action, dtype), radius), centre)
    return g.clip(g("Round", value) if part.is_whole else value, low, high)
