"""The audit's parameters and faults: each alone at several sizes, and two of them together."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from stalwart.auditing.audit.findings import Criterion, Edge, Point, Region, Sweep
from stalwart.errors import InputError, RunError
from stalwart.evaluation.sampler import Sampler
from stalwart.evaluation.scores import Score
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.env import Outcome
from stalwart.scenarios.faults import KINDS, parse_fault
from stalwart.scenarios.scenario import Case, Scenario

# Noise and bias in the sensors are tried beside the attacks, at each size of threat.
USUAL_FAULTS = {
    "delay": "1 2 4 8",
    "drop": "0.1 0.3 0.5 0.8",
    "action_delay": "1 2 4 8",
    "stuck": "0.1 0.3 0.5 0.8",
    "gain": "0.5 0.8 1.25 2",
    "lag": "1 2 4 8",
    "rate": "2% 5% 10% 20%",
    "action_noise": "2% 5% 10% 20%",
}
_FOLDERS = re.compile(r"""(?<![\w.])([A-Za-z]:)?[/\\]+([^/\\'":]+[/\\]+)+""")
SIZES_OF_A_RANGE = 9
SIDE_OF_A_REGION, EPISODES_A_CELL = 7, 20


@dataclass
class Sweeper:
    """Every point plays the same `seeds`. `longest` is the length of the longest usual episode.

    Attributes:
        stated: The outcomes of all that it has played under the stated conditions.
    """

    sampler: Sampler
    seeds: Sequence[int]
    longest: int
    say: Callable[[str], None]
    stated: list[Outcome] = field(default_factory=list)

    def sweeps(self, is_masked: bool) -> list[Sweep]:
        scenario = self.sampler.scenario
        plans = [
            ([c.at(size) for size in c.grid(SIZES_OF_A_RANGE)], c) for c in scenario.conditions
        ]
        sweeps = []
        for sizes, stated in [*plans, *((each, None) for each in _usual(scenario, is_masked))]:
            target, mildest = sizes[0].target, stated.mildest if stated else sizes[0].usual
            self.say(f"trying {target.name}")
            points = self._points([(each,) for each in sizes], self.seeds, stated is not None)
            mildest = None if mildest == math.inf else mildest
            sweeps.append(Sweep(target.option, target.name, stated is not None, mildest, points))
        return sweeps

    def region(self) -> Region | None:
        """Over the first two ranges. Any other conditions are drawn as stated."""
        conditions = self.sampler.scenario.conditions
        if len(ranges := [each for each in conditions if each.is_range]) < 2:
            return None
        across, down, *_ = ranges
        others = [each for each in conditions if each is not across and each is not down]
        self.say(f"trying {across.target.name} with {down.target.name}")
        rows = {}
        for row in map(down.at, down.grid(SIDE_OF_A_REGION)):
            cells = [(*others, row, across.at(size)) for size in across.grid(SIDE_OF_A_REGION)]
            rows[row.sizes] = self._points(cells, self.seeds[:EPISODES_A_CELL], is_stated=True)
        return Region(down.target.name, across.target.name, rows)

    def _points(
        self, cells: list[tuple[Condition, ...]], seeds: Sequence[int], is_stated: bool
    ) -> list[Point]:
        """Each is named for its last condition."""
        groups, points = [[Case(seed, cell) for seed in seeds] for cell in cells], []
        for result, (*_, last) in zip(self.sampler.play_each(groups), cells, strict=True):
            if isinstance(result, RunError):
                points.append(Point(last.low, last.sizes, None, last_line(result)))
            else:
                points.append(Point(last.low, last.sizes, Score.of(result.outcomes, self.longest)))
                self.stated += result.outcomes * is_stated
        return points


def last_line(error: RunError) -> str:
    """Which names the cause. It is for a page that others read, so it names no folder."""
    return _FOLDERS.sub("", str(error).splitlines()[-1][:1000])[:200]


def edges(sweeps: Sequence[Sweep], criterion: Criterion) -> list[Edge]:
    found = []
    for sweep in sweeps:
        for side in sweep.sides():
            first = next(
                (i for i, p in enumerate(side) if criterion.is_broken_by_change(p.score)), None
            )
            if first is not None:
                held = side[first - 1] if first else None
                found.append(
                    Edge(sweep.option, sweep.name, sweep.is_stated, side[first], held, side[-1])
                )
    return [edge for index, edge in enumerate(found) if edge not in found[:index]]


def _usual(scenario: Scenario, is_masked: bool) -> Iterator[list[Condition]]:
    """Those that apply, and that the user has not stated."""
    stated = {(each.target.option, each.target.name) for each in scenario.conditions}
    for name, sizes in USUAL_FAULTS.items():
        if ("--fault", name) not in stated and (KINDS[name].is_sensor or not is_masked):
            with suppress(InputError):  # It needs a quantity, or bounds, that the action lacks.
                yield [parse_fault(name, size, scenario.signals) for size in sizes.split()]
