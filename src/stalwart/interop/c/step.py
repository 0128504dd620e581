"""A whole policy as one function of C: raw readings in, and the environment's action out.

Everything that can be refused comes before the first write to `action` or `memory`.
"""

from dataclasses import replace

import numpy as np
from gymnasium.spaces import Box, Dict

from stalwart.errors import InputError
from stalwart.interop.c.layers import Tensor, apply, lstm_step, output_size, raw_image
from stalwart.interop.c.program import Pointer, Program, call
from stalwart.policy import spaces
from stalwart.policy.actions import ContinuousPart, DiscretePart
from stalwart.policy.file import rehearse
from stalwart.policy.layers import Dense, Layers
from stalwart.policy.masks import MASK
from stalwart.policy.observations import Part, image_shape
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Deterministic, Greedy, Squashed, Stochastic
from stalwart.scenarios.flat import Flat

OBSERVATION, MEMORY, ACTION, OUTPUTS = map(Pointer, ("observation", "memory", "action", "outputs"))
_LARGEST = float(np.finfo(np.float32).max)
_LARGEST_WHOLE = 2**24
_FEWEST_FLOATS = 1000  # In the range of an action.


class Step:
    """A policy, and the `program` that takes one step of it.

    Attributes:
        scale, shift: The outputs in C are the network's, times `scale`, plus `shift`.
        own_mask: Where the observation holds the mask that `Policy.act` would use, if it does.
        needs_mask: Whether it holds one in a form that only Python reads.
    """

    def __init__(self, policy: Policy, name: str) -> None:
        if not isinstance(policy.rule, Greedy | Stochastic | Squashed | Deterministic):
            raise InputError(f"The action rule {type(policy.rule).__name__} cannot be exported.")
        self.policy, self.program, self.layout = policy, Program(name), policy.task.actions
        self.readings, self.actions = Flat(policy.observation_space), Flat(policy.action_space)
        self.options, self.outputs = sum(self.layout.choices), rehearse(policy).size
        pairs = zip(policy.task.observations.parts, self.readings.parts, strict=True)
        self._parts = [(part, span) for part, (_, _, span) in pairs if span.stop > span.start]
        self._boxes = [part for part, _ in self.layout.parts if isinstance(part, ContinuousPart)]
        self.own_mask, self.needs_mask = self._mask_in_observation()
        self.scale: np.ndarray | float = 1.0
        self.shift: np.ndarray | float = 0.0
        self.is_rescaled = False  # Whether the outputs are in the environment's units already.
        layers = self._in_single_precision(policy.network.layers)

        self._check_readings()
        self._check_mask()
        self._run_network(layers)
        self._choose()
        self._remember()
        self._rescale()

    def _mask_in_observation(self) -> tuple[slice | None, bool]:
        space = self.policy.observation_space
        if not (self.policy.task.masked and isinstance(space, Dict) and MASK in space.spaces):
            return None, False
        spans = [span for route, _, span in self.readings.parts if route[0] == MASK]
        if spans and spans[-1].stop - spans[0].start == self.options:
            return slice(spans[0].start, spans[-1].stop), False
        return None, True

    def _in_single_precision(self, layers: Layers) -> Layers:
        """A last layer of float64 keeps small actions apart, far from the middle of their range.

        With the rescaling folded into it, floats do that too.
        """
        last = layers[-1] if layers else None
        is_plain = isinstance(self.policy.rule, Stochastic) and not self.policy.task.history.size
        if not (is_plain and isinstance(last, Dense) and last.weight.dtype == np.float64):
            return layers
        radii = self.layout.half_ranges
        self.scale = np.concatenate([np.ones(self.options), np.where(radii > 0, radii, 1)])
        self.shift = np.concatenate([np.zeros(self.options), *(b.centre for b in self._boxes)])
        self.is_rescaled = True
        weight, bias = last.weight * self.scale, last.bias * self.scale + self.shift
        return (*layers[:-1], replace(last, weight=weight, bias=bias))

    def _check_readings(self) -> None:
        p, specs = self.program, self.policy.task.observations.specs
        p.section("Check the inputs.")
        p.refuse_if(f"!all_finite(observation, {p.macro}_OBSERVATIONS)", "BAD_OBSERVATION")
        if discrete := [part.space for part, _ in self._parts if part.key == "categories"]:
            self._categories = _choices(p, "observed_choices", discrete)
        for part, span in self._parts:
            at, size = OBSERVATION + span.start, span.stop - span.start
            if part.key == "categories":
                test = call("all_options", at, self._categories + part.span.start, size)
                p.refuse_if(f"!{test}", "BAD_OBSERVATION")
            elif specs[part.key][1] == np.uint8:
                p.refuse_if(f"!{call('all_bytes', at, size)}", "BAD_OBSERVATION")
        if self.policy.memory_size:
            p.refuse_if(f"!memory || !all_finite(memory, {p.macro}_MEMORY)", "BAD_MEMORY")
        else:
            p.add("(void)memory;")

    def _check_mask(self) -> None:
        p = self.program
        if not self.options:
            p.add("(void)mask;")
            return
        discrete = [part.space for part, _ in self.layout.parts if isinstance(part, DiscretePart)]
        self._choices = _choices(p, "action_choices", discrete)
        if self.own_mask:
            flags = p.buffer("flags", self.options, "uint8_t")
            read = call("read_flags", OBSERVATION + self.own_mask.start, self.options, flags)
            p.refuse_if(f"!mask && !{read}", "BAD_MASK")
            p.add(f"mask = mask ? mask : {flags};")
        allows = call("allows_an_action", "mask", self._choices, len(self.layout.choices))
        p.refuse_if(f"{'!mask ||' if self.needs_mask else 'mask &&'} !{allows}", "BAD_MASK")

    def _run_network(self, layers: Layers) -> None:
        p, network, history = self.program, self.policy.network, self.policy.task.history
        layout = self.policy.task.observations
        features, width = p.buffer("features", 0), layout.width
        if width:
            self._read_vector(features)
        images = [(part, span) for part, span in self._parts if part.key in layout.images]
        for (part, span), encoder in zip(images, network.encoders, strict=True):
            p.section(f"Encode {part.key}.")
            box = layout.images[part.key]
            image = raw_image(OBSERVATION + span.start, box, layout.image_max[part.key])
            apply(p, f"{part.key}_layer", encoder, image, features + width)
            width += output_size(encoder, image_shape(box))

        p.section("Run the network.")
        width += network.memory_size // 2
        x = Tensor(p.buffer("features", width), (width,))
        if network.cell is not None:
            x = lstm_step(p, network.cell, x, MEMORY + history.size)
        self._state = x.at
        apply(p, "layer", layers, x, OUTPUTS)
        p.refuse_if("!ok || !all_finite(outputs, OUTPUTS)", "OVERFLOW")

    def _read_vector(self, features: Pointer) -> None:
        p, layout = self.program, self.policy.task.observations
        p.section("Gather the features: quantities, then one-hot choices, then any history.")
        for part, span in self._parts:
            self._read_part(part, OBSERVATION + span.start, span.stop - span.start, features)
        if layout.values and self.policy.normalizer is not None:
            mean, std, limit = (np.broadcast_to(x, layout.values) for x in self.policy.normalizer)
            arrays = {"mean": mean, "deviation": std, "limit": np.minimum(limit, _LARGEST)}
            tables = (p.table(f"observed_{key}", array) for key, array in arrays.items())
            p.call("normalize", features, layout.values, *tables)
        if layout.history:
            p.call("copy", MEMORY, layout.history, features + (layout.width - layout.history))

    def _read_part(self, part: Part, at: Pointer, size: int, features: Pointer) -> None:
        if part.key == "values":
            self.program.call("copy", at, size, features + part.span.start)
        elif part.key == "categories":
            hot = features + self.policy.task.observations.values
            self.program.call("one_hot", at, self._categories + part.span.start, size, hot)

    def _leaves(self, kind: type) -> list[tuple[Pointer, int, int]]:
        """For each such leaf: its place in `action`, its first entry among its kind, its size."""
        before = len(self.layout.choices) if kind is ContinuousPart else 0
        return [
            (ACTION + place.start, span.start - before, part.size)
            for (part, span), (_, _, place) in zip(
                self.layout.parts, self.actions.parts, strict=True
            )
            if isinstance(part, kind) and part.size
        ]

    def _choose(self) -> None:
        p, n = self.program, self.layout.continuous
        p.section("Act. Nothing can fail from here on.")
        for at, first, size in self._leaves(DiscretePart):
            p.call("choose", OUTPUTS, "mask", self._choices + first, size, at)
        if n:
            self._entries = p.buffer("entries", n)
            p.call("copy", OUTPUTS + self.options, n, self._entries)
            if not isinstance(self.policy.rule, Stochastic):
                p.call("apply_tanh", self._entries, n)

    def _remember(self) -> None:
        p, history, n = self.program, self.policy.task.history, self.layout.continuous
        if size := self.policy.network.memory_size:
            p.call("copy", self._state, size, MEMORY + history.size)
        if not history.size:
            return
        p.call("age", MEMORY, history.size, self.options + n)
        for at, first, size in self._leaves(DiscretePart):
            p.call("one_hot", at, self._choices + first, size, MEMORY)
        if n:
            p.call("copy", self._entries, n, MEMORY + self.options)
            if self.layout.bounded:
                p.call("clip_to_one", MEMORY + self.options, n)

    def _rescale(self) -> None:
        p, n = self.program, self.layout.continuous
        if not n:
            return
        for box in self._boxes:
            _require_resolved(box)
        centre, radius = np.concatenate([b.centre for b in self._boxes]), self.layout.half_ranges
        if self.is_rescaled:
            centre, radius = np.zeros(n), np.ones(n)
        low, high = _inner_bounds(
            *(x[self.actions.is_box] for x in (self.actions.low, self.actions.high))
        )
        arrays = {"centre": centre, "radius": radius, "low": low, "high": high}
        p.call("rescale", self._entries, n, *(p.table(f"action_{k}", x) for k, x in arrays.items()))
        boxes = (box for box in self._boxes if box.size)
        for (at, first, size), box in zip(self._leaves(ContinuousPart), boxes, strict=True):
            if box.is_whole:
                p.call("round_to_whole", self._entries + first, size)
            p.call("copy", self._entries + first, size, at)


