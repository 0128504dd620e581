"""`compare`: methods side by side, over seeds and environments."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from stalwart.auditing.audit.commands import near_path
from stalwart.auditing.audit.lineup import play_randomly
from stalwart.auditing.jobs import Trial
from stalwart.comparing import formats
from stalwart.comparing.analysis import Analysis, Played, scale_of
from stalwart.comparing.entries import errors_of
from stalwart.comparing.findings import Environment, Findings
from stalwart.comparing.lineup import Contender, Lineup
from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.errors import InputError, unknown
from stalwart.evaluation.aggregates import Ends
from stalwart.evaluation.sampler import open_sampler
from stalwart.files import PathLike
from stalwart.interop.controllers import with_factory
from stalwart.policy.controller import AnyPolicy, Controller
from stalwart.scenarios.scenario import Case, Scenario, Sizes, sizes_by_name
from stalwart.views.progress import choose_display


class Compared(Findings):
    """The `Findings` of `compare`. Printing it gives its tables."""

    def save(self, out: PathLike) -> None:
        """Write it as `.md`, `.tex`, `.csv` or `.html`."""
        formats.write(self, formats.destination(out))

    def __str__(self) -> str:
        return formats.as_text(self)

    def _repr_markdown_(self) -> str:
        return formats.as_markdown(self)


@keeping_connections()
def compare(
    *policies: Any,
    episodes: int = 30,
    seed: int = 0,
    env: EnvLike = None,
    normalize: Sizes = None,
    out: PathLike | Sequence[PathLike] | None = None,
    processes: int | None = None,
    progress: bool = False,
    trust: bool = False,
) -> Compared:
    """Play the same episodes with every policy, and compare the methods behind them.

    Args:
        policies: Whatever `evaluate` takes; folders or patterns that hold runs; what `train` and
            `train_seeds` return; `"random"`; or lists of those. Seeds are pooled, and labelled by
            their paths. To say what is one method, give `{"label": […]}` or `"label=path"`.
        episodes: How many each run plays.
        seed: Episode i is reset with `seed + i`.
        env: The environment for all, as for `evaluate`. By default each trained policy plays its
            own, and controllers and `"random"` play each of those.
        normalize: By environment, the returns that count as 0 and 1, such as
            `{"Hopper-v5": (20, 3200)}`. By default, the lowest and the highest interquartile mean
            among the methods and random actions.
        out: One or more files to write: `.md`, `.tex`, `.csv` or `.html`.
        processes: Helper processes to share the episodes with, as for `evaluate`.
        progress: Whether to show progress on standard error.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    trial = Trial.parse({"episodes": episodes, "seed": seed, "processes": processes})
    outs = [out] if isinstance(out, str | os.PathLike) else out or []
    files = list(map(formats.destination, outs))
    lineup = Lineup.of(policies, env, trust)
    given = _given_scales(sizes_by_name("normalize", normalize), list(lineup.tasks))
    referee = _Referee(lineup, trial, env, trust, choose_display(progress).say)
    # Baselines go first, since one that does not suit an environment fails at once.
    measured = [name for name in lineup.tasks if len(lineup.tasks) > 1 and name not in given]
    chance = {name: referee.random_returns(name) for name in measured}
    results = {each[:2]: referee.play(each) for each in sorted(lineup.contenders, key=_is_trained)}
    played = {each[:2]: results[each[:2]] for each in lineup.contenders}
    scales = dict(given)
    for name in measured:
        rivals = [each.returns for (_, where), each in played.items() if where == name]
        scales[name] = scale_of([*rivals, chance[name]])
    analysis = Analysis(played, scales, trial.episodes)
    result = Compared(
        episodes=trial.episodes,
        seed=trial.seed,
        environments=[Environment(name, scales.get(name), name in given) for name in lineup.tasks],
        rows=analysis.rows(),
        pooled=analysis.pooled if scales else [],
        overall=analysis.overall(),
        improvement=list(analysis.improvements()),
        profiles=list(analysis.profiles()),
        notes=[*lineup.notes(), *analysis.notes()],
    )
    for file in files:
        formats.write(result, file)
    return result


def _is_trained(contender: Contender) -> bool:
    return bool(contender.runs)


class _Referee:
    """Plays the requested episodes with each contender."""

    def __init__(
        self, lineup: Lineup, trial: Trial, env: EnvLike, trust: bool, say: Callable[[str], None]
    ) -> None:
        self._tasks, self._trial, self._say = lineup.tasks, trial, say
        self._env, self._trust = env, trust
        self._random: dict[str, np.ndarray] = {}

    def play(self, contender: Contender) -> Played:
        label, env, runs, baseline = contender
        self._say(f"Playing {label} on {env}")
        if not runs:
            if isinstance(baseline, Controller):
                with errors_of(f"{label} on {env}"):
                    returns = np.array([self._returns(baseline, self._tasks[env].factory)])
            else:
                returns = self.random_returns(env)
            return Played(returns, False, [None], [0])
        table = []
        for subject, _, path in (run.named for run in runs):
            with errors_of(path or label):
                table.append(self._returns(*with_factory(subject, self._env, self._trust)))
        paths = [near_path(run.named.path) if run.named.path else None for run in runs]
        return Played(np.array(table), True, paths, [run.steps for run in runs])

    def random_returns(self, env: str) -> np.ndarray:
        if env not in self._random:
            with errors_of(f"random on {env}"):
                played = play_randomly(self._tasks[env].factory, self._trial)
            if cut := sum(e.ending == "diverged" and e.total <= 0 for e in played.outcomes):
                raise InputError(
                    f"Random actions make {env} diverge in {cut} of {len(played.outcomes)} "
                    "episodes. That cuts their costs short, so they are no baseline there. Leave "
                    "out random and, with several environments, give this one in --normalize."
                )
            self._random[env] = np.array([played.returns])
        return self._random[env]

    def _returns(self, policy: AnyPolicy, factory: EnvFactory) -> list[float]:
        trial, scenario = self._trial, Scenario.of(factory)
        sampling = trial.seed, trial.episodes, trial.processes
        with open_sampler(policy, scenario, *sampling) as sampler:
            return sampler.play(list(map(Case, trial.seeds))).returns


def _given_scales(given: Mapping[str, Any], envs: Sequence[str]) -> dict[str, Ends]:
    if given and len(envs) == 1:
        raise InputError(f"normalize is for several environments, and all play {envs[0]}.")
    scales: dict[str, Ends] = {}
    for name, ends in given.items():
        # An id stands for each of its variants.
        if not (named := [env for env in envs if env == name or env.startswith(f"{name} (")]):
            raise unknown("environment to normalize", str(name), envs)
        try:
            low, high = map(float, ends.split(":") if isinstance(ends, str) else ends)
        except (TypeError, ValueError):
            low = high = math.nan
        if not 0 < high - low < math.inf:
            raise InputError(
                f"To normalize {name}, give the returns that count as 0 and 1, the lower first, "
                f"as in {name}=0:500. It is {ends!r:.60}."
            )
        scales |= dict.fromkeys(named, (low, high))
    return scales
