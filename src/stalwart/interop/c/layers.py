"""Each layer of a policy as a call of a kernel. Images have their channels last."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from stalwart.errors import InputError
from stalwart.interop.c.program import Pointer, Program
from stalwart.interop.c.text import literal
from stalwart.policy import layers
from stalwart.policy.observations import has_channels_first, image_shape


class ImageLayout(NamedTuple):
    """The fields of `struct image`."""

    row_step: int
    column_step: int
    frames: int
    frame_step: int
    channels: int
    channel_step: int
    divisor: str


class Tensor(NamedTuple):
    at: Pointer
    shape: tuple[int, ...]
    raw: ImageLayout | None = None  # For an image that is still in the observation.
    is_kept: bool = False  # Whether it is needed later, so that no layer may work in place.

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def raw_image(at: Pointer, box: Box, divisor: float) -> Tensor:
    return Tensor(at, image_shape(box), _layout(box.shape, divisor), is_kept=True)


def apply(p: Program, name: str, stack: layers.Layers, x: Tensor, result: Pointer) -> None:
    """Run `stack` on `x`, between two buffers that take turns, and leave its output in `result`."""
    moving = layers.Dense | layers.Conv | layers.Expectation
    last = max((i for i, layer in enumerate(stack) if isinstance(layer, moving)), default=-1)
    if last < 0:
        x = _copied(p, name, x, result)
    for index, layer in enumerate(stack):
        reads_only = isinstance(layer, layers.Conv if x.raw else moving)
        if x.is_kept and not reads_only:
            x = _copied(p, name, x, _spare(p, x, x.size))
        x = _layer(p, f"{name}{index}", layer, x, result if index == last else None)


def lstm_step(p: Program, cell: layers.LSTM, x: Tensor, memory: Pointer) -> Tensor:
    """`x` has room at its end for the hidden state. The result is followed by the cell state."""
    n, state = cell.size, p.buffer("state", 2 * cell.size)
    p.call("copy", memory, n, x.at + (x.size - n))
    gates = _layer(p, "lstm", layers.Dense(cell.weight, cell.bias), x, None)
    p.call("lstm", gates.at, memory + n, n, state)
    return Tensor(state, (n,), is_kept=True)


def output_size(stack: layers.Layers, shape: tuple[int, ...]) -> int:
    return int(layers.apply(stack, np.zeros((1, *shape), np.float32)).size)


def _layer(p: Program, name: str, layer: layers.Layer, x: Tensor, into: Pointer | None) -> Tensor:
    def tables(**arrays: np.ndarray) -> list[Pointer]:
        return [p.table(f"{name}_{key}", array) for key, array in arrays.items()]

    match layer:
        case layers.Dense(weight, bias) if len(x.shape) == 1:
            y = Tensor(into or _spare(p, x, weight.shape[1]), weight.shape[1:])
            constants = tables(weight=weight.T, bias=np.broadcast_to(bias, y.shape))
            p.checked("dense", x.at, x.size, *constants, y.at, y.size)
            p.multiplications += weight.size
            return y
        case layers.Conv():
            return _convolution(p, name, layer, x, into)
        case layers.Expectation(support) if len(x.shape) == 1:
            actions = x.size // len(support)
            y = Tensor(into or _spare(p, x, actions), (actions,))
            p.call("expectation", x.at, *tables(support=support), len(support), y.at, actions)
            return y
        case layers.Flatten():
            return x._replace(shape=(x.size,))
        case layers.Activation(function):
            p.call(f"apply_{function}", x.at, x.size)
            return x
        case layers.LayerNorm(scale, bias):
            n = x.shape[-1]
            constants = tables(scale=np.broadcast_to(scale, n), bias=np.broadcast_to(bias, n))
            p.checked("layer_norm", x.at, x.size // n, n, *constants)
            return x
    raise InputError(f"A {type(layer).__name__} layer over {x.shape} values cannot be exported.")


def _convolution(
    p: Program, name: str, layer: layers.Conv, x: Tensor, into: Pointer | None
) -> Tensor:
    (height, width, channels, filters), stride = layer.weight.shape, layer.stride
    shape = (x.shape[0] - height) // stride + 1, (x.shape[1] - width) // stride + 1, filters
    y = Tensor(into or _spare(p, x, math.prod(shape)), shape)
    inner = ImageLayout(x.shape[1] * channels, channels, 1, 0, channels, 1, literal(1))
    p.checked(
        "convolve",
        x.at,
        p.struct("image", f"{name}_input", *(x.raw or inner)),
        p.struct("convolution", f"{name}_shape", height, width, stride, *shape),
        p.table(f"{name}_weight", layer.weight.reshape(-1, filters).T),
        p.table(f"{name}_bias", np.broadcast_to(layer.bias, filters)),
        p.buffer("window", height * width * channels),
        y.at,
    )
    p.multiplications += shape[0] * shape[1] * layer.weight.size
    return y


def _spare(p: Program, x: Tensor, size: int) -> Pointer:
    return p.buffer("b" if x.at.array == "a" else "a", size)


def _copied(p: Program, name: str, x: Tensor, into: Pointer) -> Tensor:
    if x.raw:
        p.call("read_window", x.at, p.struct("image", f"{name}_input", *x.raw), *x.shape[:2], into)
    else:
        p.call("copy", x.at, x.size, into)
    return Tensor(into, x.shape)


def _layout(shape: tuple[int, ...], divisor: float) -> ImageLayout:
    frames, image = shape[0] if len(shape) == 4 else 1, shape[-3:]
    if has_channels_first(shape):
        channels, height, width = image
        row, column, channel = width, 1, height * width
    else:
        height, width, channels = (*image, 1)[:3]
        row, column, channel = width * channels, channels, 1
    return ImageLayout(row, column, frames, math.prod(image), channels, channel, literal(divisor))
