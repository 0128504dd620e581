"""The header, which tells its reader all that calling the policy takes."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from stalwart.formatting import count
from stalwart.interop.c.costs import Costs
from stalwart.interop.c.naming import Names
from stalwart.interop.c.step import Step
from stalwart.interop.c.text import WIDTH, comment, paragraph, template, word
from stalwart.policy.observations import is_image
from stalwart.policy.secrets import as_settings, shareable
from stalwart.policy.spaces import NO_BOUND, Leaf, Route
from stalwart.scenarios.flat import Flat


class Entry(NamedTuple):
    place: int
    name: str
    values: str


def header(step: Step, names: Names, costs: Costs, hashed: tuple[str, str], export: str) -> str:
    p, actions = step.program, list(_actions(step.actions, names.actions))
    return template(
        "header.h.in",
        name=p.name,
        NAME=p.macro,
        about=_paragraphs(*_about(step), costs.describe()),
        sha256=hashed[0],
        hashed=comment(hashed[1]),
        export=export,
        observations=step.readings.size,
        actions=step.actions.size,
        options=step.options,
        memory=step.policy.memory_size,
        inputs=_enum(f"{p.macro}_OBS", list(_readings(step.readings, names.features))),
        outputs=_enum(f"{p.macro}_ACTION", actions),
        arguments=_paragraphs(_mask(step), *_options(step, actions), _memory(step), _threads(step)),
    )


def _paragraphs(*texts: str) -> str:
    return "\n *\n".join("\n".join(map(paragraph, text.split("\n"))) for text in texts)


def _about(step: Step) -> Iterator[str]:
    policy, recipe = step.policy, shareable(as_settings(step.policy.recipe))
    place = comment(recipe["environment"] or "an unnamed environment")
    trained = f", after {count(policy.steps, 'step')}" * (policy.steps > 0)
    made = f" The environment's arguments were {_shown(recipe['env'])}." * bool(recipe["env"])
    yield f"A policy of {comment(policy.agent.upper())} for {place}{trained}.{made}"
    wrappers = [
        f"- {comment(shareable(name))} {_shown(args) if args else ''}"
        for wrapper in recipe["wrappers"]
        for name, args in wrapper.items()
    ]
    if policy.recipe.atari and policy.recipe.atari.get("preprocess", True):
        settings = {key: value for key, value in policy.recipe.atari.items() if value is not None}
        wrappers.insert(0, f"- Atari preprocessing {_shown(settings)}")
    if wrappers:
        lead = "The caller must do what these wrappers did in training, innermost first:"
        yield "\n".join([lead, *wrappers])


def _shown(settings: object) -> str:
    return comment(json.dumps(settings, default=lambda value: type(value).__name__))


def _readings(flat: Flat, features: list[str]) -> Iterator[Entry]:
    names = iter(features)
    for route, leaf, span in flat.parts:
        if isinstance(leaf, Box) and is_image(leaf):
            shape = " x ".join(map(str, leaf.shape))
            layout = f"the first of {shape} values in row-major order, {_range(flat, leaf, span)}"
            yield Entry(span.start, _dotted(route) or "image", layout)
        else:
            for index in range(span.start, span.stop):
                yield _entry(flat, route, leaf, index, next(names))


def _actions(flat: Flat, names: list[str]) -> Iterator[Entry]:
    for route, leaf, span in flat.parts:
        for index in range(span.start, span.stop):
            is_alone = route and span.stop - span.start == 1
            by_key = _dotted(("action", *route)) + ("" if is_alone else f"[{index - span.start}]")
            name = by_key if names[index] == f"action[{index}]" else names[index]
            yield _entry(flat, route, leaf, index, name)


def _entry(flat: Flat, route: Route, leaf: Leaf, index: int, name: str) -> Entry:
    """With its key, unless its name is made of that, so that names in the wrong order show."""
    key, values = _dotted(route), _range(flat, leaf, slice(index, index + 1))
    is_plain = not key or re.fullmatch(rf"(obs\.|action\.)?{re.escape(key)}(\[\d+])?", name)
    return Entry(index, name, values if is_plain else f"under the key {comment(key)}, {values}")


def _dotted(route: Route) -> str:
    return ".".join(map(str, route))


def _range(flat: Flat, leaf: Leaf, span: slice) -> str:
    low, high, is_real = (
        flat.low[span].min(),
        flat.high[span].max(),
        np.dtype(leaf.dtype).kind == "f",
    )
    least, most = (f"{x:.7g}" if is_real else f"{x:.0f}" for x in (low, high))
    if low <= -NO_BOUND:
        return "unbounded" if high >= NO_BOUND else f"at most {most}"
    return (
        f"at least {least}" if high >= NO_BOUND else f"{'whole, ' * (not is_real)}{least} to {most}"
    )


def _enum(prefix: str, entries: list[Entry]) -> str:
    lines = [
        f"{prefix}_{name} = {entry.place}{',' * (entry is not entries[-1])}"
        for name, entry in zip(_identifiers(entries), entries, strict=True)
    ]
    width = min(max(map(len, lines)), WIDTH // 2)
    return "\n".join(
        f"    {line:{width}} /* {comment(entry.name)}: {entry.values} */"
        for line, entry in zip(lines, entries, strict=True)
    )


def _identifiers(entries: list[Entry]) -> Iterator[str]:
    """Names that C would spell alike, such as `t` and `T`, all get their places.

    If one kept the plain spelling, code that meant the other would compile.
    """
    words = [word(re.sub(r"^(obs|action)[.\[]", "", entry.name)).upper() for entry in entries]
    uses = Counter(words)
    for name, entry in zip(words, entries, strict=True):
        placed = f"{name}_AT_{entry.place}".lstrip("_")
        while placed in uses:
            placed += f"_AT_{entry.place}"
        yield name if name and uses[name] == 1 else placed


def _mask(step: Step) -> str:
    if not step.options:
        return "`mask` is ignored, since no action is discrete. Give NULL."
    default = "NULL allows everything."
    if step.own_mask:
        span = step.own_mask
        default = f"NULL stands for the flags in observation[{span.start}] to [{span.stop - 1}]."
    elif step.needs_mask:
        default = "NULL is refused, since the observation holds the mask in another form."
    trained = " The policy was trained with masks." * step.policy.task.masked
    return f"`mask` has a flag for each option, and 0 forbids it.{trained} {default}"


def _options(step: Step, actions: list[Entry]) -> Iterator[str]:
    lines, first = [], 0
    for index, size in zip(np.flatnonzero(~step.actions.is_box), step.layout.choices, strict=True):
        least, name = step.actions.low[index], comment(actions[index].name)
        values = f"{least:.0f} to {least + size - 1:.0f}"
        lines.append(f"- mask[{first}] to [{first + size - 1}]: {name} = {values}")
        first += size
    if lines:
        yield "\n".join(lines)


def _memory(step: Step) -> str:
    history, cell = step.policy.task.history, step.policy.network.cell
    if not step.policy.memory_size:
        return "`memory` is ignored, since the policy has none. Give NULL."
    parts = [f"the last {count(history.steps, 'action')}, newest first"] * bool(history.steps)
    parts += ["the hidden state and the cell state of an LSTM"] * (cell is not None)
    return (
        f"`memory` is {step.program.macro}_MEMORY floats. Set them to 0 as an episode starts, and "
        f"keep them from call to call. They hold {', and then '.join(parts)}."
    )


def _threads(step: Step) -> str:
    return (
        "It keeps no state of its own, so it is reentrant. Compiling the source with "
        f"{step.program.macro}_STATIC_BUFFERS gives that up, and moves its buffers off the stack."
    )
