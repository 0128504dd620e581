"""The charts of an audit."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from stalwart.auditing.audit.failures import Exhibit
from stalwart.auditing.audit.findings import Audit, Level, scores_under
from stalwart.evaluation.scores import Score
from stalwart.formatting import number
from stalwart.scenarios.scenario import Scenario
from stalwart.views.curves import Band, Chart, Curve

MOST_FEATURES, MOST_ACTIONS, MOST_POINTS = 4, 2, 2_000


def of_robustness(audit: Audit) -> list[Chart]:
    def by_eps(quantity: str, note: str, read: Callable[[Level], Score | float | None]) -> Chart:
        curves = [
            _curve(
                each.label, {v.eps: y for v in each.levels if (y := read(v)) is not None and v.eps}
            )
            for each in audit.policies
        ]
        return Chart(quantity, f"ε ({audit.scale})", curves, note, True, is_logarithmic=True)

    def by_size(quantity: str, against: str, fault: str) -> Chart:
        curves = [
            _curve(each.label, {0: each.nominal} | scores_under(each.sweeps, fault))
            for each in audit.policies
        ]
        return Chart(quantity, against, curves, "95% intervals", has_legend=True)

    naturals = ", ".join(f"{each.label} {number(each.natural)}" for each in audit.policies)
    charts = [
        by_eps("Return under the worst attack", f"natural: {naturals}", lambda v: v.worst),
        by_eps("Certified share of states", "proven", lambda v: v.certified_rate),
        by_eps("Largest change of action", "proven", lambda v: v.largest_deviation),
        by_eps("Return under noise", "Gaussian", lambda v: v.scores["noise"]),
        by_eps("Return under bias", "constant", lambda v: v.scores["bias"]),
        by_size("Return under delay", "Steps", "delay"),
        by_size("Return with lost readings", "Share lost", "drop"),
    ]
    return [chart for chart in charts if any(len(curve.x) for curve in chart.curves)]


def of_episode(scenario: Scenario, exhibit: Exhibit) -> list[Chart]:
    """The limit's left side, or the return so far. Then the first features, and the actions."""
    trace, index, signals = exhibit.outcome.trace, exhibit.criterion.index, scenario.signals
    assert trace is not None
    features, drawn = list(range(len(signals.names))), list[Chart]()
    if index is None:
        so_far = _over_time("", np.r_[0, trace.rewards.cumsum()])
        first = Chart("Return so far", "Step", [so_far])
    else:
        limit = scenario.limits[index]
        curves = [_over_time("true", trace.values[:, index])]
        first = Chart(limit.left, "Step", curves, limit=(limit.text, limit.bound))
        used = {signal.entry for signal, _ in limit.terms if signal.source == "obs"}
        features.sort(key=lambda place: signals.features[place] not in used)
    for place in features[:MOST_FEATURES]:
        pair = {"true": trace.true[:, place], "as seen": trace.seen[:, place]}
        drawn.append(_chart(signals.names[place], pair))
    for place, name in enumerate(signals.action_names[:MOST_ACTIONS]):
        pair = {"applied": trace.applied[:, place], "as chosen": trace.chosen[:, place]}
        drawn.append(_chart(name, pair))
    same = [replace(each, limit=first.limit) for each in drawn if each.quantity == first.quantity]
    return [*(same or [first]), *(each for each in drawn if each.quantity != first.quantity)]


def _chart(name: str, pair: dict[str, np.ndarray]) -> Chart:
    """The second of the `pair` is drawn only if a fault made it differ."""
    real, other = pair.values()
    is_alone = np.array_equal(real[: len(other)], other)
    curves = [_over_time(*each) for each in pair.items()][: 2 - is_alone]
    return Chart(name, "Step", curves, has_legend=not is_alone)


def _over_time(label: str, values: np.ndarray) -> Curve:
    """Of many steps, it keeps each stretch's lowest and highest, so that no peak is lost."""
    steps = np.flatnonzero(np.isfinite(values))
    if len(steps) > MOST_POINTS:
        stretches = np.array_split(steps, MOST_POINTS // 2)
        steps = np.unique([s[[values[s].argmin(), values[s].argmax()]] for s in stretches])
    return Curve(label, steps.astype(float), values[steps])


def _curve(label: str, points: Mapping[float, Score | float]) -> Curve:
    y = [each.return_mean if isinstance(each, Score) else each for each in points.values()]
    ends = np.array(
        [s.return_ci95 for s in points.values() if isinstance(s, Score) and s.return_ci95]
    )
    bands = (Band(ends[:, 0], ends[:, 1]),) if len(ends) == len(y) > 0 else ()
    return Curve(label, np.array(list(points), float), np.array(y, float), bands)
