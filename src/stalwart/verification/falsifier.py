"""Searching for a start, and for disturbances, from which a closed loop crosses a limit."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.affine.traced import require_time
from stalwart.policy.arrays import Array
from stalwart.scenarios.limits import Limit
from stalwart.verification import sides
from stalwart.verification.evolution import Evolution, Genomes
from stalwart.verification.loop import ClosedLoop, Outcome
from stalwart.verification.replays import Episode, replay

_STEPS_A_GENERATION, _LARGEST_POPULATION = 2**16, 1024
_STRETCHES = 64
_REPLAYS = 2  # In a generation. A failure of the compiled loop may be none of the real one's.
_SEEDS = 2**24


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
            least = margins.min(axis=1)
            for row in np.argsort(least)[: min(_REPLAYS, (least < 0).sum())]:
                episode = self._replay(genomes.rows(row), len(self._stretch), self._loop.deadline)
                if episode.counterexample:
                    return episode
        return None

    def samples(self, count: int, steps: int) -> list[Episode]:
        """The first steps of real episodes, under disturbances that are drawn at random."""
        points, schedules = self._evolution.fresh(count)
        genomes = Genomes(points, np.random.default_rng(0).random(schedules.shape))
        return [self._replay(genomes.rows(row), steps) for row in range(count)]

    def _disturbances(self, schedule: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each stretch: the sensors' errors, and the seed of the key."""
        radii = self._loop.claim.radii
        errors = np.zeros((*schedule.shape[:-1], len(radii)))
        errors[..., self._moving] = np.sign(schedule[..., : len(self._moving)] - 0.5)
        seeds = schedule[..., -1] * _SEEDS if self._loop.is_random else 0 * errors[..., 0]
        return errors * radii, seeds.astype(np.int32)

    def _episode(self, unknowns: Array, errors: Array, seeds: Array) -> tuple[Array, Array]:
        loop, controller = self._loop, self._loop.controller
        size = controller.observations.size

        def step(state: Array, stretch: Array) -> tuple[Array, Array]:
            inputs = loop.sense(state)
            inputs = inputs.at[:size].set(loop.seen(inputs[:size], errors[stretch]))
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

    def _replay(self, genome: Genomes, steps: int, deadline: float = math.inf) -> Episode:
        errors, seeds = (
            each[self._stretch[:steps]] for each in self._disturbances(genome.schedule)
        )
        return replay(self._loop, self._loop.unknowns.at(genome.point), errors, seeds, deadline)
