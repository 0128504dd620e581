"""A run at a glance: its `report.html`, and what a notebook shows of it."""

from collections import defaultdict
from html import escape
from typing import Any

import numpy as np

from stalwart.policy.secrets import shareable
from stalwart.storage.config import flattened
from stalwart.storage.folder import RunFolder
from stalwart.storage.run_config import read_run_config
from stalwart.storage.tail import Tail
from stalwart.views import page, pictures
from stalwart.views.curves import Band, Chart, Curve, Envelope
from stalwart.views.progress import clock_time

_EPISODE_BINS = 128
_TITLES = {
    "entropy": "Exploration: entropy",
    "epsilon": "Exploration: ε",
    "kl": "KL divergence",
    "lr": "Learning rate",
    "steps_per_second": "Speed (steps/s)",
}
_NOT_CHARTED = ("steps", "episodes", "updates", "seconds", "return_mean", "length_mean")


class Report:
    """Reads only what the logs have gained, and keeps summaries of a fixed size."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._config = folder, read_run_config(folder.config)
        self._monitor = Tail(folder.monitor, only=("r", "l"))
        self._returns, self._lengths = Envelope(_EPISODE_BINS), Envelope(_EPISODE_BINS)
        self._episode_steps = 0.0
        self._progress, self._evals = _Columns(Tail(folder.progress)), _Columns(Tail(folder.evals))

    def write(self, is_training: bool) -> None:
        charts = self._charts()
        shown = {**shareable(self._config.settings), "versions": self._config.versions}
        settings = {key: _as_text(value) for key, value in flattened(shown).items()}
        body = (
            f"<h1>{escape(self._title)}</h1><p>{escape(self._folder.path.resolve().name)}"
            + '<span class="training"> · training</span>' * is_training
            + f"</p>{page.definitions('totals', self._totals())}{page.places(charts)}"
            + f"<h2>Settings</h2>{page.definitions('settings', settings)}"
        )
        page.write_page(self._folder.report, self._title, body, charts)

    def for_notebook(self, most_charts: int | None = None) -> str:
        """HTML with no script, which every notebook viewer shows."""
        charts = self._charts()[:most_charts]
        totals = " · ".join(f"{name}: {value}" for name, value in self._totals().items())
        picture = pictures.as_html(pictures.draw_charts(charts), "Curves") if charts else ""
        where = escape(str(self._folder.path))
        return f"<p><b>{escape(self._title)}</b>, in {where}<br>{escape(totals)}</p>{picture}"

    @property
    def _title(self) -> str:
        env = shareable(self._config.environment) or "a custom environment"
        agent = str(self._config.agent).rpartition(":")[2]
        return f"{agent.upper() if agent.isidentifier() else 'A custom agent'} on {env}"

    def _charts(self) -> list[Chart]:
        self._catch_up()
        spread = "mean and min–max"
        charts = [
            ("Evaluation return", self._evaluations(), "mean, ±1 standard deviation and min–max"),
            ("Training return", self._returns.curve(), spread),
            ("Episode length", self._lengths.curve(), spread),
        ]
        logged = [name for name in self._progress.envelopes if name not in _NOT_CHARTED]
        for name in sorted(logged, key=lambda name: (name == "steps_per_second", name == "lr")):
            title = name if "." in name else name.replace("_", " ").capitalize()
            charts.append((_TITLES.get(name, title), self._progress.envelopes[name].curve(), ""))
        return [Chart(title, "Steps", [c], note) for title, c, note in charts if len(c.x)]

    def _catch_up(self) -> None:
        self._progress.catch_up()
        self._evals.catch_up()
        for block in self._monitor.read():
            steps = self._episode_steps + np.cumsum(block["l"])
            self._returns.add(steps, block["r"])
            self._lengths.add(steps, block["l"])
            self._episode_steps = steps[-1]

    def _evaluations(self) -> Curve:
        names = ("return_mean", "return_std", "return_min", "return_max")
        mean, std, low, high = (self._evals.envelopes[name].curve() for name in names)
        extremes = Band(low.bands[0].low, high.bands[0].high, 0.1)
        return Curve("", mean.x, mean.y, (extremes, Band(mean.y - std.y, mean.y + std.y)))

    def _totals(self) -> dict[str, str]:
        totals = {}
        if last := self._evals.latest:
            totals["Evaluation return"] = f"{last['return_mean']:,.2f} ± {last['return_std']:,.2f}"
        if last := self._progress.latest:
            if self._config.is_offline:
                totals["Gradient steps"] = f"{last['steps']:,.0f}"
            else:
                totals["Steps"] = f"{last['steps']:,.0f}"
                totals["Episodes"] = f"{last['episodes']:,.0f}"
            totals["Time"] = clock_time(last["seconds"])
            totals["Speed"] = f"{last['steps_per_second']:,.0f} steps/s"
        return totals


class _Columns:
    """Each column of a log against its steps, and its latest row."""

    def __init__(self, tail: Tail) -> None:
        self._tail = tail
        self.envelopes: defaultdict[str, Envelope] = defaultdict(Envelope)
        self.latest: dict[str, float] = {}

    def catch_up(self) -> None:
        for block in self._tail.read():
            for name, values in block.items():
                self.envelopes[name].add(block["steps"], values)
                self.latest[name] = values[-1]


def _as_text(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
