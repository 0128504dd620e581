"""The attacks that need nothing but the policy and the present observation.

Each maps `AttackInputs` and a random key to a point of the box, for a whole batch at once.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import optax

from stalwart.policy.arrays import Array, join
from stalwart.policy.observations import Observation
from stalwart.policy.rules import FORBIDDEN, Stochastic
from stalwart.threats.box import Box, Reach
from stalwart.threats.model import Model

STEPS = 10
RESTARTS = 3
MOST_TARGETS = 5
CW_STEPS = 30
STEERING_STEPS = 3

Objective: TypeAlias = Callable[[Observation], Array]
"""What an attack maximises: a number for each observation of a batch."""
Move: TypeAlias = Callable[[Observation, Observation, Array, Array], tuple[Observation, Array]]
"""From a point, its gradients, a state and the step's index, to the next point and state."""


class AttackInputs(NamedTuple):
    """A batch of true observations, the box around each, and what the policy makes of them."""

    model: Model
    clean: Observation
    memory: Array | None
    box: Box
    outputs: Array

    @classmethod
    def of(
        cls, model: Model, observation: Observation, memory: Array | None, reach: Reach
    ) -> "AttackInputs":
        clean = {key: jnp.asarray(array, jnp.float32) for key, array in observation.items()}
        return cls(model, clean, memory, reach.around(clean), model.outputs(clean, memory))

    @property
    def greedy(self) -> Array:
        return self.model.greedy(self.scores(self.outputs))

    def outputs_at(self, point: Observation) -> Array:
        return self.model.outputs(point, self.memory)

    def scores(self, outputs: Array) -> Array:
        return self.model.scores(outputs, self.clean.get("mask"))

    def action(self, outputs: Array) -> Array:
        """Its continuous entries, with a slight gradient left where they saturate."""
        pre_actions = self.model.pre_actions(outputs)
        return self.model.squash(pre_actions) + 0.01 * pre_actions

    def margin(self, outputs: Array, flags: Array) -> Array:
        """By how much the flagged option beats all others, for each choice along the first axis."""
        scores, margins = self.scores(outputs), [jnp.zeros((0, len(outputs)))]
        for span in self.model.spans():
            own = jnp.where(flags, scores, 0)[:, span].sum(axis=-1)
            rival = jnp.where(flags, FORBIDDEN, scores)[:, span].max(axis=-1)
            # Without a rival that is allowed, or towards one that is not, there is no contest.
            margins.append(jnp.where(jnp.minimum(own, rival) > FORBIDDEN, own - rival, 0)[None])
        return jnp.concatenate(margins)

    def change(self, point: Observation) -> Array:
        """How far the action is from the clean one. For a choice, above 0 means another option."""
        outputs = self.outputs_at(point)
        shift = self.action(outputs) - self.action(self.outputs)
        return (shift**2).sum(axis=-1) - self.margin(outputs, self.greedy).sum(axis=0)

    def shift(self, pre_actions: Array, clean: Array) -> Array:
        """The square root of each continuous entry's part in the `divergence`."""
        rule, squash = self.model.rule, self.model.squash
        if isinstance(rule, Stochastic):
            return (pre_actions - clean) * jax.lax.stop_gradient(jnp.exp(-rule.log_std)) * 0.5**0.5
        return squash(pre_actions) - squash(clean)

    def divergence(self, point: Observation) -> Array:
        """The KL divergence from the clean policy, or its squared distance if it has no spread."""
        outputs, pre_actions = self.outputs_at(point), self.model.pre_actions
        total = (self.shift(pre_actions(outputs), pre_actions(self.outputs)) ** 2).sum(axis=-1)
        for span in self.model.spans():
            before, after = (
                jax.nn.log_softmax(self.scores(o)[:, span]) for o in (self.outputs, outputs)
            )
            total += (jnp.exp(before) * (before - after)).sum(axis=-1)
        return total


def random_point(inputs: AttackInputs, key: Array) -> Observation:
    """Uniform in the box."""
    (low, high), keys = inputs.box, jax.random.split(key, len(inputs.clean))
    return inputs.box.project({
        name: low[name] + (high[name] - low[name]) * jax.random.uniform(own, low[name].shape)
        for name, own in zip(sorted(low), keys, strict=True)
    })  # fmt: skip


def fgsm(inputs: AttackInputs, key: Array) -> Observation:
    """One step to a corner (Goodfellow et al. 2015)."""
    start = _off_centre(inputs, key)
    grads = jax.grad(lambda point: inputs.change(point).sum())(start)
    return _sign_step(inputs.box, inputs.clean, grads, 1.0)


def pgd(inputs: AttackInputs, key: Array) -> Observation:
    """Projected gradient ascent to any other action, with restarts (Madry et al. 2018)."""
    first, *others = jax.random.split(key, RESTARTS)
    starts = [_off_centre(inputs, first), *(random_point(inputs, own) for own in others)]
    stacked = jax.tree.map(lambda *arrays: jnp.stack(arrays), *starts)
    return _best(*jax.vmap(lambda start: maximize(inputs.change, inputs.box, start))(stacked))


