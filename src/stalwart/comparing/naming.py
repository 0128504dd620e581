"""Labels from paths. Groups of runs that get the same label in several tasks are one method."""

import os
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from stalwart.comparing.entries import SEED, Entry
from stalwart.comparing.tasks import described, differing

Group = Sequence[Entry]

_GENERIC = {"runs", "logs", "results", "models", "model", "policy", "outputs", "checkpoints"}
_VAGUE = re.compile(rf"{SEED.pattern}|\d+|best|start|best_model|final|defaults", re.IGNORECASE)
_VARYING = re.compile(r"[-_. ]*((?<![a-z0-9])(seed[-_=]?|run[-_]?|s))?\0", re.IGNORECASE)
_MOST_KEYS = 3


def labels_of(groups: Sequence[Group], tasks: Sequence[str]) -> list[str]:
    """One for each group. `tasks` names the task of each."""
    free = [index for index, group in enumerate(groups) if group[0].named.label is None]
    ids = {group[0].task.id for group in groups}
    found = _from_paths([groups[i] for i in free], len(ids) > 1)
    agents, own = [groups[i][0].agent for i in free], [tasks[i] for i in free]
    has_several = len(ids) > 1 and len(set(agents)) > 1
    if has_several and _fill_a_table(agents, own) and not _fill_a_table(found, own):
        found = agents  # As for `ppo-cp` and `ppo-ll`, whose tasks are in no name.
    labels = [group[0].named.label or "" for group in groups]
    for index, label, task in zip(free, found, own, strict=True):
        rivals = [groups[i] for i, *at in zip(free, found, own, strict=True) if at == [label, task]]
        keys = differing(group[0].settings for group in rivals)[:_MOST_KEYS]
        labels[index] = f"{label} {described(groups[index][0].settings, keys)}".strip()
    places = list(zip(labels, tasks, strict=True))
    for index in free:
        if places.count(places[index]) > 1:
            labels[index] += f" ({places[: index + 1].count(places[index])})"
    return labels


def _fill_a_table(labels: Sequence[str], tasks: Sequence[str]) -> bool:
    """Whether each label has each task once."""
    cells = set(zip(labels, tasks, strict=True))
    return len(labels) == len(cells) == len(set(labels)) * len(set(tasks))


def _from_paths(groups: Sequence[Group], has_many_tasks: bool) -> list[str]:
    paths = [_shared_parts(group) if group[0].named.path else [] for group in groups]
    shared = len(os.path.commonprefix([parts for parts in paths if parts]))  # noqa: RUF071
    here, stems = _parts(Path.cwd().as_posix()), []
    for group, parts in zip(groups, paths, strict=True):
        is_vague = bool(parts and _VAGUE.fullmatch(parts[-1]))
        known = max(shared, len(here) * (parts[: len(here)] == here))
        own = parts[min(known, len(parts) - 1 - is_vague) :]
        bare = [_without_task(part, group[0]) for part in own]
        if has_many_tasks:
            kept = [SEED.sub("", part).strip("-_. ") for part in bare]
        else:
            kept = [part for part, rest in zip(own, bare, strict=True) if rest]
            kept = kept or [part for part in own[-1:] if part != group[0].task.id]
        stems.append(tuple(filter(None, kept)))
    plain = [tuple(part for part in stem if part.lower() not in _GENERIC) for stem in stems]
    ids = [group[0].task.id for group in groups]
    # Only its folder tells `runs/ppo` from `logs/ppo`.
    if len(set(zip(plain, ids, strict=True))) == len(set(zip(stems, ids, strict=True))):
        stems = plain
    depth = next(n for n in count(2) if len({each[-n:] for each in stems}) == len(set(stems)))
    names = ("/".join(each[-depth:]) for each in stems)
    return [name or group[0].agent for name, group in zip(names, groups, strict=True)]


def _shared_parts(group: Group) -> list[str]:
    """The folders of its path, without the numbers in which its runs differ."""
    pieces = zip(*(re.split(r"(\d+)", entry.place) for entry in group), strict=True)
    text = "".join(each[0] if len(set(each)) == 1 else "\0" for each in pieces)
    return _parts(re.sub(r"\.(zip|safetensors|onnx)$", "", _VARYING.sub("", text)))


def _parts(path: str) -> list[str]:
    return [part.strip("-_ ") for part in path.split("/") if part.strip("-_ ")]


def _without_task(part: str, entry: Entry) -> str:
    """`ppo-cheetah` and `ppo_HalfCheetah-v5_1` both leave `ppo`."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]+", entry.task.id)
    endings = ["".join(words[start:]).lower() for start in range(len(words))]

    def names_task(token: str) -> bool:
        is_telling = len(token) > 2 or re.fullmatch(r"v\d", token)
        return bool(is_telling) and any(each.startswith(token) for each in endings)

    kept, follows_task = "", False
    for separator, token in re.findall(r"([-_ ]*)([^-_ ]+)", part):
        is_count = follows_task and token.isdigit() and part.endswith(separator + token)
        follows_task = token.lower() != entry.agent and names_task(token.lower())
        kept += "" if follows_task or is_count else separator + token
    return kept.strip("-_ ")
