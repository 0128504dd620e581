"""`export`."""

import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from stalwart.envs.imports import missing_extra
from stalwart.errors import InputError
from stalwart.files import PathLike, make_room_for, write_together
from stalwart.interop.hashes import trained_hash
from stalwart.interop.loading import as_policy, require_network, seeds_in
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.layers import Custom
from stalwart.policy.policy import Policy
from stalwart.storage.outputs import require_replaceable

if TYPE_CHECKING:
    from stalwart.interop.c.costs import Costs

Env = str | Callable[..., Any] | None
FeatureNames = str | Sequence[str] | None


class Export(NamedTuple):
    files: dict[Path, bytes]  # The one that was asked for comes first.
    difference: float | None
    sha256: str | None = None
    costs: "Costs | None" = None


def export(
    policy: AnyPolicy | PathLike,
    out: PathLike,
    *,
    env: Env = None,
    names: FeatureNames = None,
    trust: bool = False,
) -> float | None:
    """Write a policy as an ONNX model or as C99, once that has acted like the policy.

    Either maps raw observations to deterministic actions of the environment.

    Args:
        policy: A policy, or its path. A folder of seeds gives an export for each run, with the
            run's name added to `out`.
        out: A file that ends in `.onnx`, or in `.c`. C comes with a header, which also states its
            flash, RAM and multiplications.
        env: The environment, for a file that does not know its own, or for its features' names.
        names: Those of the features, for the header. By default, the environment's.
        trust: Let a file or a folder from elsewhere name code to import.

    Returns:
        The largest difference that the check found, relative to the size of the outputs. It is
        None, with a warning, if there was no compiler to check C with.
    """
    return largest_difference(write_exports(policy, out, env, names, trust))


def write_exports(
    subject: AnyPolicy | PathLike, out: PathLike, env: Env, names: FeatureNames, trust: bool
) -> list[Export]:
    """`export`, with all that is known of each run's. None is written unless all pass."""
    file = Path(out).expanduser()
    is_c = file.suffix.lower() == ".c"
    if not is_c and file.suffix.lower() != ".onnx":
        raise InputError(f"The name to export to should end in .onnx or .c, but it is {file}.")
    if names is not None and not is_c:
        raise InputError("An ONNX model does not name its features. Leave names out, or export C.")
    jobs: list[tuple[Any, Path]] = [
        (run, file.with_stem(f"{file.stem}_{run.name.replace('-', '_')}"))
        for run in seeds_in(subject)
    ]
    exports = []
    for source, path in jobs or [(subject, file)]:
        policy = _exportable(source, env, trust)
        require_replaceable(path)
        exports.append(_c(source, policy, path, env, names) if is_c else _onnx(policy, path))
    make_room_for(file)
    write_together({path: data for each in exports for path, data in each.files.items()})
    if largest_difference(exports) is None:
        warnings.warn(
            "The C was not checked against the policy, since none of $CC, cc, gcc and clang makes "
            "programs that run here. Run its self-test on the target.",
            stacklevel=3,
        )
    return exports


def largest_difference(exports: Sequence[Export]) -> float | None:
    known = [each.difference for each in exports if each.difference is not None]
    return max(known) if len(known) == len(exports) else None


def _exportable(subject: object, env: Env, trust: bool) -> Policy:
    is_path = isinstance(subject, str | os.PathLike)
    policy = as_policy(subject if is_path else require_network(subject, "export"), env, trust)
    stacks = (policy.network.layers, *policy.network.encoders)
    if any(isinstance(layer, Custom) for stack in stacks for layer in stack):
        raise InputError("A network of your own cannot be exported: its layers are not known.")
    return policy


def _onnx(policy: Policy, file: Path) -> Export:
    try:
        from stalwart.interop.onnx.checking import check
        from stalwart.interop.onnx.policy import to_onnx
    except ImportError as error:
        raise missing_extra("Exporting to ONNX", "onnx") from error
    model = to_onnx(policy)
    return Export({file: model}, check(model, policy))


def _c(subject: object, policy: Policy, file: Path, env: Env, names: FeatureNames) -> Export:
    from stalwart.interop.c.exporting import to_c
    from stalwart.interop.c.naming import names_for

    require_replaceable(file.with_suffix(".h"))
    hashed = trained_hash(subject, policy)
    code = to_c(policy, file, names_for(policy, env, names), hashed)
    files = {path: text.encode() for path, text in code.files.items()}
    return Export(files, code.difference, hashed[0], code.costs)