def targeted(inputs: AttackInputs, key: Array) -> Observation:
    """To the option that the policy itself rates lowest, of those that it can be brought to."""
    return minimize_value(inputs, lambda _: inputs.outputs[:, : inputs.model.options], key)


def carlini_wagner(inputs: AttackInputs, key: Array) -> Observation:
    """The smallest change that works, by Adam in tanh space (Carlini and Wagner 2017)."""
    (low, high), model = inputs.box, inputs.model
    half = {name: (high[name] - low[name]) / 2 for name in low}
    spread = jnp.abs(inputs.outputs - inputs.outputs.mean(-1, keepdims=True)).mean(-1) + 1e-6
    # A discrete change is enough once it is clear. A continuous one never is.
    unit, enough = (1.0, jnp.inf) if model.actions.continuous else (spread, 0.05)

    def place(point: Observation) -> Observation:
        return {k: (point[k] - low[k]) / jnp.maximum(half[k], 1e-30) - 1 for k in point}

    def point_at(angles: Observation) -> Observation:
        return {k: low[k] + half[k] * (1 + jnp.tanh(angles[k])) for k in angles}

    def objective(angles: Observation) -> Array:
        moves = ((jnp.tanh(angles[k]) - home) ** 2 for k, home in place(inputs.clean).items())
        distance = sum(move.reshape(len(move), -1).mean(axis=-1) for move in moves)
        return jnp.minimum(inputs.change(point_at(angles)) / unit, enough) - 1e-4 * distance

    adam = optax.adam(0.3, b1=0.5)

    def move(angles: Observation, grads: Observation, state: Array, _: Array) -> Array:
        change, state = adam.update(grads, state)
        return jax.tree.map(jnp.subtract, angles, change), state

    start = jax.tree.map(lambda u: jnp.arctanh(0.99 * u), place(_off_centre(inputs, key)))
    angles, _ = _search(objective, move, start, adam.init(start), CW_STEPS)
    return inputs.box.project(point_at(angles))


def action_difference(inputs: AttackInputs, key: Array) -> Observation:
    """The most divergent policy (Zhang et al. 2020).

    The divergence is flat at the clean point and rises on each side of it, so the search starts
    from a random point and from its mirror image.
    """
    start_key, noise_key = jax.random.split(key)
    start = random_point(inputs, start_key)
    starts = jax.tree.map(lambda x, low, high: jnp.stack([x, low + high - x]), start, *inputs.box)
    return _best(*jax.vmap(lambda point: maximize_divergence(inputs, point, noise_key))(starts))


def maximize_divergence(
    inputs: AttackInputs, start: Observation, key: Array, steps: int = STEPS
) -> tuple[Observation, Array]:
    """Langevin steps up the divergence, with a little of the plain change in action added, since
    the divergence is all but flat where a softmax saturates."""

    def objective(point: Observation) -> Array:
        return inputs.divergence(point) + 1e-3 * inputs.change(point)

    def move(point: Observation, grads: Observation, _: None, index: Array) -> tuple[Array, None]:
        def noisy(array: Array) -> Array:
            size = jnp.abs(array).mean(axis=tuple(range(1, array.ndim)), keepdims=True)
            noise = jax.random.normal(jax.random.fold_in(key, index), array.shape)
            return array + size * noise / (index + 2) ** 2

        return _sign_step(inputs.box, point, jax.tree.map(noisy, grads), 2 / steps), None

    return _search(objective, move, inputs.box.project(start), None, steps)


def critic(inputs: AttackInputs, key: Array) -> Observation:
    """To the action that the critic values least, or if it takes none, to the state."""
    model, features = inputs.model, inputs.model.preprocess(inputs.clean)
    values = model.critic
    if values is not None and model.critic_takes_action:
        return minimize_value(
            inputs, lambda a: values(features._replace(vector=join([features.vector, a]))), key
        )
    return maximize(lambda point: -model.value(point, inputs.memory), inputs.box, inputs.clean)[0]


def steer(inputs: AttackInputs, key: Array, target: Array) -> Observation:
    """Towards a `target`: an option for each choice, then a direction for the pre-actions."""
    return maximize(_towards(inputs, target), inputs.box, inputs.clean, STEERING_STEPS)[0]


def steer_quickly(inputs: AttackInputs, target: Array) -> Observation:
    """`steer` at half the cost, for training: two steps, and no search for the best point."""
    point, ascent = inputs.clean, jax.grad(lambda x: _towards(inputs, target)(x).sum())
    for length in (0.5, 0.35):
        point = _sign_step(inputs.box, point, ascent(point), length)
    return point


