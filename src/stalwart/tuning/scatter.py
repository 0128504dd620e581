"""Trials' scores as SVG. A study's page is rewritten often, and so does without Plotly's 5 MB."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

import numpy as np

from stalwart.views.curves import style

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 22, 10, 24
_TEXT = 'font-size="11" fill="#454b54"'
LOOKS = {
    "complete": f'r="4" fill="{style(0)[0]}" fill-opacity="0.75"',
    "winner": f'r="6" fill="{style(2)[0]}" stroke="#1c2128"',
    "broke limits": f'r="4" fill="{style(1)[0]}" fill-opacity="0.75"',
    "pruned": 'r="3.5" fill="white" stroke="#8a929c"',
    "failed": 'r="2.5" fill="#1c2128"',
}


class Dot(NamedTuple):
    """`x` runs from 0 to 1. A dot with no score, or one below the axis, lies at its foot."""

    x: float
    score: float | None
    look: str
    note: str


def score_axis(scores: Sequence[float]) -> tuple[float, float]:
    """Its ends. A few trials that went badly wrong must not flatten the rest."""
    if not scores:
        return 0.0, 1.0
    lower, upper = np.quantile(scores, [0.25, 1]).tolist()
    low = max(min(scores), lower - 2 * (upper - lower)) if upper > lower else min(scores)
    margin = 0.06 * (upper - low) or 0.1 * abs(upper) or 1.0
    return low - margin, upper + margin


def round_numbers(low: float, high: float) -> list[float]:
    """Three to seven of them, between these ends."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 3))
    step = next(unit * n for n in (1, 2, 5, 10) if (high - low) / (unit * n) <= 7)
    return [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def scatter(
    dots: Sequence[Dot], ticks: dict[float, str], axis: tuple[float, float], size: tuple[int, int]
) -> str:
    (width, height), (low, high) = size, axis

    def across(x: float) -> str:
        return f"{_LEFT + 8 + x * (width - _LEFT - _RIGHT - 8):.1f}"

    def down(score: float | None) -> str:
        share = 0 if score is None else max((score - low) / (high - low), 0)
        return f"{height - _BOTTOM - share * (height - _TOP - _BOTTOM):.1f}"

    parts = [
        f'<path d="M{_LEFT} {down(y)}H{width}" stroke="#eceef1"/><text x="{_LEFT - 4}" '
        f'y="{down(y)}" dy="4" text-anchor="end" {_TEXT}>{y:.5g}</text>'
        for y in round_numbers(low, high)
    ]
    parts += [
        f'<text x="{across(x)}" y="{height - 4}" text-anchor="middle" {_TEXT}>{escape(text)}</text>'
        for x, text in ticks.items()
    ]
    parts += [
        f'<circle cx="{across(dot.x)}" cy="{down(dot.score)}" {LOOKS[dot.look]}>'
        f"<title>{escape(dot.note)}</title></circle>"
        for dot in sorted(dots, key=lambda dot: dot.look == "winner")
    ]
    return f'<svg viewBox="0 0 {width} {height}" role="img">{"".join(parts)}</svg>'


def legend(looks: set[str]) -> str:
    return " ".join(
        f'<svg width="26" height="15"><circle cx="16" cy="8" {look}/></svg>{name}'
        for name, look in LOOKS.items()
        if name in looks
    )
