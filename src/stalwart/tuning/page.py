"""A study's page: the result, which settings mattered, and every trial."""

from collections.abc import Callable, Iterator
from html import escape
from typing import Any

from stalwart.formatting import count, number
from stalwart.policy.secrets import shareable
from stalwart.tuning.finals import leaders
from stalwart.tuning.importance import CHANCE, FEWEST_TRIALS, importance
from stalwart.tuning.result import Tuned
from stalwart.tuning.sampling import positions
from stalwart.tuning.scatter import Dot, legend, round_numbers, scatter, score_axis
from stalwart.tuning.space import Dimension, Range, as_typed
from stalwart.tuning.study import PAGE, Study
from stalwart.tuning.trials import Trial
from stalwart.views.page import Cell, Row, definitions, paragraph, table, write_page

_WIDE, _NARROW = (1200, 260), (370, 200)
_MOST_NAMED_CHOICES, _LONGEST_TICK = 6, 14
_STYLE = """<style>
.study :is(th, td) { padding-left: 12px; overflow-wrap: normal; }
.study .words { text-align: left; overflow-wrap: anywhere; }
.study .rows { overflow-x: auto; }
.study .charts { margin-top: 12px; grid-template-columns: repeat(auto-fill, minmax(340px, 1fr)); }
.study .charts figure:first-child { grid-column: auto; }
</style>"""


def write_study_page(study: Study, result: Tuned | None) -> None:
    """Without a `result`, it shows the trials so far."""
    example, page = study.plan.example, _Page(study)
    title = f"Tuning {example.agent.name.upper()} on {shareable(example.factory.name)}"
    findings = result.lines() if result else ["No winner has been scored on fresh seeds yet."]
    sections = (
        f"<h1>{escape(title)}</h1>{paragraph(page.method())}",
        definitions("totals", _totals(study, result)),
        *map(paragraph, findings),
        "<h2>The search</h2>" + page.history() + page.finals(),
        "<h2>Which settings mattered</h2>" + page.settings(),
        f'<h2>Trials, best first</h2><div class="rows">{page.trials()}</div>',
        "<h2>The request</h2>" + definitions("settings", page.request()),
    )
    body = f'{_STYLE}<div class="study">{"".join(sections)}</div>'
    study.home.write(lambda: write_page(study.home.path / PAGE, title, body))


def _totals(study: Study, result: Tuned | None) -> dict[str, str]:
    best = next(iter(leaders(study.runs())), None)
    scores = {
        "Winner, on fresh seeds": result and result.score,
        "Defaults, on the same seeds": result and result.defaults and result.defaults.score,
        "Best trial, which flatters": best and best.score,
    }
    known = {name: number(score) for name, score in scores.items() if isinstance(score, float)}
    return known | {"Trials": str(len(study.runs()))}


