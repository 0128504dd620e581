"""`import` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import stalwart
from stalwart.cli.options import NetworkPath, OtherEnv, Trust
from stalwart.cli.output import Report, reported
from stalwart.cli.scenarios import Names

if TYPE_CHECKING:
    from stalwart.interop.exporting import Export


@reported
def import_model(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An SB3 zip, or an ONNX file.")],
    out: Annotated[Path, typer.Option(metavar="POLICY", help="Such as policy.safetensors.")],
    env: Annotated[
        str | None,
        typer.Option("--env", metavar="ENV", help="Its environment. An RL Zoo folder names it."),
    ] = None,
    normalizer: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Its VecNormalize file if not beside it, or none."),
    ] = None,
    trust: Trust = False,
) -> Report:
    """Turn a Stable-Baselines3 or ONNX model into a policy file."""
    from stalwart.interop.loading import load_trained, policy_destination

    policy_destination(out)
    policy = load_trained(file, env=env, normalizer=normalizer, trust=trust)
    stalwart.save(policy, out)
    is_normalized, place = policy.normalizer is not None, policy.recipe.id
    fields = {"out": str(out), "agent": policy.agent, "env": place, "steps": policy.steps}
    trained = f", after {policy.steps:,} steps" * (policy.steps > 0)
    text = (
        f"Imported {policy.agent.upper()} for {place or 'an unnamed environment'}"
        f"{trained}{', with its normaliser' * is_normalized}.\nSaved in {out}"
    )
    return Report({**fields, "normalized": is_normalized}, text)


@reported
def export(
    policy: NetworkPath,
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A file that ends in .c or .onnx.")],
    env: OtherEnv = None,
    names: Names = None,
    trust: Trust = False,
) -> Report:
    """Write a policy as C99 or as an ONNX model.

    Either takes raw observations, and gives the environment's own actions.
    """
    from stalwart.interop.exporting import largest_difference, write_exports
    from stalwart.interop.loading import seeds_in

    exports = write_exports(policy, out, env, names, trust)
    reports = list(map(_exported, exports))
    if not (runs := seeds_in(policy)):
        return Report(reports[0].fields | {"out": str(out)}, reports[0].text)
    each = [{"run": str(run), **report.fields} for run, report in zip(runs, reports, strict=True)]
    fields = {"out": str(out), "difference": largest_difference(exports), "runs": each}
    return Report(fields, "\n\n".join(report.text for report in reports))


def _exported(export: "Export") -> Report:
    files, difference, costs = list(map(str, export.files)), export.difference, export.costs
    fields = {"out": files[0], "difference": difference}
    saved = f"Saved in {' and '.join(files)}"
    if costs is None:
        return Report(
            fields, f"In ONNX Runtime, it matches the policy to {difference:.1g}.\n{saved}"
        )
    verdict = "It was not checked against the policy, for want of a C compiler."
    if difference is not None:
        verdict = f"Compiled here, it matches the policy to {difference:.1g}."
    about = {"header": files[1], "sha256": export.sha256, "ram": costs.ram, **costs._asdict()}
    return Report(fields | about, f"{verdict}\n{costs.describe()}\n{saved}")
