"""Lower bounds on linear functions of a network's outputs, over a box of inputs.

From the loosest and cheapest to the tightest:

- `ibp` pushes intervals forward (Gowal et al. 2018).
- `crown-ibp` carries the function back to the input, between lines drawn over those intervals
  (Zhang et al. 2020).
- `crown` first tightens each layer's intervals in that same way (Zhang et al. 2018).
- `alpha` then tunes the lines' slopes by gradient ascent (Xu et al. 2021).

Functions are `rows` of shape (rows, batch or 1, outputs), and bounds have shape (rows, batch).
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.errors import InputError
from stalwart.policy.arrays import Array, affine, join
from stalwart.policy.layers import Activation, Conv, Dense, Expectation, Flatten, Layers, Network
from stalwart.policy.observations import Features
from stalwart.threats import histograms, relaxations
from stalwart.threats.histograms import RelaxedMeans
from stalwart.threats.relaxations import Interval

Method = Literal["ibp", "crown-ibp", "crown", "alpha"]
TIGHTENING = ("crown", "alpha")

# A float32 sum of n products is off by at most n × 2⁻²⁴ of their sizes. That is allowed for three
# times: once for the policy's own arithmetic, and twice for the bounds'.
ROUNDING = 3 * 2.0**-24
# Rows × units that tightening one layer may cost. Past it, as in large images, intervals stand.
MOST_WORK = 2**20
ALPHA_STEPS = 20


def ends_in_expectation(network: Network) -> bool:
    return bool(network.layers) and isinstance(network.layers[-1], Expectation)


def unreadable(network: Network) -> str | None:
    """The name of a layer that the bounds cannot read, if there is one."""
    if network.cell is not None:
        return "LSTM"
    layers = network.layers[:-1] if ends_in_expectation(network) else network.layers
    for layer in itertools.chain(layers, *network.encoders):
        if isinstance(layer, Activation):
            if layer.name not in relaxations.READABLE:
                return f"{layer.name} activation"
        elif not isinstance(layer, Dense | Conv | Flatten):
            return type(layer).__name__
    return None


def require_readable(network: Network, advice: str = "Attacks still apply.") -> None:
    if name := unreadable(network):
        raise InputError(f"The bounds cannot read the network's {name} layer. {advice}")


def lower_bounds(
    network: Network,
    low: Features,
    high: Features,
    rows: Array,
    method: Method,
    rounding: float = ROUNDING,
) -> Array:
    """The least that each of `rows` times the outputs can be, for features from `low` to `high`."""
    if ends_in_expectation(network):
        return _through_histograms(network, low, high, rows, method, rounding)
    return _bound(_Forward(method in TIGHTENING, rounding).over(network, low, high), rows, method)


@dataclass(frozen=True)
class _Linear:
    """A dense, convolutional or flattening layer, whose outputs may be off by `slack`."""

    layer: Any
    inputs: Interval
    slack: Array | None = None

    def back(self, rows: Array) -> tuple[Array, Array]:
        """The same functions in terms of the layer's inputs, and the constants that they gain."""
        layer, shape = self.layer, (*rows.shape[:2], *self.inputs.low.shape[1:])
        if isinstance(layer, Flatten):
            return rows.reshape(shape), 0.0
        gained = (rows @ layer.bias).sum(axis=tuple(range(2, rows.ndim - 1)))
        if self.slack is not None:
            gained = gained - _total(jnp.abs(rows) * self.slack)
        if isinstance(layer, Dense):
            # XLA would fold the transpose into the gradient's product, and use a slow kernel.
            weight = jax.lax.optimization_barrier(layer.weight.T)
            return affine(rows, weight, jnp.zeros(shape[-1])), gained
        transposed = jax.vjp(layer, jnp.zeros((math.prod(shape[:2]), *shape[2:])))[1]
        return transposed(rows.reshape(-1, *rows.shape[2:]))[0].reshape(shape), gained


@dataclass(frozen=True)
class _Relaxed:
    """An activation, between two lines."""

    name: str
    inputs: Interval
    slopes: tuple[Array, Array]

    def back(self, rows: Array) -> tuple[Array, Array]:
        lower, upper = relaxations.lines(self.name, self.inputs, self.slopes)
        slope, offset = (jnp.where(rows > 0, *pair) for pair in zip(lower, upper, strict=True))
        return rows * slope, _total(rows * offset)


