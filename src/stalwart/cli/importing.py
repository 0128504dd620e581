from pathlib import Path
from typing import Annotated

import typer

import stalwart
from stalwart.cli.common import Json, Trust, report, stdout_kept_clean


def command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A Stable-Baselines3 zip.")],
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
    as_json: Json = False,
) -> None:
    """Turn a Stable-Baselines3 model into a policy file."""
    from stalwart.interop.loading import policy_destination

    policy_destination(out)
    with stdout_kept_clean(as_json):
        policy = stalwart.load(file, env=env, normalizer=normalizer, trust=trust)
        stalwart.save(policy, out)
    is_normalized, place = policy.normalizer is not None, policy.recipe.id
    fields = {
        "agent": policy.agent,
        "env": place,
        "steps": policy.steps,
        "normalized": is_normalized,
    }
    text = (
        f"Imported {policy.agent.upper()} for {place or 'an unnamed environment'}, after "
        f"{policy.steps:,} steps{', with its normaliser' * is_normalized}.\nSaved in {out}"
    )
    report(as_json, {"out": str(out), **fields}, text)