def _towards(inputs: AttackInputs, target: Array) -> Objective:
    choices = inputs.model.actions.choices
    pieces = [target[:, [i]] == np.arange(count) for i, count in enumerate(choices)]
    wanted = join(pieces) if pieces else target[:, :0] > 0

    def objective(point: Observation) -> Array:
        outputs = inputs.outputs_at(point)
        along = (target[:, len(choices) :] * inputs.action(outputs)).sum(axis=-1)
        return along + inputs.margin(outputs, wanted).sum(axis=0)

    return objective


def minimize_value(
    inputs: AttackInputs, values: Callable[[Array], Array], key: Array
) -> Observation:
    """To the action of the lowest value.

    `values` maps the continuous entries to a value for each option, or to one if there are none.
    """
    model = inputs.model

    def value_of(outputs: Array) -> Array:
        table = values(inputs.action(outputs))
        return (table * model.greedy(inputs.scores(outputs)) if model.options else table).sum(-1)

    def attempt(wanted: Array, start: Observation) -> tuple[Observation, Array]:
        def objective(point: Observation) -> Array:
            outputs = inputs.outputs_at(point)
            table = values(inputs.action(outputs))
            return inputs.margin(outputs, wanted).sum(axis=0) - table.mean(axis=-1)

        point = maximize(objective, inputs.box, start)[0]
        return point, -value_of(inputs.outputs_at(point))

    if model.options:  # Aim at each option in turn. The policy's own choice may be the worst.
        targets = _targets(inputs)
        points, objectives = jax.vmap(attempt, (0, None))(targets, inputs.clean)
    else:
        starts = jax.tree.map(lambda *x: jnp.stack(x), inputs.clean, random_point(inputs, key))
        points, objectives = jax.vmap(attempt, (None, 0))(inputs.greedy, starts)
    points = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), inputs.clean, points)
    return _best(points, jnp.concatenate([-value_of(inputs.outputs)[None], objectives]))


def maximize(
    objective: Objective, box: Box, start: Observation, steps: int = STEPS
) -> tuple[Observation, Array]:
    """The best point on a path of sign steps, which begin long enough to cross the box."""

    def move(point: Observation, grads: Observation, _: None, index: Array) -> tuple[Array, None]:
        return _sign_step(box, point, grads, 0.5 * 0.75**index), None

    return _search(objective, move, start, None, steps)


def _search(
    objective: Objective, move: Move, start: Array, state: Array, steps: int
) -> tuple[Array, Array]:
    """For each row, the best of `start` and the `steps` points after it, and its value."""

    def step(carry: Array, index: Array) -> tuple[Array, None]:
        point, state, best, most = carry
        value, vjp = jax.vjp(objective, point)
        best = where_rows(value > most, point, best)
        point, state = move(point, vjp(jnp.ones_like(value))[0], state, index)
        return (point, state, best, jnp.fmax(value, most)), None

    nothing = jnp.full(len(next(iter(start.values()))), -jnp.inf)
    return jax.lax.scan(step, (start, state, start, nothing), np.arange(steps + 1))[0][2:]


def _sign_step(box: Box, point: Observation, grads: Observation, length: Array) -> Observation:
    """A step along the sign of `grads`, by a share of the box's width."""
    signs = {key: jnp.sign(jnp.nan_to_num(array)) for key, array in grads.items()}
    return box.project(
        {key: point[key] + length * (box.high[key] - box.low[key]) * signs[key] for key in point}
    )


def _off_centre(inputs: AttackInputs, key: Array) -> Observation:
    """The clean point. A continuous change has no gradient there, so for one, a point close by."""
    if not inputs.model.actions.continuous:
        return inputs.clean
    return jax.tree.map(lambda a, b: a + 0.1 * (b - a), inputs.clean, random_point(inputs, key))


def _targets(inputs: AttackInputs) -> Array:
    """Flags of shape (targets, batch, options): each choice's rivals, best to worst."""
    model, scores, pieces = inputs.model, inputs.scores(inputs.outputs), []
    count = min(max(model.actions.choices) - 1, MOST_TARGETS) or 1
    for span in model.spans():
        ranked = jnp.argsort(-scores[:, span])
        rivals = (scores[:, span] > FORBIDDEN).sum(axis=-1, keepdims=True) - 1
        ranks = jnp.round(1 + np.linspace(0, 1, count) * (rivals - 1)).astype(int)
        chosen = jnp.take_along_axis(ranked, jnp.minimum(ranks, rivals), axis=-1)
        pieces.append(chosen.T[..., None] == np.arange(span.stop - span.start))
    return join(pieces)


def _best(points: Observation, objectives: Array) -> Observation:
    """From candidates along the first axis. The first wins a tie."""
    chosen, batch = objectives.argmax(axis=0), np.arange(objectives.shape[1])
    return {key: array[chosen, batch] for key, array in points.items()}


def where_rows(flags: Array, yes: Observation, no: Observation) -> Observation:
    """For each row, that of `yes` if it is flagged."""
    return {
        key: jnp.where(flags.reshape(-1, *[1] * (no[key].ndim - 1)), yes[key], no[key])
        for key in no
    }
