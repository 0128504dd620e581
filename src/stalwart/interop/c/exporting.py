"""From a policy to a source file and its header, checked against it."""

import zlib
from pathlib import Path
from typing import NamedTuple

from stalwart.errors import InputError
from stalwart.interop.c.checking import check
from stalwart.interop.c.costs import Costs
from stalwart.interop.c.header import header
from stalwart.interop.c.naming import Names, prefix_for
from stalwart.interop.c.records import record, self_test
from stalwart.interop.c.step import Step
from stalwart.interop.c.text import template
from stalwart.policy.file import encode_policy
from stalwart.policy.policy import Policy

MOST_WEIGHTS = 12_000_000  # GCC needs about 300 bytes of memory for each.


class Code(NamedTuple):
    files: dict[Path, str]
    difference: float | None
    costs: Costs


def to_c(policy: Policy, file: Path, names: Names, hashed: tuple[str, str]) -> Code:
    _require_small(policy)
    step, header_file = Step(policy, prefix_for(file)), file.with_suffix(".h")
    p, costs, recorded = step.program, Costs.of(step), record(step)
    export = f"0x{zlib.crc32(header(step, names, costs, hashed, '').encode()):08X}u"
    source = template(
        "source.c.in",
        name=p.name,
        NAME=p.macro,
        header=header_file.name,
        export=export,
        outputs=step.outputs,
        kernels=p.kernels(),
        constants=p.constants(),
        body=p.body(),
        self_test=self_test(step, [records for _, records in recorded]),
    )
    files = {file: source, header_file: header(step, names, costs, hashed, export)}
    by_name = {path.name: content for path, content in files.items()}
    return Code(files, check(step, by_name, file.name, recorded), costs)


def _require_small(policy: Policy) -> None:
    arrays = encode_policy(policy)[1]
    weights = sum(array.size for name, array in arrays.items() if name.startswith("network."))
    if weights > MOST_WEIGHTS:
        raise InputError(
            f"The policy has {weights:,} weights, and C is written for up to {MOST_WEIGHTS:,}. "
            "Train a smaller network, or export it to ONNX."
        )
