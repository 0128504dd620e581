"""Action masks, from the forms that environments give to one flag for each option.

A mask is either nested as Gymnasium's `space.sample(mask=)` takes it, or is already those flags:
end to end, or as an array for each choice. The two differ in size wherever they differ in meaning.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, Tuple

from stalwart.errors import InputError
from stalwart.policy import spaces
from stalwart.policy.spaces import Route, Space

MASK = "action_mask"


def mask_in(observation: Any) -> Any:
    """The mask that an observation carries, as in RLlib, Tianshou and PettingZoo, or None."""
    return observation.get(MASK) if isinstance(observation, Mapping) else None


def flatten(space: Space, mask: Any, route: Route = ()) -> np.ndarray:
    """Whether each option of each discrete choice is allowed, in the order of `spaces.leaves`."""
    name = spaces.name_of("The action mask", route)
    parts: list[tuple[str | int, Space, Any]]
    if isinstance(space, Dict) and isinstance(mask, Mapping):
        _require_keys(space, mask, name)
        parts = [(key, space[key], mask.get(key)) for key in sorted(space.spaces, key=str)]
    elif isinstance(space, Tuple) and _has_a_part_for_each(space, mask):
        parts = list(zip(range(len(space)), space, mask, strict=True))
    else:
        return _flags(space, mask, name)
    flags = [flatten(child, part, (*route, step)) for step, child, part in parts]
    return np.concatenate([np.ones(0, bool), *flags])


def _flags(space: Space, mask: Any, name: str) -> np.ndarray:
    counts = _counts(space)
    if mask is None:
        return np.ones(counts.sum(), bool)
    arrays = list(_arrays(mask, name))
    entries = np.concatenate([np.ones(0, bool), *arrays])
    if isinstance(space, MultiBinary) and entries.size == counts.size:
        return _switches(entries, name)
    if entries.size != counts.sum():
        raise InputError(
            f"{name} has {entries.size} entries, but {space} has {counts.sum()} options. Give a "
            "flag for each option, or the mask that the space's sample(mask=) takes."
        )
    if not is_in_declared_order(space):
        raise InputError(
            f"{name} is ambiguous: it is flat, and the keys of {space} are not in sorted order. "
            "Give it as a dictionary with those keys, or sort them in the space."
        )
    sizes = [array.size for array in arrays]
    if max(sizes, default=0) > 1 and not set(np.cumsum(sizes)) <= set(np.cumsum(counts)):
        raise InputError(
            f"{name} has arrays of {sizes} entries, but the choices of {space} have "
            f"{counts.tolist()} options."
        )
    return entries != 0


def _switches(entries: np.ndarray, name: str) -> np.ndarray:
    """From Gymnasium's mask for a MultiBinary: 0 holds a switch off, 1 holds it on, 2 frees it."""
    # True might mean "is on", "may be on" or "is free".
    if entries.dtype == bool or entries.max(initial=0) > 2 or (entries % 1).any():
        raise InputError(
            f"{name} is ambiguous. For each switch of a MultiBinary, give the number 0 (off), "
            "1 (on) or 2 (free); or give two flags, for whether it may be off and may be on."
        )
    return np.stack([entries != 1, entries != 0], axis=-1).ravel()


def _arrays(mask: Any, name: str) -> Iterator[np.ndarray]:
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask, key=str)]
    if isinstance(mask, list | tuple) and not all(map(np.isscalar, mask)):
        for part in mask:
            if part is not None:
                yield from _arrays(part, name)
        return
    array = np.asarray(mask)
    if array.dtype == object and array.ndim:  # A vector environment keeps tuples in these.
        yield from _arrays(array.tolist(), name)
    elif array.dtype.kind in "biuf" and (array >= 0).all():
        yield array.ravel()
    else:  # A mask to add to logits has 0 where an action is allowed, and so would be reversed.
        raise InputError(f"{name} must hold 1 where an action is allowed, and 0 elsewhere.")


def _counts(space: Space) -> np.ndarray:
    """The number of options of each discrete choice."""
    discrete = (leaf for _, leaf in spaces.leaves(space) if not isinstance(leaf, Box))
    return np.concatenate([np.zeros(0, int), *(spaces.choices(leaf)[1] for leaf in discrete)])


def _require_keys(space: Dict, mask: Mapping[Any, Any], name: str) -> None:
    """The key of a continuous part may be left out."""
    missing = [key for key in space.spaces if key not in mask and _counts(space[key]).size]
    if missing or mask.keys() - space.spaces.keys():
        raise InputError(
            f"{name} has the keys {list(mask)}, but the action space has {list(space.spaces)}. "
            "Give None for a part in which everything is allowed."
        )


def _has_a_part_for_each(space: Tuple[Any], mask: Any) -> bool:
    if not isinstance(mask, list | tuple) or len(mask) != len(space):
        return False
    return all(part is None or _counts(child).size for child, part in zip(space, mask, strict=True))


def is_in_declared_order(space: Space) -> bool:
    """Whether sorting the keys of `space` leaves its discrete choices in their order."""
    if isinstance(space, Dict):
        keys = [key for key in space.spaces if _counts(space[key]).size]
        return keys == sorted(keys, key=str) and all(map(is_in_declared_order, space.values()))
    return not isinstance(space, Tuple) or all(map(is_in_declared_order, space))
