"""What a comparison finds."""

from dataclasses import dataclass

from stalwart.evaluation.aggregates import Ends, Estimate


@dataclass(frozen=True)
class Environment:
    """With several, `scale` has the returns that count as scores of 0 and 1."""

    name: str
    scale: Ends | None
    is_scale_given: bool = False


@dataclass(frozen=True)
class Row:
    """One method in one environment, or in all.

    Attributes:
        iqm: The interquartile mean of the `scores`.
        ci95: Its interval, for the luck of training and of episodes. One trained run gives none.
        episodes_ci95: That for these very policies, which allows only for the luck of the episodes.
        scores: Each run's mean return. Over all environments they are normalised.
        paths: Where each run is, if it was read from a file.
        steps: How long each was trained for.
    """

    label: str
    env: str
    runs: int
    iqm: float
    ci95: Ends | None
    episodes_ci95: Ends | None
    scores: list[float]
    paths: list[str | None]
    steps: list[int]

    @property
    def estimate(self) -> Estimate:
        return Estimate(self.iqm, self.ci95, self.episodes_ci95)


@dataclass(frozen=True)
class Improvement:
    """Two methods, in the `envs` that both play. The likelier winner is the `label`.

    Attributes:
        probability: That a run of `label` scores more than a run of `other`. A tie counts as half.
        difference: Of their interquartile means: in returns or, over several, in normalised scores.
    """

    label: str
    other: str
    envs: list[str]
    probability: float
    ci95: Ends | None
    difference: Estimate


@dataclass(frozen=True)
class Profile:
    """For each threshold, the share of a method's runs that score more, with its 95% interval."""

    label: str
    thresholds: list[float]
    shares: list[float]
    ci95: list[Ends] | None


@dataclass(frozen=True)
class Findings:
    """All the figures of a comparison.

    Attributes:
        seed: Episode i was reset with `seed + i`, for every policy.
        rows: Each method in each environment that it plays.
        pooled: With several environments, those behind `overall` and the `profiles`.
        overall: The methods that play all of those, in normalised scores.
        notes: What else bears on whether the comparison is fair.
    """

    episodes: int
    seed: int
    environments: list[Environment]
    rows: list[Row]
    pooled: list[str]
    overall: list[Row]
    improvement: list[Improvement]
    profiles: list[Profile]
    notes: list[str]
