"""`export`."""

from pathlib import Path

from stalwart.envs.imports import missing_extra
from stalwart.errors import InputError
from stalwart.files import PathLike, make_room_for, replacing
from stalwart.interop.loading import require_network
from stalwart.policy.controller import AnyPolicy
from stalwart.storage.outputs import require_replaceable


def export(policy: AnyPolicy, out: PathLike) -> float:
    """Write a policy as an ONNX model, once it has acted like the policy in ONNX Runtime.

    The model maps a batch of raw observations to deterministic actions of the environment.

    Args:
        policy: The policy, from `stalwart.load` or `run.policy`.
        out: A file that ends in `.onnx`.

    Returns:
        The largest difference that the check found, relative to the size of the outputs.
    """
    policy = require_network(policy, "export")
    file = Path(out).expanduser()
    if file.suffix.lower() != ".onnx":
        raise InputError(f"The model's name should end in .onnx, but it is {file}.")
    require_replaceable(file)
    try:
        from stalwart.interop.onnx.checking import check
        from stalwart.interop.onnx.policy import to_onnx
    except ImportError as error:
        raise missing_extra("Exporting", "onnx") from error
    model = to_onnx(policy)
    difference = check(model, policy)
    make_room_for(file)
    with replacing(file) as scratch:
        scratch.write_bytes(model)
    return difference
