"""What an audit finds."""

import bisect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from stalwart.evaluation.aggregates import Estimate
from stalwart.evaluation.scores import Difference, Score
from stalwart.verification.findings import Verification

BREAKING_LOSS = 0.2
"""With no limit or threshold, a policy breaks once it loses this share of its lead over chance."""


@dataclass(frozen=True)
class Criterion:
    """What must hold: the limit at `index` in every episode, or else a mean return.

    Attributes:
        is_stated: Whether the user gave it, or it follows from `BREAKING_LOSS`.
        crossed_anyway: The episodes, counted from 0, that cross the limit with nothing changed.
        luck: By their number, how much better the first episodes score than all do, unchanged.
    """

    text: str
    index: int | None = None
    threshold: float | None = None
    is_stated: bool = True
    is_upper: bool = False
    crossed_anyway: tuple[int, ...] = ()
    luck: dict[int, float] = field(default_factory=dict)

    def is_broken(self, score: Score | None) -> bool:
        """There is no score if the environment failed."""
        if score is None or score.diverged:
            return True
        if self.index is None:
            mean = score.return_mean - self.luck.get(score.episodes, 0)
            return self.threshold is not None and mean < self.threshold
        return score.limits[self.index].violations + self._close_violations(score) > 0

    def is_broken_by_change(self, score: Score | None) -> bool:
        """Whether it is broken, and in more episodes than it would have been anyway."""
        if score is None or self.index is None:
            return self.is_broken(score)
        anyway = bisect.bisect_left(self.crossed_anyway, score.episodes)
        return score.limits[self.index].violations > anyway or self._close_violations(score) > 0

    def is_hopeless(self, nominal: Score) -> bool:
        """Whether it is so broken with nothing changed that no change could make it more so."""
        if self.index is None:
            return self.is_broken(nominal)
        return len(self.crossed_anyway) == nominal.episodes

    def _close_violations(self, score: Score) -> int:
        assert self.index is not None
        return score.close_calls[self.index].violations if score.close_calls else 0


@dataclass(frozen=True)
class Level:
    """One size of threat.

    Attributes:
        radii: How far each feature could move, in the environment's units.
        attacks: The mean return under each attack that was tried.
        faults: The mean return under Gaussian `noise`, and a constant `bias`, of that size.
        worst: The lowest mean return, natural, attacked or biased, at this size or a smaller one.
        certified_rate: Of up to 1,000 visited states, the share whose action provably holds.
        largest_deviation: The most that a continuous entry can move, as a share of its range.
        scores: Those of the `attacks` and the `faults`, in full.
    """

    eps: float
    radii: dict[str, Any]
    attacks: dict[str, float]
    faults: dict[str, float]
    worst: float
    certified_rate: float | None
    largest_deviation: float | None
    scores: dict[str, Score]

    @property
    def within_box(self) -> dict[str, Score]:
        """A bias stays inside the box, so it counts as an attack. Noise does not."""
        return {name: score for name, score in self.scores.items() if name != "noise"}


@dataclass(frozen=True)
class Point:
    """Episodes at one size of a condition. If the environment failed, there is only an `error`."""

    size: float
    text: str
    score: Score | None
    error: str | None = None


@dataclass(frozen=True)
class Sweep:
    """One parameter or fault alone, at several sizes.

    Attributes:
        option: `--vary` or `--fault`.
        is_stated: Whether the user asked for it.
        mildest: The size that is no change, or the nearest to that.
    """

    option: str
    name: str
    is_stated: bool
    mildest: float | None
    points: list[Point]

    def sides(self) -> list[list[Point]]:
        """The points below the mildest and those above, each in order of growing change."""
        mildest = float("inf") if self.mildest is None else self.mildest
        below = [point for point in self.points[::-1] if point.size <= mildest]
        above = [point for point in self.points if point.size >= mildest]
        return [side for side in (below, above) if any(p.size != mildest for p in side)] or [above]


def scores_under(sweeps: list[Sweep], fault: str) -> dict[float, Score]:
    """By the fault's size."""
    own = (each for each in sweeps if (each.option, each.name) == ("--fault", fault))
    return {point.size: point.score for each in own for point in each.points if point.score}


@dataclass(frozen=True)
class Region:
    """Two conditions together: for each size of the one `name`, a sweep of the `other`."""

    name: str
    other: str
    rows: dict[str, list[Point]]


@dataclass(frozen=True)
class Edge:
    """On one side of a sweep: the first size that breaks a policy, the one before, and the last."""

    option: str
    name: str
    is_stated: bool
    broken: Point
    held: Point | None
    furthest: Point


