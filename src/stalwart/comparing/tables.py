"""A comparison as tables and sentences, which each format then sets in its own way."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from stalwart.comparing.analysis import POINTS_A_TICK
from stalwart.comparing.findings import Findings, Improvement, Row
from stalwart.evaluation.aggregates import Estimate
from stalwart.formatting import count, number

ONE_RUN = "†"
_ENDS = "95% interval"
_MOST_PAIRS = 28


class Table(NamedTuple):
    """The first `words` columns hold the user's own text, and the others figures."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    words: int


def tables(found: Findings) -> list[Table]:
    every = returns(found), overall(found), improvement(found), profiles(found), scales(found)
    return [each for each in every if each.rows]


def returns(found: Findings) -> Table:
    is_alone, last = len(found.environments) == 1, found.seed + found.episodes - 1
    rows = [
        [row.env, row.label, str(row.runs), _steps(row.steps), *_cells(row.estimate, number)]
        for row in found.rows
    ]
    return Table(
        f"Returns on {found.rows[0].env}" if is_alone else "Returns",
        f"Every run played the same {count(found.episodes, 'episode')} (seeds {found.seed} to "
        f"{last}). IQM is the interquartile mean of the runs' mean returns.",
        ["Environment", "Method", "Runs", "Steps", "IQM", _ENDS][is_alone:],
        [row[is_alone:] for row in rows],
        2 - is_alone,
    )


def overall(found: Findings) -> Table:
    return Table(
        f"Over {count(len(found.pooled), 'environment')}",
        "Scores are normalised, and the environments weigh the same.",
        ["Method", "Runs", "IQM", _ENDS],
        [[row.label, str(row.runs), *_cells(row.estimate, _score)] for row in found.overall],
        1,
    )


def improvement(found: Findings) -> Table:
    pairs, note = found.improvement, ""
    if len(pairs) > _MOST_PAIRS:
        winners = [each.label for each in pairs]
        best = max(winners, key=winners.count)
        pairs = [each for each in pairs if best in (each.label, each.other)]
        note = " These are the pairs of the method that wins most. CSV and JSON have all."
    # Pairs that share other environments than the rest say which.
    whole = found.pooled or [each.name for each in found.environments]
    is_mixed = any(each.envs != whole for each in pairs)

    def row(pair: Improvement) -> list[str]:
        is_raw = len(pair.envs) == 1
        where = pair.envs[0] if is_raw else count(len(pair.envs), "environment")
        chance = _cells(Estimate(pair.probability, pair.ci95, None), _chance)
        lead = _cells(pair.difference, number if is_raw else _score)
        return [pair.label, pair.other, *[where] * is_mixed, *chance, *lead]

    return Table(
        "Probability of improvement",
        "The chance that a run of one method beats a run of the other, and the difference of their "
        f"IQMs. A difference whose interval holds 0 may be chance.{note}",
        ["Method", "Over", *["In"] * is_mixed, "Probability", _ENDS, "Difference", _ENDS],
        list(map(row, pairs)),
        2 + is_mixed,
    )


def profiles(found: Findings) -> Table:
    """Without the two ends, where every share is all or none."""
    ticks = slice(POINTS_A_TICK, -1, POINTS_A_TICK)
    levels = found.profiles[0].thresholds[ticks] if found.profiles else []
    has_seeds = any(row.runs > 1 for row in found.overall or found.rows)
    rows = [[each.label, *(f"{x:.0%}" for x in each.shares[ticks])] for each in found.profiles]
    return Table(
        "Performance profiles",
        f"The share of runs above each {quantity(found).lower()}.",
        ["Method", *(f"{level:,.10g}" for level in levels)],
        rows if levels and has_seeds else [],
        1,
    )


def scales(found: Findings) -> Table:
    used = {*found.pooled, *(e for pair in found.improvement if pair.envs[1:] for e in pair.envs)}
    rows = [
        [each.name, "as given" if each.is_scale_given else "measured", *map(number, each.scale)]
        for each in found.environments
        if each.scale and each.name in used
    ]
    return Table(
        "Normalisation",
        "The returns that count as 0 and 1. Measured ones are the lowest and the highest IQM among "
        "these methods and random actions, so they change with the methods.",
        ["Environment", "Source", "0", "1"],
        rows,
        2,
    )


def quantity(found: Findings) -> str:
    return "Normalised score" if found.pooled else "Mean return"


def notes(found: Findings) -> Iterator[str]:
    if any(map(has_one_run, found.rows)):
        yield (
            f"{ONE_RUN} One run cannot show how much training varies. This interval is for these "
            "very policies on other episodes. It says nothing of the method with another seed."
        )
    if found.episodes == 1:
        yield "One episode gives no interval."
    yield from found.notes


def has_one_run(row: Row) -> bool:
    return row.ci95 is None and row.episodes_ci95 is not None


def _cells(estimate: Estimate, show: Callable[[float], str]) -> list[str]:
    ends, mark = estimate.ci95 or estimate.episodes_ci95, ONE_RUN * (estimate.ci95 is None)
    return [show(estimate.value), " to ".join(map(show, ends)) + mark if ends else "–"]


def _score(value: float) -> str:
    return f"{value:z.3f}"


def _chance(value: float) -> str:
    return f"{value:.2f}"


def _steps(steps: Sequence[int]) -> str:
    def short(total: int) -> str:
        size, unit = next(each for each in ((10**6, "M"), (1000, "k"), (1, "")) if total >= each[0])
        return f"{float(f'{total / size:.3g}'):g}{unit}"

    ends = (short(each) if each > 0 else "–" for each in (min(steps), max(steps)))
    return " to ".join(dict.fromkeys(ends))