@dataclass(frozen=True)
class _Path:
    """Layers so far. They start at a box, or at the joined ends of `sources`."""

    sources: tuple["_Path", ...]
    start: Interval
    steps: tuple[_Linear | _Relaxed, ...]
    end: Interval

    @classmethod
    def at(cls, start: Interval) -> "_Path":
        return cls((), start, (), start)

    @classmethod
    def joining(cls, sources: list["_Path"]) -> "_Path":
        ends = (source.end for source in sources)
        start = Interval(*(join(list(side)) for side in zip(*ends, strict=True)))
        return cls(tuple(sources), start, (), start)

    def lower(self, rows: Array) -> Array:
        bound = 0.0
        for step in reversed(self.steps):
            rows, gained = step.back(rows)
            bound = bound + gained
        if not self.sources:
            return bound + _lowest(rows, self.start)
        edges = np.cumsum([source.end.low.shape[-1] for source in self.sources])[:-1]
        return bound + sum(map(_Path.lower, self.sources, jnp.split(rows, edges, axis=-1)))

    def after_last_activation(self) -> "_Path":
        """Folding the rows into the last layers bounds a difference, rather than its two terms."""
        activations = [index for index, step in enumerate(self.steps) if isinstance(step, _Relaxed)]
        tail = self.steps[activations[-1] + 1 :] if activations else self.steps
        return _Path((), tail[0].inputs if tail else self.end, tail, self.end)

    def all_steps(self) -> Iterator[_Linear | _Relaxed]:
        for source in self.sources:
            yield from source.all_steps()
        yield from self.steps

    def with_slopes(self, slopes: Iterator[tuple[Array, Array]]) -> "_Path":
        """With new slopes for each activation, in the order of `all_steps`."""
        sources = tuple(source.with_slopes(slopes) for source in self.sources)
        steps = (
            replace(s, slopes=next(slopes)) if isinstance(s, _Relaxed) else s for s in self.steps
        )
        return replace(self, sources=sources, steps=tuple(steps))


@dataclass(frozen=True)
class _Forward:
    tightens: bool
    rounding: float

    def over(self, network: Network, low: Features, high: Features) -> _Path:
        path = _Path.at(Interval(low.vector, high.vector))
        if network.encoders:
            images = map(_Path.at, map(Interval, low.images, high.images))
            path = _Path.joining([path, *map(self.through, images, network.encoders)])
        return self.through(path, network.layers)

    def through(self, path: _Path, layers: Layers) -> _Path:
        step: _Linear | _Relaxed
        for layer in layers:
            if isinstance(layer, Activation):
                inputs = self._tightened(path) if self.tightens else path.end
                step = _Relaxed(layer.name, inputs, relaxations.first_slopes(layer.name, inputs))
                end = relaxations.image(layer.name, inputs)
            elif isinstance(layer, Dense | Conv):
                step, end = self._linear(layer, path.end)
            else:
                step, end = _Linear(layer, path.end), Interval(*map(layer, path.end))
            path = replace(path, steps=(*path.steps, step), end=end)
        return path

    def _linear(self, layer: Dense | Conv, inputs: Interval) -> tuple[_Linear, Interval]:
        sizes = replace(layer, weight=jnp.abs(layer.weight), bias=jnp.zeros_like(layer.bias))
        low, high = inputs
        centre, radius, slack = layer(0.5 * (high + low)), sizes(0.5 * (high - low)), None
        if self.rounding:
            terms = longest_sum(layer) + 2
            slack = self.rounding * terms * (sizes(jnp.maximum(-low, high)) + jnp.abs(layer.bias))
            radius = radius + slack
        return _Linear(layer, inputs, slack), Interval(centre - radius, centre + radius)

    def _tightened(self, path: _Path) -> Interval:
        steps, shape = list(path.all_steps()), path.end.low.shape
        units = math.prod(shape[1:])
        work = 2 * units * sum(math.prod(step.inputs.low.shape[1:]) for step in steps)
        if work > MOST_WORK or not any(isinstance(step, _Relaxed) for step in steps):
            return path.end
        rows = both_ways(jnp.eye(units)).reshape(-1, 1, *shape[1:])
        low, negated = (half.T.reshape(shape) for half in jnp.split(path.lower(rows), 2))
        return Interval(jnp.maximum(low, path.end.low), jnp.minimum(-negated, path.end.high))


