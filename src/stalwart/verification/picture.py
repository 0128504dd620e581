"""The reachable tube, with the limits and some real episodes."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stalwart.formatting import count, down
from stalwart.verification import sides
from stalwart.verification.findings import Verification
from stalwart.verification.over_time import Search
from stalwart.verification.replays import Episode
from stalwart.views import pictures
from stalwart.views.curves import style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS = 6
_EPISODES, _MOST_STEPS_PLAYED = 10, 5_000
_BLUE, _RED, _GREY = style(0)[0], style(1)[0], "#454b54"


class _Tube(NamedTuple):
    ends: np.ndarray
    label: str


def draw(search: Search, result: Verification) -> "Figure":
    """A panel for each left side. Limits that differ only in their bounds share one."""
    panels: dict[Any, list[int]] = {}
    for index, limit in enumerate(search.watched):
        panels.setdefault((limit.terms, limit.offset), []).append(index)
    shown = list(panels.values())[:MOST_PANELS]
    steps = search.loop.claim.steps
    tube = _Tube(search.furthest, "bounds, as far as they were followed")
    if result.pieces:
        share = f", for {min(down(result.proven_share, 3), 0.999):.1%} of the starts"
        tube = _Tube(search.proven.tube, "proven bounds" + share * (result.verdict != "safe"))
    episodes = search.falsifier.samples(
        min(max(_MOST_STEPS_PLAYED // steps, 1), _EPISODES), _MOST_STEPS_PLAYED
    )
    title = (
        f"{result.verdict.capitalize()}: {count(steps, 'step')} of {search.loop.plant.description}"
    )
    rows = math.ceil(len(shown) / (columns := min(len(shown), 2)))
    with pictures.new_figure(max(4.4 * columns, 6.4), 0.7 + 2.5 * rows) as figure:
        legend: dict[str, Any] = {}
        for place, indices in enumerate(shown, 1):
            _panel(
                axes := figure.add_subplot(rows, columns, place), search, indices, tube, episodes
            )
            legend |= zip(*axes.get_legend_handles_labels()[::-1], strict=True)
        figure.suptitle(title, x=0.01, ha="left", fontsize=11)
        figure.legend(legend.values(), legend, loc="outside lower center", ncols=len(legend))
    return figure


def _panel(
    axes: Any, search: Search, indices: list[int], tube: _Tube, episodes: Sequence[Episode]
) -> None:
    from matplotlib.ticker import MaxNLocator

    first, claim = search.watched[indices[0]], search.loop.claim
    lines = [(each, _GREY, 0.5, "real episodes") for each in episodes]
    lines += [(search.failure, _RED, 1.6, "counterexample")] if search.failure else []
    for episode, colour, width, label in lines:
        axes.plot(sides.inner(first, episode.signals), color=colour, lw=width, label=label)
    for limit in (search.watched[index] for index in indices):
        if limit in claim.limits:
            levels = [limit.bound, -limit.bound][: 1 + limit.is_absolute]
            span = min(claim.first_step, claim.steps - 0.5), claim.steps
            axes.hlines(levels, *span, color=_RED, ls="--", lw=1.2, label="limit")
    # Bounds that have blown up must not squash the rest.
    (bottom, top), (low, high) = axes.get_ylim(), tube.ends[:, indices[0]].T
    if not np.isnan(low).all():
        axes.fill_between(
            range(len(low)), low, high, color=_BLUE, alpha=0.25, lw=0, label=tube.label
        )
        least, most = axes.get_ylim()
        axes.set_ylim(max(least, 3 * bottom - 2 * top), min(most, 3 * top - 2 * bottom))
    name = first.left.partition("(")[2][:-1].strip() if first.is_absolute else first.left
    axes.set(title=name, xlabel="Step", xlim=(0, claim.steps))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.grid()
