"""`tune`."""

import sys
from dataclasses import asdict
from itertools import filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import stalwart
from stalwart import helpers
from stalwart.cli.options import AgentName, EnvName, Trust
from stalwart.cli.output import Report, reported
from stalwart.cli.process import tune_process
from stalwart.cli.threats import Scale, optional_threat
from stalwart.formatting import count
from stalwart.processes import quote

if TYPE_CHECKING:
    from stalwart.tuning.result import Tuned
    from stalwart.tuning.trials import Trial


@reported
def tune(
    agent: AgentName,
    env: EnvName,
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="KEY=VALUE", help="Settings to fix, which are then not searched."),
    ] = None,
    search: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=LOW:HIGH|KEY=A,B,C", help="What to search, in place of the default space."
        ),
    ] = None,
    trials: Annotated[int, typer.Option(metavar="N", help="How many to try in all.")] = 40,
    steps: Annotated[
        str | None, typer.Option(metavar="N", help="Steps of each run, such as 200k.")
    ] = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="Fresh seeds that score the winner and the defaults.")
    ] = 5,
    seed: Annotated[
        int | None,
        typer.Option(metavar="S", help="The trials' seed, by default 0. Fresh ones follow."),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new folder, or this study's to continue it."),
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings to fix, as for train.")
    ] = None,
    eps: Annotated[
        str | None, typer.Option(metavar="E", help="Score the return under attacks of this size.")
    ] = None,
    scale: Scale = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A running Ray cluster to train on.")
    ] = None,
    trust: Trust = False,
) -> Report:
    """Search for the best settings, and score them on fresh seeds."""
    tune_process()
    with helpers.importing():
        from stalwart.experiment.request import settings_from
        from stalwart.interop.configs.sa_dqn import is_override
        from stalwart.storage.config import flattened
        from stalwart.tuning.plan import require_unfixed
        from stalwart.tuning.space import parse_space, read_search

    searched = read_search(search or [])
    given = settings_from(config, agent, env, settings or [], trust)
    # The file may set what is searched, and the arguments may not.
    typed = settings_from(None, agent, env, list(filterfalse(is_override, settings or [])))
    require_unfixed(parse_space(searched), flattened(typed))
    options: dict[str, Any] = {"trials": trials, "steps": steps, "seeds": seeds, "seed": seed}
    options |= {"out": out, "threat": optional_threat(eps, scale), "ray": ray, "trust": trust}
    try:
        result = stalwart.tune(agent, env, search=searched, config=given, **options)
    except stalwart.Interrupted as stopped:
        print(
            f"Stopped. To continue, repeat the command with --out {quote(stopped.path)}",
            file=sys.stderr,
        )
        raise typer.Exit(128 + stopped.signal) from None
    return Report(_fields(result), _text(result))


def _text(result: "Tuned") -> str:
    from stalwart.tuning.space import as_typed
    from stalwart.tuning.study import BEST, PAGE

    settings = " ".join(quote(f"{key}={as_typed(value)}") for key, value in result.best.items())
    final, *others = result.finalists
    scores = "; ".join(map(str, (final.trial, *final.repeats)))
    among = f" among {len(others) + 1} finalists" * bool(others)
    won = f"Trial {final.trial.number} won{among}, with {scores}.\nIts settings"
    states = [trial.state for trial in result.trials]
    tally = ", ".join(f"{states.count(state)} {state}" for state in sorted(set(states)))
    files = f"Settings in {result.path / BEST}, and the trials in {result.path / PAGE}"
    return "\n".join(
        [f"{count(len(states), 'trial')}: {tally}.", f"{won}: {settings}", *result.lines(), files]
    )


def _fields(result: "Tuned") -> dict[str, Any]:
    defaults = result.defaults
    return {
        "study": str(result.path),
        "best": result.best,
        "score": result.score,
        "ci95": result.ci95,
        "seeds": result.seeds,
        **asdict(result.tuned),
        "defaults": defaults
        and {"score": defaults.score, "ci95": defaults.ci95, **asdict(defaults)},
        "gain": result.gain,
        "gain_ci95": result.gain_ci95,
        "winner": result.winner.number,
        "finalists": [{"number": f.trial.number, "score": f.score} for f in result.finalists],
        "importance": result.importance,
        "trials": list(map(_trial_fields, result.trials)),
    }


def _trial_fields(trial: "Trial") -> dict[str, Any]:
    violations = trial.marks[-1].violations if trial.marks else None
    return trial.model_dump(exclude={"marks"}) | {"score": trial.score, "violations": violations}