class _Page:
    def __init__(self, study: Study) -> None:
        self._plan, self._trials = study.plan, study.runs()
        self._finalists = study.finalists()
        self._winner = self._finalists[0].trial if self._finalists else None
        self._finished = [trial for trial in self._trials if trial.state != "running"]
        self._axis = score_axis([score for score in map(_shown, self._trials) if score is not None])

    def method(self) -> str:
        settings = self._plan.example.settings
        attacked = ", under the stronger of two quick attacks" * self._plan.is_attacked
        limits = " Trials that keep the limits come first." * bool(settings.limits)
        episodes = count(settings.eval.episodes, "episode")
        return (
            f"A trial's score is its last policy's mean return over {episodes}{attacked}.{limits}"
        )

    def history(self) -> str:
        last = max(len(self._trials) - 1, 1)
        ticks = {n / last: f"{n:.0f}" for n in round_numbers(0, last) if n == int(n)}
        picture = scatter(self._dots(lambda trial: trial.number / last), ticks, self._axis, _WIDE)
        note = "A pruned trial shows its score when it stopped. Any below the axis lie at its foot."
        key = legend(set(map(self._look, self._finished)))
        return _figure("Score of each trial", note + key, picture)

    def finals(self) -> str:
        rows = [
            (
                str(each.trial.number),
                "; ".join(map(str, (each.trial, *each.repeats))),
                "" if each.score is None else number(each.score),
            )
            for each in self._finalists
        ]
        is_held = any(finalist.repeats for finalist in self._finalists)
        return table(["finalist", "score on each seed", "mean"], rows) * is_held

    def settings(self) -> str:
        space = self._plan.space
        shares = importance(space, self._trials)
        note = (
            "Each share is how much of the variance of the trials' ranks that setting predicts, "
            "beyond those above it. It holds within these ranges. With this many trials, a share "
            f"under {CHANCE / len(self._finished):.0%} may be chance."
            if shares
            else f"That takes at least {FEWEST_TRIALS} trials, whose results differ."
        )
        rows = [list(self._setting_row(key, shares)) for key in shares or space]
        header = ["setting", "searched", "default", "winner", *["share"] * bool(shares)]
        figures = "".join(self._chart(key, shares) for key in shares or space)
        return f'{paragraph(note)}{table(header, rows)}<section class="charts">{figures}</section>'

    def trials(self) -> str:
        has_limits = self._plan.example.scenario is not None
        header = ["trial", "score", *["violations"] * has_limits, *self._plan.space, "seconds"]
        rows: list[Row] = []
        for trial in sorted(self._trials, key=lambda trial: trial.standing, reverse=True):
            score, crossed = _shown(trial), str(trial.marks[-1].violations) if trial.marks else ""
            cells = [str(trial.number), "" if score is None else number(score)]
            cells += [crossed] * has_limits + [
                _text(trial.settings[key]) for key in self._plan.space
            ]
            rows.append([*cells, f"{trial.seconds:.1f}", Cell(_ending(trial), "words")])
        return table([*header, Cell("ending", "words")], rows)

    def request(self) -> dict[str, str]:
        entries = self._plan.describe().items()
        return {k: _text(v) for k, v in entries if v is not None and not k.startswith("--search")}

    def _setting_row(self, key: str, shares: dict[str, float]) -> Iterator[str]:
        dimension, defaults = self._plan.space[key], self._plan.defaults
        yield key
        if isinstance(dimension, Range):
            scale = {"log": ", logarithmic", "horizon": ", logarithmic in 1 − x"}
            yield f"{dimension.low:g} to {dimension.high:g}{scale.get(dimension.scale, '')}"
        else:
            yield ", ".join(map(_text, dimension.examples))
        yield _text(defaults[key]) if defaults else ""
        yield _text(self._winner.settings[key]) if self._winner else ""
        if shares:
            yield f"{shares[key]:.0%}"

    def _chart(self, key: str, shares: dict[str, float]) -> str:
        dimension = self._plan.space[key]

        def across(trial: Trial) -> float:
            place = positions({key: dimension}, trial.settings)[key]
            return (
                place if isinstance(dimension, Range) else (place + 0.5) / len(dimension.examples)
            )

        picture = scatter(self._dots(across), _ticks(dimension), self._axis, _NARROW)
        return _figure(key, f"{shares[key]:.0%}" if shares else "", picture)

    def _dots(self, across: Callable[[Trial], float]) -> list[Dot]:
        return [
            Dot(across(trial), _shown(trial), self._look(trial), f"Trial {trial.number}: {trial}")
            for trial in self._finished
        ]

    def _look(self, trial: Trial) -> str:
        if trial is self._winner:
            return "winner"
        return (
            "broke limits" if trial.state == "complete" and trial.marks[-1].excess else trial.state
        )


def _ticks(dimension: Dimension) -> dict[float, str]:
    if isinstance(dimension, Range):
        values = (dimension.at(part / 4) for part in range(5))
        return {dimension.position(value): f"{value:.5g}" for value in values}
    choices = dimension.examples
    shown = list(enumerate(choices))[:: -(-len(choices) // _MOST_NAMED_CHOICES)]
    return {(i + 0.5) / len(choices): _text(value)[:_LONGEST_TICK] for i, value in shown}


def _shown(trial: Trial) -> float | None:
    return trial.marks[-1].score if trial.state in ("complete", "pruned") else None


def _ending(trial: Trial) -> str:
    if trial.state == "pruned":
        return f"pruned at step {trial.steps:,}"
    return {"running": "unfinished", "failed": f"failed: {trial.cause}"}.get(trial.state, "")


def _text(value: Any) -> str:
    return as_typed(shareable(value))


def _figure(title: str, caption: str, picture: str) -> str:
    """All but the `title` is HTML."""
    return f"<figure><figcaption><b>{escape(title)}</b> {caption}</figcaption>{picture}</figure>"