def longest_sum(layer: Dense | Conv) -> int:
    """The most terms in one output, or in one entry of a row that is carried back to the input."""
    *kernel, inputs, outputs = layer.weight.shape
    windows = (
        math.prod(-(-side // layer.stride) for side in kernel) if isinstance(layer, Conv) else 1
    )
    return max(math.prod(kernel) * inputs, windows * outputs)


def both_ways(rows: Array) -> Array:
    """`rows` and then their negatives, whose lower bounds are upper bounds, negated."""
    return jnp.concatenate([rows, -rows])


def _bound(path: _Path, rows: Array, method: Method) -> Array:
    if method == "ibp":
        return path.after_last_activation().lower(rows)
    if method == "crown-ibp":
        return path.lower(rows)
    bound = _tuned(path, rows) if method == "alpha" else path.lower(rows)
    return jnp.maximum(bound, path.after_last_activation().lower(rows))


def _tuned(path: _Path, rows: Array) -> Array:
    """Each row gets slopes of its own. Every iterate is sound, so the best is kept."""

    def total(slopes: Any) -> tuple[Array, Array]:
        bound = path.with_slopes(iter(slopes)).lower(rows)
        return bound.sum(), bound

    def ascend(slopes: Any, rate: Array) -> tuple[Any, Array]:
        grads, bound = jax.grad(total, has_aux=True)(slopes)
        moved = jax.tree.map(lambda s, g: jnp.clip(s + rate * jnp.sign(g), 0, 1), slopes, grads)
        return moved, bound

    first = [step.slopes for step in path.all_steps() if isinstance(step, _Relaxed)]
    first = jax.tree.map(lambda slope: jnp.broadcast_to(slope, (len(rows), *slope.shape)), first)
    rates = np.geomspace(0.3, 0.01, ALPHA_STEPS, dtype=np.float32)
    return jax.lax.scan(ascend, first, rates)[1].max(axis=0)


def _through_histograms(
    network: Network, low: Features, high: Features, rows: Array, method: Method, rounding: float
) -> Array:
    """For a network whose outputs are the means of histograms."""
    *layers, last = network.layers
    assert isinstance(last, Expectation)
    body, support = replace(network, layers=tuple(layers)), last.support
    path = _Forward(method in TIGHTENING, rounding).over(body, low, high)
    shape = len(path.end.low), path.end.low.shape[-1] // len(support), len(support)
    # Centring on the plain average is cheap, as training needs: its rows serve the whole batch.
    uniform = np.full((1, *shape[1:]), 1 / len(support))
    logits = _centred(path, uniform, "ibp" if method in TIGHTENING else method)
    bound = _lowest(rows, histograms.means(support, logits, rounding))
    if method not in TIGHTENING:
        return bound
    centre = jax.tree.map(lambda *ends: sum(ends) / 2, low, high)
    mass = jax.nn.softmax(body(centre).reshape(shape))
    bound = jnp.maximum(bound, _by_planes(path, support, mass, rows, "crown", rounding))
    if method == "alpha":  # Narrower ranges move the planes, which is not always for the better.
        bound = jnp.maximum(bound, _by_planes(path, support, mass, rows, method, rounding))
    return bound


def _by_planes(
    path: _Path, support: Array, mass: Array, rows: Array, method: Method, rounding: float
) -> Array:
    """Ranges of means lose what the actions share. Planes in the logits carry it to the input."""
    centred = _centred(path, mass, method)
    means = histograms.means(support, centred, rounding)
    sizes = jnp.maximum(-path.end.low, path.end.high).reshape(mass.shape)
    planes, gained = RelaxedMeans(support, mass, centred, means, sizes, rounding).back(rows)
    bound = gained + _bound(path, planes, method)
    # Over a wide box the ranges are tighter, and the exponentials may overflow.
    return jnp.maximum(_lowest(rows, means), jnp.where(jnp.isfinite(bound), bound, -jnp.inf))


def _centred(path: _Path, mass: Array, method: Method) -> Interval:
    """The range of each logit, less its action's average under `mass`."""
    halves = jnp.split(_bound(path, both_ways(histograms.centring(mass)), method), 2)
    low, negated = (half.T.reshape(-1, *mass.shape[1:]) for half in halves)
    return Interval(low, -negated)


def _lowest(rows: Array, box: Interval) -> Array:
    return _total(rows * jnp.where(rows > 0, box.low, box.high))


def _total(terms: Array) -> Array:
    return terms.sum(axis=tuple(range(2, terms.ndim)))
