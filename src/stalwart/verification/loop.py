"""A policy and a plant as one system, for JAX to run and for forms to bound."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.affine.traced import Traced
from stalwart.errors import InputError
from stalwart.formatting import count, reading
from stalwart.policy.arrays import Array, clip, namespace
from stalwart.policy.spaces import NO_BOUND
from stalwart.scenarios.limits import Limit
from stalwart.verification import sides
from stalwart.verification.controller import Controller, flattened
from stalwart.verification.findings import holding
from stalwart.verification.pieces import Box
from stalwart.verification.plant import Plant

MOST_STEPS = 100_000


class Outcome(NamedTuple):
    """Of one step. Each is a vector."""

    state: Any
    obs: Any
    action: Any
    reward: Any
    terminated: Any


@dataclass(frozen=True)
class Claim:
    """What is to be proven of a closed loop.

    Attributes:
        start: The box of the plant's first states.
        first_step: The limits of each step apply after this many.
        radii: For each entry of the flat observation, how far its reading may be off.
    """

    limits: Sequence[Limit]
    start: Box
    steps: int
    first_step: int
    radii: np.ndarray

    @classmethod
    def of(
        cls,
        limits: Sequence[Limit],
        start: Box,
        steps: int | None,
        first_step: int,
        radii: np.ndarray,
    ) -> "Claim":
        allowed = {"obs", "action", "return", "length"}
        sides.require_sources(limits, allowed, "An environment in JAX has no info.")
        if steps is None or steps > MOST_STEPS:
            raise InputError(f"Say how many steps to prove with --steps, up to {MOST_STEPS:,}.")
        if first_step > steps:
            raise InputError(f"--from-step is {first_step:,}, which is past all {steps:,} steps.")
        for limit in (each for each in limits if each.sources == {"length"}):
            lengths = sides.inner(limit, {"length": np.arange(steps + 1)[:, None]})
            if (sides.margin(limit, lengths, lengths) < 0).all():
                raise InputError(f"{limit.text!r} cannot hold within {count(steps, 'step')}.")
        return cls(limits, start, steps, first_step, radii)

    def applies(self, limit: Limit, step: Any) -> Any:
        """For a limit of each step. No action has been taken at the start."""
        return step >= max(self.first_step, "action" in limit.sources)


class ClosedLoop:
    """Its *state* is the plant's flat state, the sizes of the varied parameters, and any memory.

    Attributes:
        unknowns: The box of the plant's first states, and of those sizes.
        parts: Where each field of an `Outcome` is, in the one vector that `advance` gives.
    """

    def __init__(self, controller: Controller, plant: Plant, claim: Claim, deadline: float) -> None:
        self.controller, self.plant, self.claim, self.deadline = controller, plant, claim, deadline
        ranges = np.reshape([(each.low, each.high, 0) for each in plant.varied], (-1, 3)).T
        low, high, is_whole = np.hstack([claim.start, ranges])
        self.unknowns, self._plant_size = Box(low, high, is_whole > 0), len(plant.names)
        self.size = len(low) + controller.policy.memory_size
        sizes = self.size, controller.observations.size, controller.actions.size, 1, 1
        ends = np.cumsum(sizes).tolist()
        self.parts = Outcome(*map(slice, [0, *ends], ends))

        state, option, passed = (
            jax.ShapeDtypeStruct((size,), "float32")
            for size in (self.size, controller.options.shape[1], controller.passed)
        )
        with plant.tracing():
            self._require_effects()
            name, key = plant.factory.name, jax.random.key(0)
            self.sensing = Traced(name, lambda x: [self.sense(x)], state, deadline=deadline)
            self.advancing = Traced(
                name, lambda *x: [self.advance(*x)], state, option, passed, key, deadline=deadline
            )
        controller.trace(deadline)
        self.response = jax.jit(self._response)

    @cached_property
    def is_random(self) -> bool:
        return self.advancing.uses(3)

    def __str__(self) -> str:
        """The claim, in full."""
        claim, plant = self.claim, self.plant
        pairs = zip(plant.names, claim.start.low, claim.start.high, strict=True)
        ranges = (f"{name} {reading(a)}" + f" to {reading(b)}" * int(a < b) for name, a, b in pairs)
        given = [
            f"from every start with {', '.join(ranges)}",
            *(f"for {c}" for c in plant.conditions),
        ]
        if claim.radii.any():
            radii = claim.radii[self.controller.observations.is_box]
            given.append(f"with readings off by up to {', '.join(f'{r:.4g}' for r in radii)}")
        given += ["whatever noise it draws"] * self.is_random
        if claim.steps != plant.time_limit and any(each.is_of_episode for each in claim.limits):
            given.append("with those steps as the time limit")
        later = f", from step {claim.first_step:,} on" * (claim.first_step > 0)
        return (
            f"{holding(claim.limits)} for {count(claim.steps, 'step')} of {plant.description}"
            f"{later}: {'; '.join(given)}"
        )

    def sense(self, state: Array) -> Array:
        """The controller's input, before any error."""
        dynamics, own = self._plant_at(state)
        parts = [flattened(self.controller.observations, dynamics.observe(own))]
        if masks := self.controller.masks:
            given = jax.tree.leaves(dynamics.action_mask(own)) or [jnp.ones(masks)]
            parts.append(jnp.concatenate([jnp.ravel(each) for each in given], dtype="float32"))
            if parts[-1].size != masks:
                raise InputError(f"action_mask must give a flag for each of the {masks} options.")
        return jnp.concatenate([*parts, state[len(self.unknowns.low) :]], dtype="float32")

    def seen(self, true: Array, error: Array) -> Array:
        """As for any threat, the box is cut to the space, but holds the true observation."""
        flat, xp = self.controller.observations, namespace(true)
        low, high = (np.clip(end, -NO_BOUND, NO_BOUND) for end in (flat.low, flat.high))
        return clip(true + error, xp.minimum(low, true), xp.maximum(high, true))

    def advance(self, state: Array, option: Array, passed: Array, key: Array) -> Array:
        controller, (dynamics, own) = self.controller, self._plant_at(state)
        task, action = controller.policy.task, controller.action(option, passed)
        member, unknowns = task.actions.decode_traced(action), len(self.unknowns.low)
        own, reward, terminated = dynamics.step(own, member, key)
        seen = {"history": state[unknowns:][: task.history.size]}
        memory = task.history.remember(seen, action, passed[task.actions.continuous :])
        outcome = Outcome(
            jnp.concatenate([self.plant.flatten(own), state[self._plant_size : unknowns], memory]),
            flattened(controller.observations, dynamics.observe(own)),
            flattened(controller.actions, member),
            jnp.asarray(reward, "float32").reshape(1),
            jnp.asarray(terminated, bool).reshape(1),
        )
        return jnp.concatenate(outcome, dtype="float32")

    def _response(self, state: Array) -> Array:
        """How the controller's next input changes with each continuous entry of the action."""
        count, option = self.controller.passed, self.controller.options[0]

        def sensed(passed: Array) -> Array:
            return self.sense(
                self.advance(state, option, passed, jax.random.key(0))[self.parts.state]
            )

        nudges = jnp.eye(self.controller.model.actions.continuous, count) / 2
        return jax.vmap(sensed)(nudges) - jax.vmap(sensed)(-nudges)

    def _plant_at(self, state: Array) -> tuple[Any, Any]:
        sizes = [state[index] for index in range(self._plant_size, len(self.unknowns.low))]
        return self.plant.dynamics(sizes), self.plant.unflatten(state)

    def _require_effects(self) -> None:
        """A proof for a range of something that the step never reads would only mislead."""
        plant, actions = self.plant, self.controller.model.actions

        def step(key: Array, *sizes: Array) -> Any:
            dynamics, state = plant.dynamics(sizes), plant.usual.reset(key)
            action = actions.decode_traced(jnp.zeros(actions.width))
            return dynamics.step(state, action, key), dynamics.observe(state)

        if plant.varied:
            traced = Traced("", step, jax.random.key(0), *np.ones(len(plant.varied), np.float32))
        for index, condition in enumerate(plant.varied, 1):
            if not traced.uses(index):
                raise InputError(
                    f"Neither step nor observe depends on {condition.target.name}. Vary what they "
                    "do read or, for what reset reads, widen --start."
                )
