"""`plot`: curves that compare runs and other tools' logs."""

import os
import warnings
from collections import Counter
from collections.abc import Sequence, Set
from contextlib import closing
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from stalwart.errors import InputError
from stalwart.files import PathLike, replacing
from stalwart.interop.logs.episodes import write_monitor
from stalwart.interop.logs.histories import SEED_SUFFIX, History
from stalwart.interop.logs.scalars import EVAL
from stalwart.interop.logs.search import find_histories
from stalwart.settings import PositiveCount, Settings
from stalwart.storage.logs import CsvLog
from stalwart.views import page, pictures
from stalwart.views.curves import Chart, Curve, moving_mean, over_seeds, thinned

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_SYNONYMS = {"r": "return", "l": "length", "eval": f"{EVAL}return_mean"}
_TITLES = {
    "return": "Episode return",
    "length": "Episode length",
    f"{EVAL}return_mean": "Evaluation return",
}
_Points = dict[str, tuple[np.ndarray, np.ndarray]]


class Series(NamedTuple):
    """The totals of one run or log, over all its training episodes.

    For a log of values by step they are its last step and the mean of its points, and it may not
    have counted its episodes.
    """

    label: str
    episodes: int | None
    steps: int
    return_mean: float | None

    def cells(self) -> list[str]:
        mean = "none" if self.return_mean is None else f"{self.return_mean:,.4f}"
        episodes = "unknown" if self.episodes is None else f"{self.episodes:,}"
        return [self.label, episodes, f"{self.steps:,}", mean]


SERIES_HEADER = ("Log", "Episodes", "Steps", "Mean return")


@dataclass(frozen=True)
class Plot:
    """What `plot` read and drew. A notebook shows it as a picture.

    Attributes:
        series: The `label`, `episodes`, `steps` and `return_mean` of each run or log.
    """

    series: list[Series]
    _chart: Chart = field(repr=False)

    def figure(self) -> "Figure":
        """The curves as a new Matplotlib figure."""
        return pictures.draw_chart(self._chart)

    def _repr_html_(self) -> str:
        return pictures.as_html(self.figure(), self._chart.quantity)


class _Request(Settings):
    x: Literal["steps", "episodes", "time"]
    y: str
    smooth: PositiveCount | None


def plot(
    *paths: PathLike,
    out: PathLike | None = None,
    y: str = "return",
    x: str = "steps",
    smooth: int | None = None,
    group: bool = True,
    labels: Sequence[str] = (),
) -> Plot:
    """Compare runs and other tools' logs on one chart.

    Args:
        paths: Run folders, the logs of SB3, RLlib, TensorBoard and Gym, or folders of any of them.
        out: A file to write: `.html`, `.png`, `.pdf`, `.svg`, or `.csv` for the curves' numbers.
            A name that ends in `monitor.csv` gets one log's episodes, in that format.
        y: `return`, `length`, `eval`, or any other logged column.
        x: `steps`, `episodes` or `time`.
        smooth: How many rows each point averages. By default up to 100 episodes, or 1 other row.
        group: Whether the seeds of an experiment make one curve, with its 95% interval.
        labels: A name for each curve, in order.
    """
    request = _Request.parse({"x": x, "y": y, "smooth": smooth})
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError("plot() takes one or more paths, such as plot(run.path, 'logs/').")
    kinds = ".html", *pictures.PICTURES, ".csv"
    target = None if out is None else pictures.destination(out, kinds)
    found = [history for path in paths for history in find_histories(Path(path).expanduser())]
    unique = list({history.path.resolve(): history for history in found}.values())
    histories = dict(zip(_short_names([h.path for h in unique]), unique, strict=True))
    chart = _chart(histories, request, group, [labels] if isinstance(labels, str) else labels)
    series = [Series(label, *history.totals()) for label, history in histories.items()]
    if target is not None:
        _write(target, chart, series, unique)
    return Plot(series, chart)


def _chart(
    histories: dict[str, History], request: _Request, group: bool, labels: Sequence[str]
) -> Chart:
    name = _SYNONYMS.get(name := request.y.strip().lower(), name)
    points = _points(histories, name, request.x)
    per_episode = {k: histories[k] for k in points if histories[k].is_per_episode(name)}
    if request.x == "steps" or name == "length":
        _require_one_unit(per_episode)
    points, smoothing = _smoothed(points, per_episode.keys(), request.smooth)
    against, scale = request.x.capitalize(), 1
    if request.x == "time":
        longest = max((x.max() for x, _ in points.values()), default=0)
        units = ("Hours", 3600), ("Minutes", 60), ("Seconds", 1)
        against, scale = next(pair for pair in units if longest > 3 * pair[1] or pair[1] == 1)
    curves = [thinned(label, x / scale, y) for label, (x, y) in points.items()]
    if group:
        curves = _grouped(curves, histories)
    if labels:
        if len(labels) != len(curves):
            names = ", ".join(curve.label for curve in curves)
            raise InputError(
                f"Give one label for each curve, of which there are {len(curves)}: {names}."
            )
        curves = [Curve(new, c.x, c.y, c.bands) for new, c in zip(labels, curves, strict=True)]
    notes = [smoothing] * bool(smoothing)
    if name in ("return", "length") and any(each.is_offline for each in histories.values()):
        notes.append("offline runs: evaluations, by gradient step")
    if any(curve.bands for curve in curves):
        notes.append("interquartile mean over seeds, with its 95% interval")
    return Chart(_TITLES.get(name, name), against, curves, "; ".join(notes), has_legend=True)


