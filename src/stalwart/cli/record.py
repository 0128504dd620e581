from dataclasses import asdict
from typing import Annotated

import typer

import stalwart
from stalwart.cli.common import (
    FirstSeed,
    Json,
    OtherEnv,
    PolicyPath,
    Stochastic,
    Trust,
    count,
    report,
    stdout_kept_clean,
)
from stalwart.cli.threats import OneAttack, OptionalEps, Scale, optional_threat
from stalwart.cli.watch import Fps, summary


def command(
    policy: PolicyPath,
    out: Annotated[
        str,
        typer.Argument(
            metavar="OUT", help="A .gif, FOLDER/ for frames, or with the video extra .mp4 or .avi."
        ),
    ],
    episodes: Annotated[int, typer.Option(metavar="N", help="How many to play.")] = 1,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    stochastic: Stochastic = False,
    fps: Fps = None,
    bare: Annotated[
        bool, typer.Option("--no-overlay", help="Only the environment's own picture.")
    ] = False,
    attack: OneAttack = None,
    eps: OptionalEps = None,
    scale: Scale = None,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Save a video of a policy, or its frames."""
    with stdout_kept_clean(as_json):
        score = stalwart.record(
            policy,
            out,
            episodes,
            seed=seed,
            env=env,
            stochastic=stochastic,
            fps=fps,
            overlay=not bare,
            attack=attack,
            threat=optional_threat(eps, scale),
            trust=trust,
        )
    frames = sum(score.lengths) + episodes
    text = f"Recorded {summary(score)}.\nSaved {count(frames, 'frame')} in {out}"
    report(as_json, {"out": out, "frames": frames, **asdict(score)}, text)
