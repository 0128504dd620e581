"""Robust training for DQN."""

from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp

from stalwart.agents.experience import Sample
from stalwart.agents.hooks import Acted
from stalwart.agents.robust.base import ATTACK_STEPS, Robust, RobustMethod
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.policy.layers import Network
from stalwart.policy.observations import Observation, Preprocessor
from stalwart.policy.rules import FORBIDDEN, Actor
from stalwart.settings import NonNegative, Share
from stalwart.threats.attacks import AttackInputs, maximize, where_rows

TYPICAL_LOG_ODDS = 4


class ValueMethod(RobustMethod):
    def margins(self, inputs: AttackInputs) -> Array:
        """The least by which the greedy action beats each other one, within the box."""
        model, box, greedy = inputs.model, inputs.box, inputs.greedy
        mix = self.bound_mix(model).items()
        return sum(part * model.margins(box, greedy, kind, rounding=0.0) for kind, part in mix)


class Hinge(ValueMethod):
    """SA-DQN's hinge on the greedy action's margin, from bounds (Zhang et al. 2020)."""

    def penalty(
        self, actor: Actor, observation: Observation, memory: Array, weight: Array, key: Array
    ) -> Array:
        observation, weight = self.subsample((observation, weight))
        inputs = self.inputs(actor, observation)
        values = jax.lax.stop_gradient(inputs.scores(inputs.outputs))
        is_rival = ~inputs.greedy & (values > FORBIDDEN)
        return self.weight * (weight * self.losses(values, self.margins(inputs), is_rival)).mean()

    def losses(self, values: Array, margins: Array, is_rival: Array) -> Array:
        return jnp.where(is_rival, self.settings.hinge - margins, 0).max(axis=-1, initial=0)


class AttackedHinge(Hinge):
    """The same hinge, on the margin that an attack finds."""

    needs_bounds: ClassVar = False

    def margins(self, inputs: AttackInputs) -> Array:
        outputs = inputs.outputs_at(_attacked(inputs))
        return (outputs * inputs.greedy).sum(axis=-1, keepdims=True) - outputs


class Gap(Hinge):
    """Weighs each action that might overtake the greedy one by how much worse it is.

    So it costs nothing to confuse two actions of equal value (after Oikarinen et al. 2021).
    """

    def losses(self, values: Array, margins: Array, is_rival: Array) -> Array:
        gaps = jnp.where(is_rival, values.max(axis=-1, keepdims=True) - values, 0)
        return (gaps / (gaps.mean() + 1e-12) * jnp.maximum(-margins, 0)).sum(axis=-1)


class AttackedEpisodes(RobustMethod):
    """Plays a share of the episodes under attack. Each one's first step draws that: +1 or -1."""

    acts: ClassVar = True

    @classmethod
    def memory_size(cls, agent: Any) -> int:
        return 1

    def act(
        self,
        agent: Any,
        actor: Actor,
        preprocess: Preprocessor,
        observation: Observation,
        memory: Array,
        noise: Array,
    ) -> Acted:
        drawn = jnp.where(noise[:, -1:] < self.settings.attacked, 1.0, -1.0)
        memory = jnp.where(memory == 0, drawn, memory)
        attacked = self.attacked_scores(self.inputs(actor, observation))
        scores = jnp.where(memory > 0, attacked, self.model(actor).outputs(observation))
        return actor.rule.sample(scores, observation.get("mask"), noise), memory, {}

    def attacked_scores(self, inputs: AttackInputs) -> Array:
        return inputs.outputs_at(_attacked(inputs))


class Adversarial(AttackedEpisodes):
    """No regulariser: it acts on, and learns from, attacked observations."""

    needs_bounds: ClassVar = False

    def observe(self, actor: Actor, observation: Observation) -> Observation:
        inputs = self.inputs(actor, observation)
        is_chosen = jnp.arange(len(inputs.outputs)) < self.settings.attacked * len(inputs.outputs)
        return where_rows(is_chosen, _attacked(inputs), inputs.clean)