def _smoothed(points: _Points, per_episode: Set[str], asked: int | None) -> tuple[_Points, str]:
    """With a note of how. Unless asked, only episodes are: other logs hold means already."""
    sizes = [len(points[label][0]) for label in per_episode]
    most = max(np.median(sizes or 0) / 20, 1)
    window = asked or max(size for size in (1, 5, 10, 20, 50, 100) if size <= most)
    smoothed = {
        label: (x, moving_mean(y, window if asked or label in per_episode else 1))
        for label, (x, y) in points.items()
    }
    others = "rows" if asked else "episodes, if logged"
    unit = "episodes" if len(per_episode) == len(points) else others
    return smoothed, f"mean of the last {window:,} {unit}" * (window > 1)


def _points(histories: dict[str, History], name: str, against: str) -> _Points:
    having = [label for label, history in histories.items() if history.has(name)]
    if not having:
        known = dict.fromkeys(name for history in histories.values() for name in history.names())
        missing = "evaluations" if name == _SYNONYMS["eval"] else f"a column {name!r}"
        choices = f"Choose from: {', '.join(known):.2000}" if known else "They hold no scalars"
        raise InputError(f"No log has {missing}. {choices}.")
    points = {label: histories[label].column(name, against) for label in having}
    points = {label: pair for label, pair in points.items() if len(pair[0])}
    for label in histories:
        if label not in points:
            warnings.warn(f"{label} has logged no {name}, so it has no curve.", stacklevel=4)
    return points


def _require_one_unit(histories: dict[str, History]) -> None:
    """How many frames make a step is not in a log, so one cannot be turned into the other."""
    ours = [label for label, history in histories.items() if history.is_game and history.is_ours]
    for label, history in histories.items():
        if ours and history.is_game and not history.is_ours:
            raise InputError(
                f"{ours[0]} counts the agent's steps, but other tools' Atari logs, such as "
                f"{label}, count the emulator's. Compare returns with --x episodes or --x time."
            )


def _grouped(curves: list[Curve], histories: dict[str, History]) -> list[Curve]:
    experiments: dict[tuple[str, int], list[Curve]] = {}
    repeats: Counter[tuple[str, str]] = Counter()
    for curve in curves:
        history = histories[curve.label]
        # A seed that comes twice is no new evidence, so it starts another group.
        repeats[key := (history.experiment, history.seed)] += 1
        experiments.setdefault((history.experiment, repeats[key]), []).append(curve)
    stems = [{SEED_SUFFIX.sub("", c.label) for c in seeds} for seeds in experiments.values()]
    result = []
    for seeds, own in zip(experiments.values(), stems, strict=True):
        name = min(own) if len(own) == stems.count(own) == 1 else f"{seeds[0].label}, …"
        label = f"{name} ({len(seeds)} seeds)"
        summary = over_seeds(label, seeds) if len(seeds) > 1 else None
        result += seeds if summary is None else [summary]
        if summary is not None and summary.x[-1] < max(c.x.max() for c in seeds) / 2:
            shortest = min(seeds, key=lambda curve: curve.x.max()).label
            warnings.warn(f"{label} ends early, where {shortest} does.", stacklevel=4)
    return result


def _short_names(paths: list[Path]) -> list[str]:
    """The paths without the folders that all share, and without the usual endings."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]  # noqa: PTH100
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*parts, strict=False))))
    names = []
    for own in parts:
        # A name such as `seed-0` or `0.monitor.csv` says little without its folder's.
        stem = own[-1].removesuffix(".stats.json").removesuffix("monitor.csv").rstrip("._-")
        is_vague = not SEED_SUFFIX.sub("", stem).strip("0123456789")
        names.append(
            "/".join(filter(None, [*own[min(shared, len(own) - 1 - is_vague) : -1], stem]))
        )
    return names if len(set(names)) == len(names) else [str(path) for path in paths]


def _write(path: Path, chart: Chart, series: list[Series], histories: list[History]) -> None:
    suffix, is_conversion = path.suffix.lower(), path.name.lower().endswith("monitor.csv")
    if is_conversion and len(histories) > 1:
        raise InputError(
            f"{path} can hold the episodes of one log, but there are {len(histories)}."
        )
    if is_conversion:
        if (episodes := histories[0].episodes) is None:
            raise InputError(f"{histories[0].path} logs no single episodes to write in {path}.")
        write_monitor(path, episodes)
    elif suffix == ".csv":
        _write_numbers(path, chart)
    elif suffix == ".html":
        body = page.places([chart]) + page.table(SERIES_HEADER, [each.cells() for each in series])
        page.write_page(path, chart.quantity, body, [chart])
    else:
        pictures.save(pictures.draw_chart(chart), path)


def _write_numbers(path: Path, chart: Chart) -> None:
    columns = ["curve", chart.against.lower(), "value", "low", "high"]
    with replacing(path) as scratch, closing(CsvLog(scratch, columns, 0)) as file:
        for curve in chart.curves:
            interval = curve.bands[0][:2] if curve.bands else [np.full(len(curve.x), None)] * 2
            rows = np.column_stack([curve.x, curve.y, *interval]).tolist()
            file.append([[curve.label, *row] for row in rows])
