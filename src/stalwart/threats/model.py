"""A policy as attacks and bounds see it: a tree of arrays, with a way to read its outputs."""

from collections.abc import Iterator
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import stalwart.networks  # noqa: F401  (It makes a policy's parts trees.)
from stalwart.policy.actions import ActionLayout
from stalwart.policy.arrays import Array, join, namespace
from stalwart.policy.layers import Network
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Greedy, Rule, Stochastic, forbid
from stalwart.threats.bounds import ROUNDING, Method, both_ways, lower_bounds
from stalwart.threats.box import Box
from stalwart.threats.relaxations import Interval


class Model(eqx.Module):
    """Whatever the rule, the outputs begin with a score for each option of each discrete choice,
    and go on with one number for each continuous entry, its pre-action."""

    preprocess: Preprocessor
    network: Network
    rule: Rule
    actions: ActionLayout = eqx.field(static=True)
    critic: Network | None = None
    critic_takes_action: bool = eqx.field(static=True, default=False)

    @classmethod
    def of(cls, policy: Policy) -> Self:
        preprocess = Preprocessor(policy.task.observations, policy.normalizer)
        acting = preprocess, policy.network, policy.rule, policy.task.actions
        return cls(*acting, policy.critic, policy.critic_takes_action)

    @property
    def options(self) -> int:
        return sum(self.actions.choices)

    @property
    def has_values(self) -> bool:
        return self.critic is not None or isinstance(self.rule, Greedy)

    def value(self, observation: Observation, memory: Array | None) -> Array:
        """The return that the policy expects, if it `has_values`."""
        features, mask = self.preprocess(observation), observation.get("mask")
        outputs = self.network.step(features, memory)[0]
        if self.critic is None:
            return self.scores(outputs, mask).max(axis=-1)
        if self.critic_takes_action:
            action = self.actions.as_received(self.rule.mode(outputs, mask))
            features = features._replace(vector=join([features.vector, action]))
        return self.critic.step(features, memory)[0][:, 0]

    def outputs(self, observation: Observation, memory: Array | None = None) -> Array:
        return self.network.step(self.preprocess(observation), memory)[0]

    def spans(self) -> Iterator[slice]:
        """Where each discrete choice is, among the options."""
        ends = np.cumsum(self.actions.choices, dtype=int).tolist()
        return map(slice, [0, *ends], ends)

    def scores(self, outputs: Array, mask: Array | None) -> Array:
        return forbid(outputs[..., : self.options], mask)

    def greedy(self, scores: Array) -> Array:
        """A flag on the best option of each choice."""
        xp, pieces = namespace(scores), [scores[..., span] for span in self.spans()]
        flags = [p.argmax(axis=-1, keepdims=True) == xp.arange(p.shape[-1]) for p in pieces]
        return join(flags) if flags else scores > 0

    def pre_actions(self, outputs: Array) -> Array:
        """The outputs behind the continuous entries, before they are squashed or clipped."""
        return outputs[..., self.options : self.options + self.actions.continuous]

    def squash(self, pre_actions: Array) -> Array:
        """The continuous entries of the action, whose bounds are at ±1."""
        if not isinstance(self.rule, Stochastic):
            return jnp.tanh(pre_actions)
        return jnp.clip(pre_actions, -1, 1) if self.actions.bounded else pre_actions

    def lower_bounds(self, box: Box, rows: Array, method: Method, rounding: float) -> Array:
        """`rows` may stop short of the last outputs.

        The normaliser, its clip and the scaling of images each rise in every entry, so they map a
        box exactly onto the box between its two mapped corners.
        """
        low, high = map(self.preprocess, box)
        missing = jax.eval_shape(self.network, low).shape[-1] - rows.shape[-1]
        rows = jnp.pad(rows, ((0, 0), (0, 0), (0, missing)))
        return lower_bounds(self.network, low, high, rows, method, rounding)

    def margins(self, box: Box, greedy: Array, method: Method, rounding: float = ROUNDING) -> Array:
        """For each option, the least by which its choice's greedy one beats it, or 0."""
        own, rivals = [], []
        for span in self.spans():
            count = span.stop - span.start
            best = greedy[..., span].argmax(axis=-1)
            others = (best + np.arange(1, count)[:, None]) % count
            rivals.append(span.start + others)
            own.append(span.start + jnp.broadcast_to(best, others.shape))
        ahead, behind = (jax.nn.one_hot(jnp.concatenate(i), self.options) for i in (own, rivals))
        bounds = self.lower_bounds(box, ahead - behind, method, rounding)
        return (behind * bounds[..., None]).sum(axis=0)

    def pre_action_bounds(self, box: Box, method: Method, rounding: float = ROUNDING) -> Interval:
        count = self.actions.continuous
        rows = both_ways(np.eye(count, self.options + count, self.options))[:, None]
        low, negated = jnp.split(self.lower_bounds(box, rows, method, rounding), 2)
        return Interval(low.T, -negated.T)
