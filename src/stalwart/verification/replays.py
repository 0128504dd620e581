"""Playing a start in the real environment, to confirm a failure or to draw an episode."""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple

import numpy as np

from stalwart.affine.traced import require_time
from stalwart.scenarios.limits import Limit
from stalwart.verification import sides
from stalwart.verification.findings import Counterexample
from stalwart.verification.loop import ClosedLoop


class Episode(NamedTuple):
    """`signals` has a row for the start, and one for each step."""

    signals: dict[str, np.ndarray]
    counterexample: Counterexample | None


class _Row(NamedTuple):
    """The start, or a step. `error` was in the reading that led to the `action`."""

    obs: np.ndarray
    action: np.ndarray
    error: np.ndarray
    total: float


def replay(
    loop: ClosedLoop, unknowns: np.ndarray, errors: np.ndarray, seeds: np.ndarray, deadline: float
) -> Episode:
    """For as many steps as there are `errors` and `seeds`, unless it ends or fails sooner."""
    claim, rows, crossed = loop.claim, list[_Row](), None
    start, sizes = np.split(unknowns, [len(loop.plant.names)])
    with closing(_play(loop, start, sizes.tolist(), errors, seeds)) as steps:
        for step, row in enumerate(steps):
            require_time(deadline)
            rows.append(row)
            limits = [x for x in claim.limits if not x.is_of_episode and claim.applies(x, step)]
            if crossed := _crossed(limits, row._asdict()):
                break
    length = len(rows) - 1
    totals = {"return": np.array([rows[-1].total]), "length": np.array([length])}
    crossed = crossed or _crossed([each for each in claim.limits if each.is_of_episode], totals)
    obs, action, applied, _ = map(np.array, zip(*rows, strict=True))
    found = crossed and Counterexample(
        *crossed,
        start=start.tolist(),
        step=length,
        vary={each.target.name: each.sizes for each in loop.plant.fixed_at(sizes.tolist())},
        errors=applied[1:].tolist() if claim.radii.any() else None,
        keys=seeds[:length].tolist() if loop.is_random else None,
    )
    return Episode({"obs": obs, "action": action}, found)


def _play(
    loop: ClosedLoop, start: np.ndarray, sizes: list[float], errors: np.ndarray, seeds: np.ndarray
) -> Generator[_Row, None, None]:
    controller, policy = loop.controller, loop.controller.fresh_policy()
    flat, total = controller.observations, 0.0
    with loop.plant.playing(start, sizes) as (last, step):
        true = flat.read(last.observation)
        yield _Row(true, np.full(controller.actions.size, np.nan), np.zeros(flat.size), total)
        for error, seed in zip(errors, seeds, strict=True):
            if last.terminated or not np.isfinite(true).all():
                return
            seen = flat.write(loop.seen(true, error))
            action = policy.act(seen, last.mask if controller.masks else None)
            last, error = step(action, int(seed)), flat.read(seen) - true
            true, total = flat.read(last.observation), total + last.reward
            yield _Row(true, controller.actions.read(action), error, total)


def _crossed(
    limits: list[Limit], signals: dict[str, np.ndarray]
) -> tuple[str, float | None] | None:
    """The first that is, and its left side. An observation that is not finite crosses all."""
    is_finite = np.isfinite(signals.get("obs", 0)).all()
    for limit in limits:
        left = sides.inner(limit, signals) if is_finite else np.nan
        if sides.margin(limit, left, left) < 0:
            return limit.text, sides.value(limit, left)
    return None
