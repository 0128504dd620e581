"""A comparison as a page that opens offline."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np

from stalwart.comparing import tables
from stalwart.comparing.analysis import round_numbers
from stalwart.comparing.findings import Findings, Profile, Row
from stalwart.views import page
from stalwart.views.curves import Band, Chart, Curve, style
from stalwart.views.page import Cell


def write_report(found: Findings, path: Path) -> None:
    names = [each.name for each in found.environments]
    title = (
        f"Comparison on {' and '.join(names) if len(names) < 3 else f'{len(names)} environments'}"
    )
    labels = list(dict.fromkeys(row.label for row in (*found.overall, *found.rows)))
    colours = {label: style(index)[0] for index, label in enumerate(labels)}
    curves, note = list(map(_curve, found.profiles)), "with 95% intervals at each point"
    charts = [Chart("Share of runs above", tables.quantity(found), curves, note, True)] * bool(
        curves
    )
    each_env = (
        f"<h3>{escape(name)}</h3>" * (len(names) > 1)
        + _intervals([row for row in found.rows if row.env == name], colours)
        for name in names
    )
    body = [
        f"<h1>{escape(title)}</h1>",
        "<p>A bar is a 95% interval around the interquartile mean, and a dot is a run.</p>",
        _section(tables.overall(found), _intervals(found.overall, colours)),
        _section(tables.returns(found), "".join(each_env)),
        *(page.paragraph(each, "lead") for each in tables.notes(found)),
        _section(tables.improvement(found)),
        f'<div class="whole"><h2>Performance profiles</h2>{page.places(charts)}</div>'
        * len(charts),
        _section(tables.scales(found)),
    ]
    page.write_page(path, title, f'<article class="audit">{"".join(body)}</article>', charts)


def _section(table: tables.Table, picture: str = "") -> str:
    if not table.rows:
        return ""
    header, *rows = (
        [Cell(text, "words" * (index < table.words)) for index, text in enumerate(row)]
        for row in (table.header, *table.rows)
    )
    heading = f"<h2>{escape(table.title)}</h2>{page.paragraph(table.note)}"
    return heading + page.table(header, rows) + picture


def _intervals(rows: Sequence[Row], colours: dict[str, str]) -> str:
    """Each method's runs and interval, on one axis."""
    if not rows:
        return ""
    ends = [row.ci95 or row.episodes_ci95 or (row.iqm, row.iqm) for row in rows]
    values = np.concatenate([*ends, *(row.scores for row in rows)])
    least, width = values.min(), np.ptp(values) or 1

    def at(value: float) -> str:
        return f"{100 * (value - least) / width:.2f}%"

    lines = []
    for row, (low, high) in zip(rows, ends, strict=True):
        marks = [
            f'<rect x="{at(low)}" width="{at(least + high - low)}" y="3" height="14"/>',
            *(f'<circle cx="{at(score)}" cy="10" r="2.5"/>' for score in row.scores),
            f'<line x1="{at(row.iqm)}" x2="{at(row.iqm)}" y1="1" y2="19"/>',
        ]
        label = escape(row.label) + tables.ONE_RUN * tables.has_one_run(row)
        lines.append(
            f'<span>{label}</span><svg color="{colours[row.label]}">{"".join(marks)}</svg>'
        )
    ticks = (each for each in round_numbers(values) if least <= each <= values.max())
    axis = "".join(f'<text x="{at(x)}" y="13">{x:,.10g}</text>' for x in ticks)
    return f'<div class="intervals">{"".join(lines)}<span></span><svg>{axis}</svg></div>'


def _curve(profile: Profile) -> Curve:
    ends = np.array(profile.ci95 or [])
    bands = (Band(ends[:, 0], ends[:, 1], 0.08),) if len(ends) else ()
    return Curve(profile.label, np.array(profile.thresholds), np.array(profile.shares), bands)
