from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from stalwart.evaluation.episodes import Evaluation

Fps = Annotated[
    float | None,
    typer.Option(metavar="N", help="Steps a second. By default, the environment's own speed."),
]


def command(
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
    as_json: Json = False,
) -> None:
    """Play a policy in a window, following a run as it trains.

    Space pauses, the right arrow steps, and Q quits.
    """
    with stdout_kept_clean(as_json):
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
    report(as_json, asdict(score), f"Watched {summary(score)}.")


def summary(score: "Evaluation") -> str:
    episodes = count(len(score.returns), "episode")
    if not score.returns:
        return "no episode to its end"
    return (
        f"{episodes}, with a {'mean ' * (len(score.returns) > 1)}return of {score.return_mean:,.2f}"
    )
