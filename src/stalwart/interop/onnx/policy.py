"""A whole policy as a graph: raw observations in, and members of the action space out."""

import math

import numpy as np
from gymnasium.spaces import Box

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
    g, network = Graph(), policy.network
    vector, images = _features(g, policy)
    pairs = zip(network.encoders, images, strict=True)
    x = g.join([*vector, *(apply(g, encoder, image) for encoder, image in pairs)])
    options = sum(policy.task.actions.choices)
    mask = g.input("mask", bool, (options,)) if policy.task.masked else None
    if network.cell is not None:
        memory = g.input("memory", np.float32, (network.memory_size,))
        x, memory = lstm_step(g, network.cell, x, memory)
    x = apply(g, network.layers, x)

    _actions(g, policy, x, mask)
    if network.cell is not None:
        g.output("next_memory", memory, np.float32, (network.memory_size,))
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
            start, stop = ends[span.start], ends[span.stop]
            scores = g.columns(outputs, start, stop)
            if mask is not None:
                scores = g("Where", g.columns(mask, start, stop), scores, FORBIDDEN)
            action = _best(g, scores, part)
        else:
            start = ends[-1] + span.start - len(layout.choices)
            mean = g.columns(outputs, start, start + part.size)
            action = _rescaled(g, mean if isinstance(rule, Stochastic) else g("Tanh", mean), part)
        member = g.reshape(g.cast(action, leaf.dtype), *part.shape)
        g.output(port("action", route), member, leaf.dtype, part.shape)


def _best(g: Graph, scores: Value, part: DiscretePart) -> Value:
    if part.size > 1:
        # A row for each choice. Short rows repeat their first option, which wins the tie.
        slots = np.arange(part.counts.max())
        firsts = (np.cumsum(part.counts) - part.counts)[:, None]
        scores = g(
            "Gather", scores, indices(firsts + slots * (slots < part.counts[:, None])), axis=1
        )
    return g("Add", g("ArgMax", scores, axis=-1, keepdims=int(part.size == 1)), part.starts)


def _rescaled(g: Graph, action: Value, part: ContinuousPart) -> Value:
    # Many runtimes lack doubles, so those appear only where the bounds need them.
    dtype = np.promote_types(part.low.dtype, np.float32)
    centre, radius, low, high = (
        array.astype(dtype) for array in (part.centre, part.radius, part.low, part.high)
    )
    value = g("Add", g("Mul", g.cast(action, dtype), radius), centre)
    return g.clip(g("Round", value) if part.is_whole else value, low, high)
