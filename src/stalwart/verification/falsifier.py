"""Searching for a start, and for disturbances, from which a closed loop crosses a limit."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.affine.traced import require_time
from stalwart.policy.arrays import Array
from stalwart.scenarios.limits import Limit
from stalwart.verification import sides
from stalwart.verification.evolution import Evolution, Genomes
from stalwart.verification.findings import Counterexample
from stalwart.verification.loop import ClosedLoop, Outcome

_STEPS_A_GENERATION, _LARGEST_POPULATION = 2**16, 1024
_STRETCHES = 64
_REPLAYS = 2  # In a generation. A failure of the compiled loop may be none of the real one's.
_SEEDS = 2**24


class Episode(NamedTuple):
    """One of the real environment. `signals` has a row for the start, and one for each step."""

    signals: dict[str, np.ndarray]
    counterexample: Counterexample | None


class Falsifier:
    """It plays the loop compiled, and has the real environment confirm what it finds.

    Attributes:
        units: Once it has searched, how far each entry of the state was seen to range.
    """

    def __init__(self, loop: ClosedLoop) -> None:
        self._loop, claim = loop, loop.claim
        self._moving, stretches = np.flatnonzero(claim.radii), min(claim.steps, _STRETCHES)
        self._stretch = np.arange(claim.steps) * stretches // claim.steps
        genes = len(self._moving) + loop.is_random
        self._evolution = Evolution(len(loop.unknowns.low), stretches, genes)
        self._population = min(max(_STEPS_A_GENERATION // claim.steps, 4), _LARGEST_POPULATION)
        self._play = jax.jit(jax.vmap(self._episode))
        self.units: Any = np.ones(loop.size)

    @property
    def nearest_miss(self) -> np.ndarray:
        """The start that has come nearest to failing."""
        assert self._evolution.elites is not None
        return self._loop.unknowns.at(self._evolution.elites.point[0])

    def search(self, generations: int, hints: np.ndarray | None = None) -> Episode | None:
        """An episode that fails, if one is found. `hints` are starts to try."""
        shares = None if hints is None else self._loop.unknowns.shares_of(hints)
        for _ in range(generations):
            require_time(self._loop.deadline)
            genomes = self._evolution.propose(self._population, shares)
            margins, shares = self._margins(genomes), None
            self._evolution.select(genomes, margins)
            for row in np.argsort(least := margins.min(axis=1))[:_REPLAYS]:
                if least[row] < 0 and (episode := self.replay(genomes.rows(row))).counterexample:
                    return episode
        return None

    def samples(self, count: int) -> list[Episode]:
        genomes = self._evolution.fresh(count)
        return [self.replay(genomes.rows(row)) for row in np.arange(count)]

    def _disturbances(self, schedule: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each stretch: the sensors' errors, and the seed of the key."""
        radii = self._loop.claim.radii
        errors = np.zeros((*schedule.shape[:-1], len(radii)))
        errors[..., self._moving] = np.sign(schedule[..., : len(self._moving)] - 0.5)
        seeds = schedule[..., -1] * _SEEDS if self._loop.is_random else 0 * errors[..., 0]
        return errors * radii, seeds.astype(np.int32)

    def _seen(self, true: Array, error: Array, xp: Any) -> Array:
        """As for any threat, the box is cut to the space, but holds the true observation."""
        flat = self._loop.controller.observations
        low, high = (xp.asarray(np.clip(end, -3e38, 3e38)) for end in (flat.low, flat.high))
        return xp.clip(true + error, xp.minimum(low, true), xp.maximum(high, true))

    def _episode(self, unknowns: Array, errors: Array, seeds: Array) -> tuple[Array, Array]:
        loop, controller = self._loop, self._loop.controller
        size = controller.observations.size

        def step(state: Array, stretch: Array) -> tuple[Array, Array]:
            inputs = loop.sense(state)
            inputs = inputs.at[:size].set(self._seen(inputs[:size], errors[stretch], jnp))
            decision, key = controller.decide(inputs), jax.random.key(seeds[stretch])
            option, passed = controller.option(decision), decision[controller.guards :]
            outcome = loop.advance(state, option, passed, key)
            return outcome[loop.parts.state], outcome

        first = jnp.pad(unknowns, (0, loop.size - len(unknowns)))
        return loop.sense(first)[:size], jax.lax.scan(step, first, self._stretch)[1]

    def _margins(self, genomes: Genomes) -> np.ndarray:
        """Of each limit: over the episode, and over its later half, as the start may hide it."""
        loop, claim = self._loop, self._loop.claim
        errors, seeds = self._disturbances(genomes.schedule)
        played = self._play(np.float32(loop.unknowns.at(genomes.point)), np.float32(errors), seeds)
        first, outcomes = (np.asarray(each, float) for each in played)
        outcome = Outcome(*(outcomes[..., part] for part in loop.parts))
        is_played = (outcome.terminated.cumsum(axis=1) - outcome.terminated)[..., 0] == 0
        with np.errstate(all="ignore"):
            if self._evolution.elites is None:
                spread = np.ptp(np.nan_to_num(outcome.state[is_played], posinf=0, neginf=0), axis=0)
                self.units = np.where(spread > 0, spread, 1)
            signals = {
                "obs": np.concatenate([first[:, None], outcome.obs], axis=1),
                "action": np.pad(outcome.action, ((0, 0), (1, 0), (0, 0))),
                "return": np.where(is_played[..., None], outcome.reward, 0).sum(axis=1),
                "length": is_played.sum(axis=1, keepdims=True),
            }
            is_played = np.pad(is_played, ((0, 0), (1, 0)), constant_values=True)
            columns = [self._of_limit(limit, signals, is_played) for limit in claim.limits]
        return np.stack([each[half] for half in (0, 1) for each in columns], axis=1)

    def _of_limit(
        self, limit: Limit, signals: dict[str, np.ndarray], is_played: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        claim, left = self._loop.claim, sides.inner(limit, signals)
        margins = sides.margin(limit, left, left)
        if limit.is_of_episode:
            return margins, margins
        margins = np.where(
            is_played & claim.applies(limit, np.arange(claim.steps + 1)), margins, np.inf
        )
        return margins.min(axis=1), margins[:, math.ceil(claim.steps / 2) :].min(axis=1)

    def replay(self, genome: Genomes) -> Episode:
        """Until it ends, or crosses a limit."""
        loop, claim, controller = self._loop, self._loop.claim, self._loop.controller
        start, sizes = np.split(loop.unknowns.at(genome.point), [len(loop.plant.names)])
        errors, seeds = (each[self._stretch] for each in self._disturbances(genome.schedule))
        flat, policy, applied = controller.observations, controller.fresh_policy(), []
        with loop.plant.playing(start, sizes.tolist()) as (last, step), np.errstate(all="ignore"):
            observations, actions = (
                [flat.read(last.observation)],
                [np.full(controller.actions.size, np.nan)],
            )
            total = 0.0
            for error, seed in zip(errors, seeds, strict=True):
                if last.terminated or not np.isfinite(true := observations[-1]).all():
                    break
                seen = flat.write(self._seen(true, error, np))
                action = policy.act(seen, last.mask if controller.masks else None)
                last = step(action, int(seed))
                applied.append((flat.read(seen) - true).tolist())
                observations.append(flat.read(last.observation))
                actions.append(controller.actions.read(action))
                total += last.reward
        totals = {"return": np.array([total]), "length": np.array([len(applied)])}
        signals = {"obs": np.array(observations), "action": np.array(actions)}
        if (crossing := self._first_crossing(signals | totals)) is None:
            return Episode(signals, None)
        at, limit, value = crossing
        return Episode(
            signals,
            Counterexample(
                limit.text,
                sides.value(limit, value),
                start=start.tolist(),
                step=at,
                vary={each.target.name: each.sizes for each in loop.plant.fixed_at(sizes.tolist())},
                errors=applied[:at] if claim.radii.any() else None,
                keys=seeds[:at].tolist() if loop.is_random else None,
            ),
        )

    def _first_crossing(self, signals: dict[str, np.ndarray]) -> tuple[int, Limit, float] | None:
        length, crossings = len(signals["obs"]) - 1, []
        for limit in self._loop.claim.limits:
            steps = np.array([length]) if limit.is_of_episode else np.arange(length + 1)
            left = np.atleast_1d(sides.inner(limit, signals))
            applies = limit.is_of_episode | self._loop.claim.applies(limit, steps)
            for at in np.flatnonzero(applies & (sides.margin(limit, left, left) < 0))[:1]:
                crossings.append((int(steps[at]), limit, float(left[at])))
        return min(crossings, key=lambda each: each[0], default=None)
