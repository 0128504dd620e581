"""A policy as a function of one flat vector, and bounds on what it decides."""

import itertools
import math
from dataclasses import replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from stalwart.affine import operations
from stalwart.affine.form import Form, Symbols, joined, where
from stalwart.affine.traced import Traced
from stalwart.errors import InputError
from stalwart.policy import spaces
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Dense
from stalwart.policy.observations import Observation, is_image
from stalwart.policy.policy import Policy
from stalwart.scenarios.flat import Flat
from stalwart.threats.model import Model

MOST_OPTIONS = 256
_NUMBERS_AT_ONCE = 2**19  # In a layer's generators. More would fall out of the cache.


def flattened(flat: Flat, member: object) -> Array:
    """`Flat.read` for JAX, of the member in its space's own types."""
    leaves = (
        jnp.asarray(spaces.follow(member, route), jax.dtypes.canonicalize_dtype(leaf.dtype))
        for route, leaf, _ in flat.parts
    )
    return jnp.concatenate([leaf.ravel() for leaf in leaves], dtype="float32")


class Controller:
    """Its *input* is the flat observation as it is seen, any action mask, and its memory.

    Its *decision* is a guard for each option but the first, and then what it *passes on*: the
    continuous entries of the action, and an LSTM's next memory. An option is one combination of all
    discrete choices. Its guard is above 0 if it beats those before it, and the last such is taken.

    Attributes:
        options: For each, the index of every choice.
        guards: How many there are.
        values: The entries of the input that the normaliser reads.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy, self.model, task = policy, Model.of(policy), policy.task
        if math.prod(task.actions.choices) > MOST_OPTIONS:
            raise InputError(f"verify follows at most {MOST_OPTIONS} combinations of actions.")
        self.options = np.array([*itertools.product(*map(range, task.actions.choices))], np.float32)
        self.guards = len(self.options) - 1
        self.observations, self.actions = Flat(task.observations.space), Flat(task.actions.space)
        parts = (part for part in self.observations.parts if _holds_values(part[1]))
        self.values = [entry for *_, span in parts for entry in range(span.start, span.stop)]
        self.masks = self.model.options * task.masked
        self.size = self.observations.size + self.masks + policy.memory_size
        self.passed = task.actions.continuous + policy.network.memory_size
        layers = policy.network.layers
        self._width = max(
            (len(each.bias) for each in layers if isinstance(each, Dense)), default=64
        )
        # As a maximum, rather than a selection, it has bounds that are far cheaper.
        plain = (_relu if getattr(each, "name", "") == "relu" else each for each in layers)
        self._network = replace(policy.network, layers=tuple(plain))

    def fresh_policy(self, memory: np.ndarray | None = None) -> Policy:
        """With that memory, or at the start of an episode. The user's own stays as it is."""
        policy = replace(self.policy)
        if memory is not None:
            policy._memory[:] = memory
        return policy

    def trace(self, deadline: float) -> None:
        """Call it before `bound`."""
        example = jax.ShapeDtypeStruct((self.size,), "float32")
        self._traced = Traced("The policy", lambda x: [self.decide(x)], example, deadline=deadline)

    def observation(self, inputs: Array) -> tuple[Observation, Array]:
        """As the network meets it, and an LSTM's memory."""
        flat, task = self.observations, self.policy.task
        leaves = (inputs[span].reshape(leaf.shape) for _, leaf, span in flat.parts)
        observation = task.observations.gather(spaces.assemble(flat.space, leaves), jnp)
        if self.masks:
            observation["mask"] = inputs[flat.size : flat.size + self.masks]
        return task.history.recall(observation, inputs[flat.size + self.masks :])

    def decide(self, inputs: Array) -> Array:
        observation, memory = self.observation(inputs)
        outputs, memory = self._network.step(self.model.preprocess(observation), memory)
        return jnp.concatenate([self.read(outputs, observation.get("mask")), memory])

    def read(self, outputs: Array, mask: Array | None) -> Array:
        """The guards and the continuous entries, from the network's outputs."""
        entries = self.model.squash(self.model.pre_actions(outputs))
        if not self.guards:
            return entries
        columns = self.options.astype(int) + [span.start for span in self.model.spans()]
        scores = self.model.scores(outputs, mask)[columns]
        scores = scores.sum(axis=1) if columns.shape[1] > 1 else scores[:, 0]
        best = list(itertools.accumulate(scores[:-1], jnp.maximum))
        return jnp.concatenate([scores[1:] - jnp.stack(best), entries])

    def option(self, decision: Array) -> Array:
        """The one that a decision of plain numbers takes."""
        beats = jnp.concatenate([jnp.ones(1, bool), decision[: self.guards] > 0])
        return jnp.asarray(self.options)[jnp.where(beats, jnp.arange(len(beats)), 0).max()]

    def action(self, option: Array, passed: Array) -> Array:
        """The agent's vector."""
        return jnp.concatenate([option, passed[: self.model.actions.continuous]])

    def possible(self, decision: Form) -> np.ndarray:
        """For each row and option, whether it may be taken."""
        guards, ones = decision[: self.guards], np.ones((decision.rows, 1), bool)
        may_win, may_lose = ~(guards.high <= 0), ~(guards.low > 0)
        may_stand = np.logical_and.accumulate(may_lose[:, ::-1], axis=1)[:, ::-1]
        return np.hstack([ones, may_win]) & np.hstack([may_stand, ones])

    def bound(self, inputs: Form, symbols: int) -> Form:
        """The decision, in those first `symbols` which the inputs use."""
        rows = max(_NUMBERS_AT_ONCE // (self._width * (symbols + 2 * self._width)), 1)
        chunks = (inputs.of_rows(slice(i, i + rows)) for i in range(0, inputs.rows, rows))
        decisions = (self._traced(Symbols(symbols), each)[0] for each in chunks)
        return joined([each.forgetting(symbols) for each in decisions], axis=0)

    def as_received(self, action: Form) -> Form:
        """Bounds on a flat action in float32, made to hold for a space of float64 too."""
        flat = self.actions
        action = where(flat.is_box & ~flat.is_float32, operations.rounded(action), action)
        return action.within(flat.low, flat.high)

    @cached_property
    def influence(self) -> np.ndarray:
        """For each entry of the input, about how strongly a unit of it moves the first layer."""

        def first_layer(inputs: Array) -> Array:
            features = self.model.preprocess(self.observation(inputs)[0])
            first = self._network.layers[0]
            is_dense = isinstance(first, Dense) and self._network.cell is None
            return first(features.vector) if is_dense else features.vector

        usual, normalizer = np.zeros(self.size, np.float32), self.policy.normalizer
        if normalizer is not None:  # Elsewhere, its clip may hide a feature.
            usual[self.values] = normalizer.mean
        sizes = np.linalg.norm(jax.jit(jax.jacrev(first_layer))(usual), axis=0)
        return np.where(sizes > 0, sizes, sizes.mean() or 1)


def _holds_values(leaf: spaces.Leaf) -> bool:
    return isinstance(leaf, Box) and not is_image(leaf)


def _relu(x: Array) -> Array:
    return jnp.maximum(x, 0)
