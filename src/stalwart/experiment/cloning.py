"""`init=file.py:Name`: starting a run from a network that copies a plain controller.

A clone that saw only the controller's own episodes would be lost after its first mistake. So it
plays too, and the controller says what it would have done there (DAgger, Ross et al. 2011).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from stalwart.agents.base import Agent
from stalwart.agents.normalizers import Moments
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.evaluation.arena import Arena, open_arena
from stalwart.evaluation.victims import FunctionVictim
from stalwart.experiment.warm_start import SEEN, with_return_scale
from stalwart.interop.controllers import make_controller
from stalwart.networks.distributions import pick
from stalwart.policy.arrays import Array
from stalwart.policy.controller import Controller
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Actor, Squashed, Stochastic
from stalwart.policy.task import Task
from stalwart.runners.learner import Learner, LearnerState
from stalwart.runners.trees import to_numpy
from stalwart.scenarios.scenario import Scenario
from stalwart.storage.config import Tree, merge

ROUNDS = 8
ROUND_STEPS = 2_560
ENVS = 8
GRADIENT_STEPS = 1_000
BATCH = 128
SPREAD = 0.15
"""The deviation that a clone's continuous actions explore with, where their bounds are at ±1."""


class Examples(NamedTuple):
    observation: Observation
    action: Array  # The controller's.


