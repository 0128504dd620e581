"""From a graph's output, in the environment's units, to a network and an action rule."""

import math
import re
import warnings
from collections.abc import Iterable

import numpy as np
from gymnasium.spaces import Dict, Tuple

from stalwart.errors import InputError
from stalwart.interop.onnx.reading.network import layers_of
from stalwart.interop.onnx.reading.scores import Scores
from stalwart.interop.onnx.reading.signals import LARGE, Signal
from stalwart.interop.onnx.reading.tracing import Trace
from stalwart.policy.actions import ActionLayout, ContinuousPart, DiscretePart
from stalwart.policy.layers import Activation, Layers
from stalwart.policy.rules import Deterministic, Rule, Stochastic

NOISE = 0.1
"""A file says nothing of exploration. This is its deviation, with the bounds at ±1."""

_SB3_WEIGHT = re.compile(r"\b(latent_pi|mu|mlp_extractor\.policy_net)\.\d+\.weight$")


def actor(
    traced: Trace, actions: ActionLayout, weight_names: Iterable[str], env_name: str
) -> tuple[Layers, Rule]:
    if isinstance(actions.space, Dict | Tuple):
        raise InputError(f"{env_name} acts in {actions.space!s:.200}, and not in one array")
    ((part, _),), (output, centre) = actions.parts, traced
    if isinstance(part, DiscretePart):
        logits = _logits(output, part, env_name)
        return layers_of(logits, centre), Stochastic(actions.choices, np.zeros(0, np.float32))
    if isinstance(output, Scores):
        raise InputError(f"it ends in a Softmax or ArgMax, but {env_name} acts in {part.space}")
    if output.size != part.size:
        raise InputError(
            f"it gives {output.size:,} values, but {env_name} takes {part.size:,} in {part.space}"
        )
    is_sb3 = any(map(_SB3_WEIGHT.search, weight_names))
    action = _normalized(_unclipped(output, part).reshape((part.size,)), part, is_sb3)
    if part.bounded and _is_tanh(action):
        return layers_of(action, centre)[:-2], Deterministic(np.full(part.size, NOISE, np.float32))
    # Counted from the middle of [0, 1e6], float32 actions near 0 would be 0.03 apart.
    layers = layers_of(action, centre, np.float64 if abs(part.centre).max() > LARGE else np.float32)
    return layers, Stochastic((), np.full(part.size, math.log(NOISE), np.float32))


def _logits(output: Signal | Scores, part: DiscretePart, env_name: str) -> Signal:
    logits, choices = output if isinstance(output, Signal) else output.logits, tuple(part.counts)
    if logits.size != sum(choices):
        raise InputError(
            f"it gives {logits.size:,} scores, but {env_name} has {sum(choices):,} options in "
            f"{part.space}"
        )
    if isinstance(output, Scores):
        if output.choices != choices and (output.is_index or len(output.choices) > 1):
            groups = f"{output.choices!s:.80}"
            raise InputError(f"it chooses among groups of {groups}, unlike {part.space}")
        if output.starts is not None and (output.starts != part.starts).any():
            raise InputError(f"it counts its options from {output.starts}, unlike {part.space}")
    return logits


def _unclipped(output: Signal, part: ContinuousPart) -> Signal:
    """Without a last clip that the bounds repeat, behind which attacks would find no gradient."""
    if output.clipping is None:
        return output
    signal, low, high = output.clipping
    return signal if (low <= part.low).all() and (high >= part.high).all() else output


def _normalized(action: Signal, part: ContinuousPart, is_sb3: bool) -> Signal:
    """With the bounds at ±1, which is how a policy counts."""
    if _is_tanh(action) and (part.centre.any() or (part.radius != 1).any()):
        if is_sb3:
            warnings.warn(
                "By the names of its weights, the ONNX model is an actor of Stable-Baselines3, "
                f"whose outputs lie within ±1. They will be rescaled to {part.space}, as its "
                "predict() does.",
                stacklevel=5,
            )
            return action
        warnings.warn(
            f"The ONNX model ends in tanh, so its actions lie within ±1, unlike {part.space}. If "
            "±1 stands for the bounds, give an environment that has Gymnasium's RescaleAction.",
            stacklevel=5,
        )
    return (action - part.centre) * (1 / np.where(part.radius > 0, part.radius, 1))


def _is_tanh(x: Signal) -> bool:
    """Whether it is the outputs of a tanh layer as they are, but for float32's rounding."""
    if not x.stem or x.stem[-1].function != Activation("tanh") or len(x.rows) != x.size + 1:
        return False
    return np.allclose(x.rows, np.eye(x.size + 1, x.size), rtol=0, atol=2e-7)
