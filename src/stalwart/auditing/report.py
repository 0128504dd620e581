"""An audit as a page that opens offline, or as a picture."""

from collections.abc import Callable, Iterator, Mapping
from html import escape
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.auditing.findings import Assessment, Audit, Level, number, preamble
from stalwart.auditing.registry import ATTACKS
from stalwart.policy.secrets import shareable
from stalwart.views import page, pictures
from stalwart.views.curves import Chart, Curve

PAGES = (".html", *pictures.PICTURES)
MOST_FEATURES = 8


def write_report(audit: Audit, path: Path) -> None:
    charts = list(_charts(audit))
    if path.suffix.lower() != ".html":
        pictures.save(pictures.draw_row(charts[:2]), path)
        return
    title = f"Audit on {shareable(audit.env)}"
    body = [
        f"<h1>{escape(title)}</h1>",
        *(f"<p>{escape(line)}</p>" for line in preamble(audit).splitlines()),
        f'<section class="verdicts">{"".join(map(_verdict, audit.policies))}</section>',
        page.places(charts),
        *(_details(assessment) for assessment in audit.policies),
    ]
    # Any sentence may name the environment, by a path on this machine.
    text = "".join(body).replace(escape(audit.env), escape(shareable(audit.env)))
    page.write_page(path, title, text, charts)


def _verdict(assessment: Assessment) -> str:
    items = "".join(f"<li>{escape(sentence)}</li>" for sentence in assessment.sentences())
    return f"<div><h2>{escape(assessment.label)}</h2><ul>{items}</ul></div>"


def _charts(audit: Audit) -> Iterator[Chart]:
    against = f"ε ({audit.scale})"

    def by_eps(quantity: str, note: str, read: Callable[[Level], float | None]) -> Iterator[Chart]:
        curves = [
            _curve(
                each.label, {v.eps: y for v in each.levels if (y := read(v)) is not None and v.eps}
            )
            for each in audit.policies
        ]
        if any(len(curve.x) for curve in curves):
            yield Chart(quantity, against, curves, note, has_legend=True, is_logarithmic=True)

    def by_size(
        quantity: str, against: str, read: Callable[[Assessment], Mapping[Any, float]]
    ) -> Chart:
        curves = [_curve(each.label, {0: each.natural, **read(each)}) for each in audit.policies]
        return Chart(quantity, against, curves, has_legend=True)

    naturals = ", ".join(f"{each.label} {number(each.natural)}" for each in audit.policies)
    yield from by_eps("Return under the worst attack", f"natural: {naturals}", lambda v: v.worst)
    yield from by_eps("Certified share of states", "proven", lambda v: v.certified_rate)
    yield from by_eps("Largest change of action", "proven", lambda v: v.largest_deviation)
    yield from by_eps("Return under noise", "Gaussian", lambda v: v.faults["noise"])
    yield from by_eps("Return under bias", "constant", lambda v: v.faults["bias"])
    yield by_size("Return under delay", "Steps", lambda each: each.delay)
    yield by_size("Return with lost readings", "Share lost", lambda each: each.dropped)


def _curve(label: str, points: Mapping[float, float]) -> Curve:
    return Curve(label, np.array(list(points), float), np.array(list(points.values())))


def _details(assessment: Assessment) -> str:
    levels = assessment.levels
    names = [name for name in ATTACKS if any(name in level.attacks for level in levels)]

    def row(level: Level) -> list[str]:
        returns = (number(level.attacks[n]) if n in level.attacks else "–" for n in names)
        last = number(level.faults["bias"]), number(level.worst)
        return [f"{level.eps:.4g}", number(assessment.natural), *returns, *last]

    tables = page.table(["ε", "natural", *names, "bias", "worst so far"], list(map(row, levels)))
    if features := list(assessment.sensitivity.items())[:MOST_FEATURES]:
        eps = assessment.breaks_at or levels[-1].eps
        header = [f"When only this is off by ε = {eps:g}", *(name for name, _ in features)]
        tables += page.table(
            header, [["the action changes by", *(f"{c:.1%}" for _, c in features)]]
        )
    return f"<h2>{escape(assessment.label)}: each attack, and each feature</h2>{tables}"
