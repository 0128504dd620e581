"""The audit's attacks and proofs, at rising sizes of threat."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from stalwart.auditing.audit.findings import Criterion, Level
from stalwart.auditing.job_pool import JobPool
from stalwart.auditing.jobs import Job, JobRunner, Proven
from stalwart.auditing.registry import QUICK, SLOW
from stalwart.evaluation.scores import Score
from stalwart.evaluation.victims import Victim
from stalwart.formatting import number
from stalwart.threats.bounds import unreadable


@dataclass
class Attacker:
    """Finds the size at which the victim of one `JobRunner` fails each of the `criteria`."""

    runner: JobRunner
    pool: JobPool
    attacks: list[str]
    criteria: Sequence[Criterion]
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self._is_provable = not obstacle_to_proof(self.runner.arena.victim)
        self._quick = [name for name in self.attacks if name in QUICK]
        self._slow = [name for name in SLOW if name in self.attacks]
        # By eps and then by attack. A bias stays inside the box, so it is one.
        self._scores: dict[float, dict[str, Score]] = {}

    def levels(self, sizes: Sequence[float], stops_early: bool) -> list[Level]:
        self._climb(sizes, stops_early)
        for criterion in self.criteria:
            self._descend(criterion)
        self.pool.plan(self._side_jobs())
        return list(map(self._level, self._scores))

    def _climb(self, sizes: Sequence[float], stops_early: bool) -> None:
        """The quick attacks, from the smallest eps to one past the first that breaks everything."""
        kinds, is_last = [*self._quick, "bias"], False
        ready = [Job("learned", sizes[-1], only_prepares=True)] if "learned" in self._slow else []
        for index, eps in enumerate(sizes):
            coming = sizes[index : index + 2 - is_last] if stops_early else sizes[index:]
            self.pool.plan([*ready, *(Job(kind, size) for size in coming for kind in kinds)])
            self._scores[eps] = {kind: self._score(Job(kind, eps)) for kind in kinds}
            self.say(f"ε = {eps:g} leaves {number(self._worst(eps))}")
            if is_last:
                break
            is_last = stops_early and all(self._breaks(each, eps) for each in self.criteria)

    def _descend(self, criterion: Criterion) -> None:
        """The slow attacks, from the largest eps that the victim survived, until it does again."""

        def withstood(eps: float) -> bool:
            """Where only the bias breaks a policy, a slow attack may well go lower."""
            return not any(
                criterion.is_broken_by_change(self._scores[eps][name]) for name in self._quick
            )

        sizes = list(takewhile(withstood, self._scores))[::-1]
        for eps in sizes:
            for index, name in enumerate(self._slow):
                later = [Job(each, eps) for each in self._slow[index + 1 :]]
                if name == "lookahead" and eps == sizes[0]:
                    # It often breaks the victim this close to the edge, and then no other runs.
                    self.pool.plan([*self._side_jobs(), *(Job(name, low) for low in sizes[1:2])])
                else:
                    self.pool.plan([*later, *self._side_jobs()])
                self._scores[eps][name] = found = self._score(Job(name, eps))
                self.say(f"{name} at ε = {eps:g} leaves {number(found.return_mean)}")
                if criterion.is_broken_by_change(found):
                    break
            if not self._breaks(criterion, eps):
                break

    def _side_jobs(self) -> list[Job]:
        """Those on which no choice of eps depends. The longest is first, to hold up no other."""
        kinds = ["proof", "noise"] if self._is_provable else ["noise"]
        return [Job(kind, eps) for kind in kinds for eps in self._scores]

    def _score(self, job: Job) -> Score:
        return self.runner.score(self.pool.result(job))

    def _within(self, eps: float) -> list[Score]:
        """What an attack does in a smaller box, it can do in this one."""
        smaller = (scores for size, scores in self._scores.items() if size <= eps)
        return [score for scores in smaller for score in scores.values()]

    def _breaks(self, criterion: Criterion, eps: float) -> bool:
        return any(map(criterion.is_broken_by_change, self._within(eps)))

    def _worst(self, eps: float) -> float:
        natural = self.runner.natural.score.return_mean
        return min(natural, *(score.return_mean for score in self._within(eps)))

    def _level(self, eps: float) -> Level:
        scores = self._scores[eps] | {"noise": self._score(Job("noise", eps))}
        attacks = {name: score.return_mean for name, score in scores.items()}
        faults = {name: attacks.pop(name) for name in ("noise", "bias")}
        proven = self.pool.result(Job("proof", eps)) if self._is_provable else Proven()
        radii, worst = self.runner.reach(eps).radii(), self._worst(eps)
        return Level(
            eps,
            radii,
            attacks,
            faults,
            worst,
            proven.certified_rate,
            proven.largest_deviation,
            scores,
        )


def breaking_size(levels: Sequence[Level], criterion: Criterion) -> float | None:
    broken = (
        v.eps for v in levels if any(map(criterion.is_broken_by_change, v.within_box.values()))
    )
    return next(broken, None)


def obstacle_to_proof(victim: Victim) -> str | None:
    if victim.model is None:
        return "a plain function has no network to bound"
    layer = unreadable(victim.model.network)
    return layer and f"the bounds cannot read its {layer} layer"