@dataclass(frozen=True)
class Failure:
    """The mildest failing episode that a search found. It counts in no rate.

    Attributes:
        vary: The parameters that are changed in it, and `faults` the faults.
        worst: The limit's most extreme value, or the return.
        error: How the simulator failed, if that is the failure.
        repeats: Whether it failed again when it was played again.
        command: What plays it again.
    """

    seed: int
    vary: dict[str, str]
    faults: dict[str, str]
    worst: float | None
    error: str | None
    repeats: bool
    command: str


@dataclass(frozen=True)
class Proof:
    """What `verify` made of a limit: from all the starts, for the stated parameters, with no fault.

    Attributes:
        eps: The largest size of attack under which it is safe, of those tried, or 0.
        is_in_scope: Whether the verdict is for no more than that, as no fault was stated.
        command: What repeats it, with more time.
    """

    verification: Verification
    eps: float
    is_in_scope: bool
    command: str


@dataclass(frozen=True)
class Verdict:
    """One policy against one criterion.

    Attributes:
        verdict: `broken` if any episodes under the stated conditions broke it, `found` if only the
            search did, and otherwise `held`. Attacks and other faults are beside it.
        edges: Where each parameter or fault alone begins to break it.
        breaks_at: The smallest eps at which an attack broke it, if one did.
        searched: The episodes that the search played.
        proof: For a limit that held, if the policy and the environment can be bounded.
    """

    criterion: Criterion
    verdict: str
    edges: list[Edge]
    breaks_at: float | None
    searched: int
    failure: Failure | None
    proof: Proof | None = None

    @property
    def is_proven(self) -> bool:
        proof = self.proof
        return bool(proof and proof.is_in_scope and proof.verification.verdict == "safe")


@dataclass(frozen=True)
class Assessment:
    """One policy's audit.

    Attributes:
        natural: Its mean return with nothing changed, and `random` that of random actions.
        collapsed: Whether it always took the same action.
        breaks_at: The smallest eps at which an attack broke it, if one did.
        delay: The mean return by the age of the readings, in steps.
        dropped: The mean return by the chance that a reading is lost.
        sensitivity: For each feature, how much of the action changes when it alone is off.
        uncertified_because: Why nothing could be proven, if nothing could.
        nominal: The episodes behind `natural`, in full.
        together: Those under all the stated conditions at once, if there are any.
        sha256: Of the file that `hashed` names.
        wrappers: Those between the plant and it.
        repeats: False if a test showed that an episode does not follow from its seed.
        left_out: The attacks that the environment allows no copies for, each with what it needs.
    """

    label: str
    natural: float
    random: float
    collapsed: bool
    levels: list[Level]
    breaks_at: float | None
    delay: dict[int, float]
    dropped: dict[float, float]
    sensitivity: dict[str, float]
    uncertified_because: str | None
    nominal: Score
    together: Score | None
    sweeps: list[Sweep]
    region: Region | None
    verdicts: list[Verdict]
    sha256: str | None
    hashed: str | None
    wrappers: list[str]
    repeats: bool
    left_out: dict[str, str] = field(default_factory=dict)

    @property
    def score(self) -> Score:
        """That on which the verdicts' rates rest."""
        return self.together or self.nominal


@dataclass(frozen=True)
class Experiment:
    """The runs of a folder of seeds, or a single policy that was audited beside one.

    Attributes:
        runs: The labels of their assessments.
        iqm: The interquartile mean of their returns, in the episodes of the verdicts.
        difference: That, less the first experiment's. There is none if the simulator diverged.
        held: In how many runs every verdict held.
        breaks_at: For each run, the smallest eps at which an attack broke it, if one did.
    """

    label: str
    runs: list[str]
    iqm: Estimate
    difference: Estimate | None
    held: int
    breaks_at: list[float | None]


@dataclass(frozen=True)
class Provenance:
    """What someone else needs to repeat an audit. `seeds` are the first and the last sampled."""

    env_args: dict[str, Any]
    env_sha256: str | None
    seeds: tuple[int, int]
    versions: dict[str, str]
    date: str
    command: str


@dataclass(frozen=True)
class Audit:
    """Printing it gives a summary in plain words.

    Attributes:
        scale: What eps counts in, as it was asked for or chosen.
        units: How far each feature may move when eps is 1, by name. All the policies face these.
        conditions: The stated ones, as their options.
        differences: Each later policy against the first, on the same episodes, unless the first is
            a folder of seeds.
        page: The report, if one was written.
        experiments: If any of the policies is a folder of seeds, a summary of each over its runs.
    """

    env: str
    episodes: int
    scale: str
    units: dict[str, float]
    policies: list[Assessment]
    conditions: list[str]
    differences: list[Difference]
    provenance: Provenance
    page: Path | None = None
    experiments: list[Experiment] = field(default_factory=list)

    def __str__(self) -> str:
        from stalwart.auditing.audit.summary import summary

        return summary(self)
