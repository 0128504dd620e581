"""Compiling programs that run for seconds, where XLA's usual effort costs more than it saves."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax

# Together they compile in about a third of the time.
_QUICKLY: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version__.startswith("0.10."):  # XLA refuses an option that it does not know.
    _QUICKLY |= {
        "xla_cpu_parallel_codegen_split_count": 1,
        "xla_cpu_use_fusion_emitters": False,
        # The older emitters vectorise few loops, so large ones go to the library's kernels.
        "xla_cpu_experimental_ynn_fusion_type": (
            "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT,LIBRARY_FUSION_TYPE_ELTWISE"
        ),
    }
# By default a GPU may add in any order, and then an attack would not follow from its seed.
_REPEATABLY = {"xla_gpu_deterministic_ops": True}


def bind(function: Callable[..., Any], static: Any, fixed: Any, quickly: bool) -> Any:
    """`function(static, fixed, *args)` as a function of the `args`, compiled `quickly` or well.

    `fixed` is a tree of arrays. It is traced, so other values share the program, but it is taken
    apart only once: that takes about as long as a small attack does.
    """
    leaves, structure = jax.tree.flatten(jax.device_put(fixed))
    return functools.partial(_program(function, static, structure, quickly), leaves)


@functools.lru_cache(maxsize=64)
def _program(function: Callable[..., Any], static: Any, structure: Any, quickly: bool) -> Any:
    def program(leaves: list[Any], *args: Any) -> Any:
        return function(static, structure.unflatten(leaves), *args)

    flags = os.environ.get("XLA_FLAGS", "")  # They have the last word.
    wanted = _REPEATABLY | (_QUICKLY if quickly else {})
    options = {name: value for name, value in wanted.items() if name not in flags}
    program.__name__ = function.__name__
    return jax.jit(program, compiler_options=options or None)