def _choices(p: Program, name: str, leaves: list[spaces.Leaf]) -> Pointer:
    for leaf in leaves:
        assert not isinstance(leaf, Box)
        starts, counts = (each.astype(float) for each in spaces.choices(leaf))
        if np.maximum(-starts, starts + counts - 1).max(initial=0) > _LARGEST_WHOLE:
            raise InputError(
                f"C takes and gives floats, which skip whole numbers past {_LARGEST_WHOLE:,}, and "
                f"{leaf!s:.200} has such values. Count its options from nearer to 0."
            )
    return p.choices(name, *np.hstack([spaces.choices(leaf) for leaf in leaves]))


def _require_resolved(box: ContinuousPart) -> None:
    """Refuse a range that is so narrow, for its distance from 0, that floats are coarse in it."""
    apart = np.spacing(np.float32(abs(box.centre) + box.radius))
    is_coarse = (box.radius > 0) & (apart > 2 * box.radius / _FEWEST_FLOATS)
    if box.is_whole:
        is_coarse &= apart > 1
    if is_coarse.any() and not np.can_cast(box.low.dtype, np.float32):
        raise InputError(
            f"C gives floats, which are {apart[is_coarse].max():.3g} apart in the range of the "
            f"action {box.space!s:.200}. Measure it from nearer to its range, or export to ONNX."
        )


def _inner_bounds(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finite floats within the bounds, or the nearest ones where there is no float between."""
    near_low, near_high = (np.clip(x, -_LARGEST, _LARGEST).astype(np.float32) for x in (low, high))
    inner_low = np.where(near_low < low, np.nextafter(near_low, np.float32(_LARGEST)), near_low)
    inner_high = np.where(
        near_high > high, np.nextafter(near_high, -np.float32(_LARGEST)), near_high
    )
    has_room = inner_low <= inner_high
    return np.where(has_room, inner_low, near_low), np.where(has_room, inner_high, near_high)