class WorstCase(Gap, AttackedEpisodes):
    """All targets, and the attacked episodes, take the worst action that the bounds leave possible.

    The values are then those under attack (after Liang et al. 2022).
    """

    def outputs(
        self, outputs: Array, actor: Actor, observation: Observation, critic: Network | None
    ) -> Array:
        return self.attacked_scores(self.inputs(actor, observation))

    def attacked_scores(self, inputs: AttackInputs) -> Array:
        values = inputs.scores(inputs.outputs)
        is_possible = inputs.greedy | (self.margins(inputs) < 0) & (values > FORBIDDEN)
        return jnp.where(is_possible, -values, FORBIDDEN)


class Distillation(ValueMethod):
    """Learns no values, but copies the choices of the `init` policy, the confident ones most.

    It makes its own choices certain throughout the box.
    """

    needs_init: ClassVar = True
    learns_values: ClassVar = False

    def update(self, agent: Any, state: Any, batch: Sample, key: Array, clock: Clock) -> Any:
        config, observation = agent.config, batch.transitions.observation

        def greedy(network: Network) -> Actor:
            return agent.policy(state._replace(online=network))

        # The target network never moves, so it is still the policy that the run began with.
        teacher = self.model(greedy(state.target)).outputs(observation)
        (loss, errors), grads = jax.value_and_grad(
            lambda network: self.loss(greedy(network), teacher, observation), has_aux=True
        )(state.online)
        online, optimizer = agent.optimizer.step(
            state.online, grads, state.optimizer, config, clock
        )
        epsilon = config.explore.epsilon(clock, config.warmup)
        metrics = {"loss": loss, "value": teacher.max(axis=-1).mean(), "epsilon": epsilon}
        return state._replace(online=online, optimizer=optimizer), metrics, errors

    def loss(self, actor: Actor, teacher: Array, observation: Observation) -> tuple[Array, Array]:
        """The whole loss, given the teacher's outputs; and each transition's cross-entropy."""
        model, mask = self.model(actor), observation.get("mask")
        scores, teacher = (model.scores(o, mask) for o in (model.outputs(observation), teacher))
        gaps = jnp.where(teacher > FORBIDDEN, teacher.max(axis=-1, keepdims=True) - teacher, 0)
        # Values and logits differ widely in size. In these units a typical choice is a clear one.
        unit = gaps.max(axis=-1).mean() / TYPICAL_LOG_ODDS + 1e-12
        confidence = jax.nn.softmax(teacher / unit).max(axis=-1)
        errors = -(jax.nn.log_softmax(scores / unit) * model.greedy(teacher)).sum(axis=-1)

        inputs = self.inputs(actor, self.subsample(observation))
        is_allowed = inputs.scores(inputs.outputs) > FORBIDDEN
        worst_errors = jax.nn.logsumexp(-self.margins(inputs) / unit, -1, where=is_allowed)
        return (confidence * errors).mean() + self.weight * worst_errors.mean(), errors


class RobustValues(Robust):
    METHODS: ClassVar = {
        "worst_case": (WorstCase, 0.025),
        "gap": (Gap, 0.025),
        "convex": (Hinge, 0.004),
        "pgd": (AttackedHinge, 0.004),
        "adversarial": (Adversarial, 0.0),
        "distill": (Distillation, 0.5),
    }

    method: Literal["worst_case", "gap", "convex", "pgd", "adversarial", "distill"] | None = None
    """By default `worst_case`. docs/robustness.md compares them."""
    hinge: NonNegative = 0.004
    """For `convex` and `pgd`: the margin, in scaled rewards, past which more earns nothing."""
    attacked: Share = 0.5
    """For `worst_case` and `adversarial`: the share of episodes that are played under attack."""


def _attacked(inputs: AttackInputs) -> Observation:
    frozen = jax.lax.stop_gradient(inputs)
    return maximize(frozen.change, frozen.box, frozen.clean, ATTACK_STEPS)[0]
