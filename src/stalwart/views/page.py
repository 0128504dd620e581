"""HTML pages of interactive charts, each one file that needs no network.

The figures' JSON is written here: importing Plotly's classes would take longer than a short run.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from plotly.offline import get_plotlyjs

from stalwart.files import replacing
from stalwart.views.curves import Chart, Curve, style

_PLOTLY = get_plotlyjs().encode()  # Now, or its text would add to the peak of a run's memory.
_DASHES = ("solid", "dash", "dot", "dashdot")
_AXIS = {"gridcolor": "#eceef1", "zeroline": False, "automargin": True, "exponentformat": "SI"}
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def write_page(path: Path, title: str, body: str, charts: Sequence[Chart] = ()) -> None:
    """Write a page. `body` is HTML, and holds the `places` of the `charts`."""
    head = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<link rel="icon" href="data:,"><title>{escape(title)}</title>\n'
        f"<style>{_asset('page.css')}</style></head>\n<body><main>{body}</main>\n"
    )
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(head.encode(errors="replace"))
        if charts:
            data = json.dumps([_figure(chart) for chart in charts], separators=(",", ":"))
            data = data.replace("<", "\\u003c")  # Nothing in it can close the script.
            file.writelines([b"<script>", _PLOTLY, b"</script>\n"])
            file.write(f"<script>const figures = {data};\n{_asset('page.js')}</script>\n".encode())
        file.write(b"</body></html>\n")


def places(charts: Sequence[Chart]) -> str:
    figures = (
        f"<figure><figcaption><b>{escape(chart.quantity)}</b> {escape(chart.note)}</figcaption>"
        '<div class="chart"></div></figure>'
        for chart in charts
    )
    return f'<section class="charts">{"".join(figures)}</section>'


def paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def definitions(kind: str, entries: Mapping[str, str]) -> str:
    items = (f"<div><dt>{escape(k)}</dt><dd>{escape(v)}</dd></div>" for k, v in entries.items())
    return f'<dl class="{kind}">{"".join(items)}</dl>'


class Cell(NamedTuple):
    """Of a table. Its `kind` is its classes in the style sheet."""

    text: str
    kind: str = ""


Row = list[str | Cell]


def table(header: Sequence[str | Cell], rows: Sequence[Sequence[str | Cell]]) -> str:
    def row(cells: Sequence[str | Cell], tag: str) -> str:
        styled = (cell if isinstance(cell, Cell) else Cell(cell) for cell in cells)
        parts = (f'<{tag} class="{kind}">{escape(text)}</{tag}>' for text, kind in styled)
        return f"<tr>{''.join(parts)}</tr>".replace(' class=""', "")

    body = "".join(row(cells, "td") for cells in rows)
    return f"<table><thead>{row(header, 'th')}</thead>{body}</table>"


def _figure(chart: Chart) -> dict[str, Any]:
    layout: dict[str, Any] = {
        "xaxis": {**_AXIS, "title": {"text": _text(chart.against)}, "rangemode": "tozero"},
        "yaxis": {**_AXIS, "minexponent": 4},
        "margin": {"l": 48, "r": 12, "t": 8, "b": 40},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#454b54"},
        "showlegend": chart.has_legend,
        "hovermode": "closest" if chart.has_legend else "x",
    }
    if chart.is_logarithmic:
        ticks = {"tickvals": chart.ticks, "ticktext": [f"{x:.3g}" for x in chart.ticks]}
        layout["xaxis"] |= {"type": "log", **ticks}
    traces = [trace for pair in enumerate(chart.curves) for trace in _traces(*pair)]
    if chart.limit:
        name, level = chart.limit
        line = {"color": "#b00020", "width": 1.5, "dash": "dash"}
        across = {"xref": "paper", "x0": 0, "x1": 1, "y0": level, "y1": level}
        layout["shapes"] = [{"type": "line", "line": line, **across}]
        place = {"xref": "paper", "x": 1, "xanchor": "right", "y": level, "yanchor": "bottom"}
        font = {"color": line["color"]}
        layout["annotations"] = [{"text": _text(name), "showarrow": False, "font": font, **place}]
    return {"data": traces, "layout": layout}


def _traces(index: int, curve: Curve) -> Iterator[dict[str, Any]]:
    colour, dash = style(index)
    shared = {"legendgroup": str(index), "name": _text(curve.label)}
    for low, high, opacity in curve.bands:
        yield shared | {
            "x": _numbers(np.r_[curve.x, curve.x[::-1]]),
            "y": _numbers(np.r_[low, high[::-1]]),
            "mode": "none",
            "fill": "toself",
            "fillcolor": f"{colour}{round(255 * opacity):02x}",
            "hoverinfo": "skip",
            "showlegend": False,
        }
    yield shared | {
        "x": _numbers(curve.x),
        "y": _numbers(curve.y),
        "mode": "lines+markers" if curve.shows_points else "lines",
        "line": {"color": colour, "width": 2, "dash": _DASHES[dash]},
        "marker": {"size": 5},
        "hoverinfo": "x+y+name" if curve.label else "x+y",
        "hoverlabel": {"namelength": -1},
    }


def _numbers(values: np.ndarray) -> list[float]:
    return [float(f"{value:.7g}") for value in values.tolist()]


def _text(text: str) -> str:
    """Plotly reads tags, entities and TeX in its labels."""
    return escape(text, quote=False).replace("$", "&#36;")


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")
