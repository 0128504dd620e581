"""The probes of a policy as the flat arrays of C, and the self-test that is made of them."""

import zlib
from typing import NamedTuple

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.c import text
from stalwart.interop.c.step import Step
from stalwart.interop.probing import TOLERANCE, Probe, probes
from stalwart.policy.actions import ContinuousPart

_FEWEST_RECORDS, _MOST_RECORDS = 2, 8
_FLOATS_RECORDED = 1024  # A self-test should fit beside its policy.


class Records(NamedTuple):
    """Steps of the policy, with a row for each."""

    observation: np.ndarray
    mask: np.ndarray
    memory: np.ndarray
    outputs: np.ndarray
    action: np.ndarray
    next_memory: np.ndarray


def record(step: Step) -> list[tuple[Probe, Records]]:
    recorded = []
    with np.errstate(all="ignore"):
        for probe in probes(step.policy, with_masks=step.options > 0):
            if not np.isfinite(probe.outputs).all():
                raise InputError("The policy's outputs overflow, even for ordinary observations.")
            rows = len(probe.outputs)
            chosen, memory = probe.follow(step.policy, probe.outputs)
            records = Records(
                np.hstack([leaf.reshape(rows, -1).astype(np.float32) for leaf in probe.leaves]),
                np.ones((rows, 0), bool) if probe.mask is None else probe.mask,
                probe.memory,
                probe.outputs * step.scale + step.shift,
                flat_action(step, chosen),
                memory,
            )
            recorded.append((probe, records))
    return recorded


def flat_action(step: Step, chosen: np.ndarray) -> np.ndarray:
    """From an agent's actions to those of C, in float64."""
    parts = step.layout.parts
    return np.hstack([part.decode(chosen[:, span].astype(float)) for part, span in parts])


def half_ranges(step: Step) -> np.ndarray:
    """For each entry of the action, what a change of 1 in an output of C moves it by at most."""
    ranges = np.zeros(step.actions.size)
    ranges[step.actions.is_box] = 1 if step.is_rescaled else step.layout.half_ranges
    return ranges


def is_rounded(step: Step) -> np.ndarray:
    """Which entries of the action are quantities that are rounded to whole numbers."""
    parts = (part for part, _ in step.layout.parts)
    return np.hstack([np.full(p.size, isinstance(p, ContinuousPart) and p.is_whole) for p in parts])


def self_test(step: Step, recorded: list[Records]) -> str:
    p, every = step.program, Records(*map(np.concatenate, zip(*recorded, strict=True)))
    tolerance = TOLERANCE * max(abs(every.outputs).max(), 1)
    for_memory = max(tolerance, TOLERANCE * abs(every.next_memory).max(initial=0))
    rounding = np.finfo(np.float32).eps * abs(every.action).max(axis=0) * step.actions.is_box
    for_action = tolerance * half_ranges(step) + rounding + is_rounded(step)

    width = sum(array.shape[1] for array in every)
    count = min(max(_FLOATS_RECORDED // width, _FEWEST_RECORDS), _MOST_RECORDS)
    # The latest steps have the fullest memory. Another compiler could break a near tie another way.
    lead = np.minimum(_lead(step, every), 4 * tolerance)
    rows = np.argsort(lead, kind="stable")[-count:]
    kept = {
        f"recorded_{name}": array[rows] if array.size else np.zeros((count, 1), array.dtype)
        for name, array in every._asdict().items()
    }
    crc = 0
    for table in p.tables.values():
        crc = zlib.crc32(table.astype("<f4").tobytes(), crc)
    return text.template(
        "self_test.c.in",
        name=p.name,
        NAME=p.macro,
        records=count,
        options=max(step.options, 1),
        memory=max(step.policy.memory_size, 1),
        recorded="\n\n".join(map(_array, [*kept.items(), ("action_tolerance", for_action)])),
        checksums="\n".join(
            f"    crc = add_to_crc32(crc, {name}, {table.size});"
            for name, table in p.tables.items()
        ),
        crc=f"0x{crc ^ 0xFFFFFFFF:08X}u",
        output_tolerance=text.literal(tolerance),
        memory_tolerance=text.literal(for_memory),
    ).rstrip()


def _lead(step: Step, records: Records) -> np.ndarray:
    """For each row, the least by which a choice's best allowed score is ahead of its second."""
    scores = np.where(records.mask, records.outputs[:, : step.options], -np.inf)
    lead = np.full(len(scores), np.inf)
    for choice in np.split(scores, np.cumsum(step.layout.choices, dtype=int)[:-1], axis=1):
        if choice.shape[1] > 1:
            ranked = np.sort(choice)
            lead = np.minimum(lead, ranked[:, -1] - ranked[:, -2])
    return lead


def _array(named: tuple[str, np.ndarray]) -> str:
    name, values = named
    size = " * ".join(map(str, values.shape))
    if values.dtype != bool:
        return f"static const float {name}[{size}] = {text.initializer(values)};"
    lines = (row[at : at + 32] for row in values.astype(int) for at in range(0, len(row), 32))
    body = "".join(f"    {', '.join(map(str, line))},\n" for line in lines)
    return f"static const uint8_t {name}[{size}] = {{\n{body}}};"