@dataclass(frozen=True)
class Cloning:
    path: str

    def controller(self, factory: EnvFactory) -> Controller:
        return make_controller(self.path, factory)

    def environment_settings(self, given: Tree) -> Tree:
        return {}

    @property
    def has_cell(self) -> bool:
        return False

    def implied(self, agent: Agent, factory: EnvFactory) -> Tree:
        """A clone has no critic yet, and exploring widely would only undo it."""
        own: Tree = {"normalize": {"observations": True}, "actor_start": 0.1}
        if "log_std" in agent.Config.model_fields:
            own["log_std"] = round(float(np.log(SPREAD)), 1)
        return merge(own, agent.config.implied_by_init)

    def require_fit(self, agent: Agent, factory: EnvFactory) -> None:
        if getattr(agent.config, "recurrent", False):
            raise InputError("A controller cannot be cloned into an LSTM. Set history instead.")
        if factory.recipe.wrappers:
            raise InputError(
                f"init={self.path} cannot be cloned under wrappers, since eval and audit play a "
                "controller without them. Apply them in your own function for the environment."
            )
        victim = FunctionVictim(self.controller(factory), factory)
        with open_arena(victim, 1) as arena:  # So that it fails before anything is written.
            arena.reset(0, 0)
            self._labels(arena)

    def apply(
        self, learner: Learner, factory: EnvFactory, scenario: Scenario | None, state: LearnerState
    ) -> LearnerState:
        """A new `state`, whose actor copies the controller."""
        agent, random = learner.agent, np.random.default_rng([*learner.seed.tolist(), 4])
        controller = replace(self.controller(factory), task=agent.task.with_history(0))
        victim = FunctionVictim(controller, factory)
        victim.scenario = scenario
        weights, rebuild = _distinct_weights(state.agent)
        fit, clone = jax.jit(_fit, static_argnums=0), None
        rounds: list[Examples] = []
        empty = state.normalizers.observations
        with open_arena(victim, min(ENVS, victim.max_envs)) as arena:
            memory = np.zeros((len(arena.envs), agent.task.history.size), np.float32)
            for _ in range(ROUNDS):
                rounds.append(self._play(arena, memory, agent.task, clone, random))
                if empty:  # From every round, since a setpoint may first move late in an episode.
                    values = np.concatenate([each.observation["values"] for each in rounds])
                    normalizers = state.normalizers._replace(observations=_moments(empty, values))
                    state = state._replace(normalizers=normalizers)
                # Repeated up to the last round's size, so that one program serves them all.
                examples = jax.tree.map(lambda *x: np.concatenate((x * ROUNDS)[:ROUNDS]), *rounds)
                preprocess = state.normalizers.preprocessor(agent.task.observations)
                chosen = random.integers(
                    len(rounds) * len(rounds[0].action), size=(GRADIENT_STEPS, BATCH)
                )
                weights = fit(rebuild, agent, weights, preprocess, examples, chosen)
                state = state._replace(agent=rebuild(to_numpy(weights)))
                clone = learner.policy(state, factory.recipe)
        assert clone is not None
        return state._replace(
            normalizers=with_return_scale(state.normalizers, agent, clone, factory)
        )

    def _play(
        self,
        arena: Arena,
        memory: Array,
        task: Task,
        clone: Policy | None,
        random: np.random.Generator,
    ) -> Examples:
        """The controller runs beside whichever acts, so that any state of its own keeps up.

        Episodes go on from one round to the next, and so does the clone's `memory`.
        """
        count, rows = len(arena.envs), []
        for _ in range(ROUND_STEPS // count):
            for index in set(range(count)).difference(arena.live):
                arena.reset(index, int(random.integers(2**31)))
                memory[index] = 0
            seen, rest = task.history.recall(arena.observation, memory)
            seen, action = jax.tree.map(np.copy, seen), self._labels(arena)
            rows.append(Examples(seen, action.copy()))
            if clone is not None:
                outputs = clone.network(task.observations.features(seen, clone.normalizer))
                action = np.array(clone.rule.mode(outputs, seen.get("mask")))
            entries = action[:, len(task.actions.choices) :]
            entries += SPREAD * random.random((count, 1)) * random.normal(size=entries.shape)
            memory[:] = task.history.remember(seen, action, rest)
            arena.step(task.actions.decode(action))
        return jax.tree.map(lambda *x: np.concatenate(x), *rows)

    def _labels(self, arena: Arena) -> np.ndarray:
        actions, members = arena.victim.task.actions, arena.act(arena.observation)
        try:
            labels = np.array([actions.encode(member) for member in members])
            options = labels[:, : len(actions.choices)]
            if np.isfinite(labels).all() and ((options >= 0) & (options < actions.choices)).all():
                return labels
        except (LookupError, TypeError, ValueError):
            pass
        raise InputError(f"init={self.path} gave an action that is not in {actions.space}.")


def _moments(empty: Moments, values: np.ndarray) -> Moments:
    return to_numpy(empty.include(values)._replace(seen=np.float32(SEEN)))


def _distinct_weights(state: Any) -> tuple[list[Array], Callable[[list[Array]], Any]]:
    """A new state's targets are the very arrays of its networks, and so they stay."""
    distinct = {id(leaf): leaf for leaf in jax.tree.leaves(state) if leaf.dtype.kind == "f"}

    def rebuild(weights: list[Array]) -> Any:
        swaps = dict(zip(distinct, weights, strict=True))
        return jax.tree.map(lambda leaf: swaps.get(id(leaf), leaf), state)

    return list(distinct.values()), rebuild


def _fit(
    rebuild: Callable[[list[Array]], Any],
    agent: Agent,
    weights: list[Array],
    preprocess: Preprocessor,
    examples: Examples,
    chosen: Array,
) -> list[Array]:
    adam = optax.adam(optax.linear_schedule(3e-3, 0, len(chosen)))

    def objective(weights: list[Array], batch: Examples) -> Array:
        return imitation_loss(agent, agent.policy(rebuild(weights)), preprocess, batch)

    def descend(carry: tuple[Any, Any], rows: Array) -> tuple[tuple[Any, Any], None]:
        weights, optimizer = carry
        grads = jax.grad(objective)(weights, jax.tree.map(lambda x: x[rows], examples))
        change, optimizer = adam.update(grads, optimizer)
        return (optax.apply_updates(weights, change), optimizer), None

    return jax.lax.scan(descend, (weights, adam.init(weights)), chosen)[0][0]


def imitation_loss(agent: Agent, actor: Actor, preprocess: Preprocessor, batch: Examples) -> Array:
    """Cross-entropy for each choice, and the absolute error of each continuous entry."""
    actions, outputs = agent.task.actions, actor.network(preprocess(batch.observation))
    total = jnp.zeros(len(outputs))
    for entries, logits in Stochastic(actions.choices, np.zeros(0)).grouped_logits(outputs, None):
        total -= pick(jax.nn.log_softmax(logits), batch.action[:, entries]).sum(axis=-1)
    if actions.continuous:
        ours, theirs = (
            a[:, len(actions.choices) :] for a in (actor.rule.mode(outputs, None), batch.action)
        )
        total += jnp.abs(ours - theirs).sum(axis=-1)
    if isinstance(actor.rule, Squashed):
        total += 0.1 * jnp.abs(actor.rule.gaussian(outputs)[1] - np.log(SPREAD)).sum(axis=-1)
    return total.mean()
