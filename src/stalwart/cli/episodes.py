"""`eval`, `watch` and `record`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import stalwart
from stalwart.cli.options import FirstSeed, OtherEnv, PolicyPath, Stochastic, Trust
from stalwart.cli.output import Report, reported
from stalwart.cli.scenarios import Faults, Limits, Names, Ray, Trace, Vary, sizes_of
from stalwart.cli.seeds import PolicyOrSeeds, over_runs
from stalwart.cli.threats import OneAttack, OptionalEps, Processes, Scale, optional_threat
from stalwart.formatting import count, interval, number

if TYPE_CHECKING:
    from stalwart.evaluation.episodes import Evaluation
    from stalwart.evaluation.scores import Score

Fps = Annotated[
    float | None,
    typer.Option(metavar="N", help="Steps a second. By default, the environment's own speed."),
]


@reported
def evaluate(
    policy: PolicyOrSeeds,
    episodes: Annotated[int, typer.Option(metavar="N", help="How many to play.")] = 10,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    stochastic: Stochastic = False,
    limits: Limits = None,
    vary: Vary = None,
    faults: Faults = None,
    names: Names = None,
    trace: Trace = None,
    save_episodes: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Write the episodes there, as a Minari dataset."),
    ] = None,
    processes: Processes = None,
    ray: Ray = None,
    trust: Trust = False,
) -> Report:
    """Report a policy's return, and how often it crosses limits."""
    result = stalwart.evaluate(
        policy,
        episodes,
        seed=seed,
        env=env,
        stochastic=stochastic,
        limits=limits,
        vary=sizes_of("--vary", vary),
        faults=sizes_of("--fault", faults),
        names=names,
        trace=trace,
        save_episodes=save_episodes,
        processes=processes,
        ray=ray,
        trust=trust,
    )
    fields, text, _ = over_runs(result, _report)
    saved = [f"Saved in {path}" for path in (trace, save_episodes) if path]
    return Report(fields, "\n".join([text, *saved]))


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


def _report(result: "Evaluation") -> Report:
    from stalwart.evaluation.scores import Score

    score = Score.of(result.outcomes)
    fields = asdict(result) | asdict(score) | {"return_std": result.return_std, "info": result.info}
    del fields["close_calls"]
    return Report(fields, "\n".join(_describe(result, score)))


def _describe(result: "Evaluation", score: "Score") -> Iterator[str]:
    from stalwart.auditing.wording import crossings, more_episodes

    episodes = score.episodes
    yield (
        f"Return over {count(episodes, 'episode')}: {score.return_mean:,.2f} ± "
        f"{result.return_std:,.2f} (from {min(result.returns):,.2f} to {max(result.returns):,.2f})"
    )
    if score.return_ci95:
        yield (
            f"The mean's 95% interval is {interval(score.return_ci95)}. The worst episode has the "
            f"seed {score.worst_seed}."
        )
    early = f". {score.ended_early:,} of {episodes:,} ended early" * (score.ended_early > 0)
    yield f"Mean length: {sum(result.lengths) / episodes:,.1f} steps{early}"
    if score.diverged:
        yield (
            f"The simulator diverged in {count(score.diverged, 'episode')}. Each counts as "
            "crossing every limit, and its return as what it had earned until then."
        )
    if shown := [f"{key} {number(mean)}" for key, mean in result.info.items()]:
        yield f"Mean info at the last step: {', '.join(shown[:8])}{', …' * (len(shown) > 8)}"
    for limit in score.limits:
        yield f"{limit.limit}: {crossings(limit, episodes)}"
        if episodes > 1 and (advice := more_episodes(limit, episodes)):
            yield f"  {advice}"
