"""Trees of arrays as a few buffers for the device, or as named arrays for a checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from stalwart.errors import InputError
from stalwart.policy.arrays import Array, Layout
from stalwart.replay.packing import Packing


def to_numpy(tree: Any) -> Any:
    """`tree` with NumPy arrays for leaves, in the 32-bit types that JAX gives them."""

    def convert(leaf: Any) -> np.ndarray:
        array = np.asarray(leaf)
        narrower = {"float64": np.float32, "int64": np.int32}.get(array.dtype.name)
        return array.astype(narrower) if narrower else array

    return jax.tree.map(convert, tree)


class TreePacking(Layout):
    """A `Packing` for trees that are shaped like `example`."""

    def __init__(self, example: Any) -> None:
        leaves, self._structure = jax.tree.flatten(example)
        self._packing = Packing(leaves)
        self._identity = self._structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)

    def pack(self, tree: Any) -> list[Array]:
        return self._packing.pack(jax.tree.leaves(tree))

    def unpack(self, buffers: Sequence[Array]) -> Any:
        return jax.tree.unflatten(self._structure, self._packing.unpack(buffers))


def named(prefix: str, tree: Any) -> dict[str, np.ndarray]:
    """Each leaf of `tree`, under its dotted path."""
    return {
        ".".join([prefix, jax.tree_util.keystr(path, simple=True, separator=".")]): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def fill(targets: Mapping[str, np.ndarray], stored: Mapping[str, np.ndarray]) -> None:
    """Copy each of the `stored` arrays into the target of the same name."""
    for name, target in targets.items():
        if name not in stored or stored[name].shape != target.shape:
            found = f"has shape {stored[name].shape}" if name in stored else "is missing"
            raise InputError(
                f"The checkpoint does not fit the run's settings and environment: {name} {found}, "
                f"but should have shape {target.shape}."
            )
        target[...] = stored[name]
