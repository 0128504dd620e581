"""`import` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

import stalwart
from stalwart.cli.options import OtherEnv, PolicyPath, Trust
from stalwart.cli.output import Report, reported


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
    """Turn a Stable-Baselines3 model or an ONNX controller into a policy file."""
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
    policy: PolicyPath,
    out: Annotated[Path, typer.Argument(metavar="OUT.onnx", help="The model to write.")],
    env: OtherEnv = None,
    trust: Trust = False,
) -> Report:
    """Write a policy as an ONNX model: raw observations in, actions out."""
    from stalwart.interop.loading import as_policy

    difference = stalwart.export(as_policy(policy, env, trust), out)
    text = f"In ONNX Runtime, it matches the policy to {difference:.1g}.\nSaved in {out}"
    return Report({"out": str(out), "difference": difference}, text)
