"""Whether `compare` agrees with rliable, and how often its intervals cover the truth.

    python benchmarks/comparing.py rliable --python VENV/bin/python    # pip install rliable there
    python benchmarks/comparing.py coverage --trials 500

`rliable` gives both the same scores: drawn ones, and those of any `--scores` file that
`stalwart compare --json` wrote. It fails if they disagree. `coverage` repeats experiments whose
true figures are known.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from stalwart.comparing import shares
from stalwart.comparing.analysis import scale_of
from stalwart.evaluation import aggregates
from stalwart.evaluation.aggregates import Sample

# It runs in rliable's own environment. Its tables have a row for each run.
PEER = """
import json, sys
import numpy as np
from rliable import library, metrics

np.random.seed(0)
x, y, thresholds = map(np.array, json.load(sys.stdin))
iqm = lambda scores: np.array([metrics.aggregate_iqm(scores)])
value, ends = library.get_interval_estimates({"x": x}, iqm, reps=10_000)
chance, chance_ends = library.get_interval_estimates(
    {"x": (x, y)}, metrics.probability_of_improvement, reps=300
)
profile, _ = library.create_performance_profile({"x": x}, thresholds, reps=2)
found = value, ends, chance, chance_ends, profile
json.dump([np.ravel(each["x"]).tolist() for each in found], sys.stdout)
"""
MOST_MONTE_CARLO_ERROR = 0.04  # Of the interval's width. For normal scores, that is four errors.
EPISODES = 30

Draw = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
SHAPES: dict[str, Draw] = {
    "normal": lambda random, shape: random.normal(size=shape),
    "skewed": lambda random, shape: 1 - random.exponential(size=shape),
    "heavy-tailed": lambda random, shape: random.standard_t(3, shape),
    "a fifth fail": lambda random, shape: (
        0.3 * random.normal(size=shape) - 3 * (random.random(shape) < 0.2)
    ),
}


def drawn_tables() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    random = np.random.default_rng(0)
    for runs, envs in (3, 3), (5, 1), (5, 5), (10, 26), (50, 5):
        x, y = random.uniform(size=envs) + 0.3 * SHAPES["skewed"](random, (2, runs, envs))
        yield f"{runs} runs × {envs}", x + 0.1, y
    x, y = random.normal(0.9, 0.3, (2, 7, 3)).clip(max=1)
    yield "7 runs × 3, with ties", x, y


def measured_tables(path: Path) -> tuple[str, np.ndarray, np.ndarray]:
    """The normalised scores of the first two methods."""
    found, tables = json.loads(path.read_text()), {}
    scales = {each["name"]: each["scale"] for each in found["environments"]}
    for row in found["rows"]:
        low, high = scales[row["env"]] or (0, 1)
        tables.setdefault(row["label"], []).append((np.array(row["scores"]) - low) / (high - low))
    x, y, *_ = tables.values()
    return path.name, np.transpose(x), np.transpose(y)


def against_rliable(python: str, files: list[Path]) -> None:
    print(
        "| scores | largest gap: IQM, improvement, profile | percentile interval | rliable's "
        "| widened by | improvement's interval | rliable's |\n|---|--:|--:|--:|--:|--:|--:|"
    )
    agrees = True
    for name, x, y in (*drawn_tables(), *map(measured_tables, files)):
        thresholds = np.r_[np.linspace(x.min() - 0.1, x.max(), 20), x.ravel()[:20]]
        question = json.dumps([each.tolist() for each in (x, y, thresholds)])
        answer = subprocess.check_output([python, "-c", PEER], input=question, text=True)
        iqm, their_ends, chance, chance_ends, profile = map(np.array, json.loads(answer))
        ours, other = (Sample(list(each.T[..., None])) for each in (x, y))
        improvement = shares.improvement(ours, other)
        gaps = (
            ours.iqm().value - iqm,
            improvement.value - chance,
            shares.profile(ours, thresholds).value - profile,
        )
        gap, width = np.abs(np.concatenate(gaps)).max(), np.ptp(their_ends)
        plain = aggregates.percentile_interval(ours.scores)
        agrees &= gap < 1e-12 and np.abs(plain - their_ends).max() < MOST_MONTE_CARLO_ERROR * width
        widened = np.ptp(aggregates.stratified_interval(ours.scores)) / width
        print(
            f"| {name} | {gap:.0e} | {span(plain)} | {span(their_ends)} | {widened:.2f}× "
            f"| {span(improvement[1:], 2)} | {span(chance_ends, 2)} |",
            flush=True,
        )
    sys.exit(0 if agrees else "They disagree.")


def span(ends, decimals: int = 3) -> str:
    return f"{ends[0]:.{decimals}f} to {ends[1]:.{decimals}f}"


def experiment(draw: Draw, runs: int, envs: int, luck: float, random) -> dict[str, bool]:
    """Two methods on the same episodes, normalised as `compare` does it.

    `luck` is the spread of one run's returns over that of the runs. Half its variance is shared.
    """
    chance = -np.exp(random.normal(1.5, 0.5, envs))  # What random actions score.
    leads, shared = random.normal(1, 0.5, (envs, 1)), SHAPES["skewed"](random, (envs, 1, EPISODES))

    def play(lead) -> np.ndarray:
        noise = luck * (shared + SHAPES["skewed"](random, (envs, runs, EPISODES))) / np.sqrt(2)
        return (lead + draw(random, (envs, runs)))[..., None] + noise

    def population(lead) -> np.ndarray:
        """The scores of thousands of runs, each over as many episodes of its own."""
        noise = 1 - random.gamma(EPISODES, 1 / EPISODES, (envs, 4000))
        return np.array(ours.scaled(lead + draw(random, (envs, 4000)) + luck * noise / np.sqrt(2)))

    played = play(leads), play(0)
    scales = [scale_of([x, y, np.array([[z]])]) for x, y, z in zip(*played, chance, strict=True)]
    ours, theirs = (Sample(list(each), scales=scales) for each in played)
    many, others = population(leads), population(0)
    iqm, other_iqm = (aggregates.stratified_iqm(list(each)) for each in (many, others))
    median = np.median(many, axis=None, keepdims=True)[0]
    truths_and_ends = {
        "IQM": (iqm, ours.iqm().ci95),
        "plain bootstrap": (iqm, aggregates.percentile_interval(ours.scores)),
        "difference": (iqm - other_iqm, ours.less(theirs).ci95),
        "improvement": ((many > others).mean(), shares.improvement(ours, theirs)[1:]),
        "profile": (0.5, shares.profile(ours, median)[1:]),
    }
    return {name: np.all(low <= x <= high) for name, (x, (low, high)) in truths_and_ends.items()}


def coverage(trials: int, seed: int) -> None:
    """A cell is the range over the shapes. Seeds from 100 are for choosing a method."""
    aggregates.RESAMPLES, shares.RESAMPLES = 1_000, 200
    random, is_first = np.random.default_rng(seed), True
    for envs, luck in (1, 0.5), (1, 10), (3, 0.5), (3, 10), (10, 0.5):
        for runs in 3, 5, 10:
            found = [
                [experiment(draw, runs, envs, luck, random) for _ in range(trials)]
                for draw in SHAPES.values()
            ]
            if is_first:
                print(f"| environments | luck | runs | {' | '.join(found[0][0])} |")
                print("|--:" * (3 + len(found[0][0])) + "|")
                is_first = False
            rates = np.mean([[list(each.values()) for each in shape] for shape in found], axis=1)
            cells = (f"{100 * each.min():.0f}–{each.max():.0%}" for each in rates.T)
            print(f"| {envs} | {luck:g} | {runs} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["rliable", "coverage"])
    parser.add_argument("--python", default=sys.executable, help="One that has rliable.")
    parser.add_argument("--scores", type=Path, nargs="*", default=[])
    parser.add_argument("--trials", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.what == "rliable":
        against_rliable(options.python, options.scores)
    else:
        coverage(options.trials, options.seed)
