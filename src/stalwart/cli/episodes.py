"""`eval`, `watch` and `record`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import stalwart
from stalwart.cli.options import FirstSeed, OtherEnv, PolicyPath, Stochastic, Trust
from stalwart.cli.output import Report, count, reported
from stalwart.cli.threats import OneAttack, OptionalEps, Scale, optional_threat

if TYPE_CHECKING:
    from stalwart.evaluation.episodes import Evaluation

Fps = Annotated[
    float | None,
    typer.Option(metavar="N", help="Steps a second. By default, the environment's own speed."),
]


@reported
def evaluate(
    policy: PolicyPath,
    episodes: Annotated[int, typer.Option(metavar="N", help="How many to play.")] = 10,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    stochastic: Stochastic = False,
    trust: Trust = False,
) -> Report:
    """Play whole episodes with a policy, and report its return."""
    loaded = stalwart.load(policy, env=env, trust=trust)
    result = stalwart.evaluate(loaded, episodes, seed=seed, env=env, stochastic=stochastic)
    mean, std = result.return_mean, result.return_std
    text = (
        f"Return over {count(episodes, 'episode')}: {mean:,.2f} ± {std:,.2f} "
        f"(from {min(result.returns):,.2f} to {max(result.returns):,.2f})\n"
        f"Mean length: {sum(result.lengths) / episodes:,.1f} steps"
    )
    return Report({**asdict(result), "return_mean": mean, "return_std": std}, text)


@reported
def watch(
    policy: PolicyPath,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", help="By default, until the window is closed.")
    ] = None,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    stochastic: Stochastic = False,
    fps: Fps = None,
    attack: OneAttack = None,
    eps: OptionalEps = None,
    scale: Scale = None,
    trust: Trust = False,
) -> Report:
    """Play a policy in a window, following a run as it trains.

    Space pauses, the right arrow steps, and Q quits.
    """
    score = stalwart.watch(
        policy,
        episodes,
        seed=seed,
        env=env,
        stochastic=stochastic,
        fps=fps,
        attack=attack,
        threat=optional_threat(eps, scale),
        trust=trust,
    )
    return Report(asdict(score), f"Watched {_summary(score)}.")


@reported
def record(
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
) -> Report:
    """Save a video of a policy, or its frames."""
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
    text = f"Recorded {_summary(score)}.\nSaved {count(frames, 'frame')} in {out}"
    return Report({"out": out, "frames": frames, **asdict(score)}, text)


def _summary(score: "Evaluation") -> str:
    episodes = count(len(score.returns), "episode")
    if not score.returns:
        return "no episode to its end"
    kind = "mean return" if len(score.returns) > 1 else "return"
    return f"{episodes}, with a {kind} of {score.return_mean:,.2f}"
