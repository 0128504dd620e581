"""Where an agent's batches come from: the latest rollout, or a replay buffer."""

import abc
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax

from stalwart.agents.config import OffPolicyConfig, OnPolicyConfig
from stalwart.agents.hooks import NO_HOOKS, Hooks
from stalwart.agents.schedules import Clock
from stalwart.policy.arrays import Array
from stalwart.policy.history import History
from stalwart.policy.observations import Preprocessor
from stalwart.policy.rules import Actor
from stalwart.replay import hindsight
from stalwart.replay.buffer import ReplayBuffer, ReplayState
from stalwart.replay.transition import Transition
from stalwart.threats.box import Reach


class Rollout(NamedTuple):
    """The latest transitions, of shape (steps, envs). Observations are raw; rewards are scaled."""

    transitions: Transition
    preprocess: Preprocessor  # With the statistics from before this rollout.
    memory: Array  # Before the first step.
    hooks: Hooks = NO_HOOKS
    # Under `overlap`, the older actor that played, and what it saw through. Else it is the state's.
    behaviour: tuple[Actor, Preprocessor] | None = None
    weight: Array | None = None  # For each step's loss. At 0, the agent did not choose the action.

    @property
    def reach(self) -> Reach | None:
        """The threat in force, in robust training."""
        return self.hooks.reach


def with_history(history: History, steps: Transition, memory: Array) -> tuple[Transition, Array]:
    """A rollout that began with `memory`, as its policy met it; and the rest of that memory."""
    if not history.steps:
        return steps, memory

    def follow(before: Array, step: tuple[Array, Array]) -> tuple[Array, tuple[Array, Array]]:
        action, ended = step
        after = history.after(before, action)
        return after * (1 - ended)[:, None], (before, after)

    first, memory = history.recall({}, memory)
    before, after = jax.lax.scan(follow, first["history"], (steps.action, steps.ended))[1]
    observation = steps.observation | {"history": before}
    following = steps.next_observation | {"history": after}
    return steps._replace(observation=observation, next_observation=following), memory


class Sample(NamedTuple):
    """A batch from replay. Observations are raw; rewards are scaled, and summed over n steps."""

    transitions: Transition
    preprocess: Preprocessor
    discount: Array  # Of the value of `next_observation`: 0 after a termination.
    weight: Array  # For each transition's loss, to undo prioritised sampling.
    hooks: Hooks = NO_HOOKS

    @property
    def reach(self) -> Reach | None:
        """The threat in force, in robust training."""
        return self.hooks.reach


class Draw(NamedTuple):
    batch: Rollout | Sample  # With raw rewards.
    key: Array  # For the update.
    slots: Array = None  # Where it came from, for `feedback`.


class ExperienceSource(abc.ABC):
    """Pure functions over a state of its own. By default it stores nothing, and that is None."""

    is_on_policy: ClassVar[bool]
    """Whether a batch must be judged as the policy that played it saw it."""

    @abc.abstractmethod
    def gradient_steps(self, steps: Array) -> Array:
        """How many have been taken after `steps`."""

    @abc.abstractmethod
    def updates_due(self, before: Array, after: Array) -> Array:
        """How many calls of `Agent.update` the rollout between two step counts has earned."""

    @abc.abstractmethod
    def sample(self, state: Any, latest: Rollout, key: Array, index: Array, clock: Clock) -> Draw:
        """The batch for the update of this `index` among those that are due."""

    def init(self) -> Any:
        return None

    def add(self, state: Any, rollout: Transition) -> Any:
        return state

    def to_count(self, rollout: Transition) -> Transition:
        """What the normalisers count for `rollout`, so that they suit the batches."""
        return rollout

    def feedback(self, state: Any, slots: Array, errors: Array = None) -> Any:
        """Take in the errors that an update found in its batch."""
        return state

    def cut_episodes(self, state: Any, envs: list[int]) -> None:  # noqa: B027
        """Note, in a state held in NumPy, that `envs` have given up their episodes."""

    def saved(self, state: Any) -> Any:
        """The part of `state` that a checkpoint holds as ordinary arrays."""
        return state

    def blocks(self, state: Any) -> Iterable[tuple[str, str, slice]]:
        """The rest of it: frames, as `FrameBuffer.blocks` gives them."""
        return ()

    def footprint(self) -> list[tuple[str, int, int]]:
        """For each store: the setting that sizes it, its transitions and its bytes."""
        return []

    def fitted_to(self, episode_steps: float, is_vector: bool) -> dict[str, Any]:
        """The settings to change so that images survive episodes that are truncated so soon."""
        return {}


@dataclass(frozen=True)
class LatestRollout(ExperienceSource):
    """One update learns from each rollout, which is then dropped."""

    is_on_policy = True
    config: OnPolicyConfig
    steps_per_update: int  # Gradient steps.

    def gradient_steps(self, steps: Array) -> Array:
        return steps // self.config.rollout_steps * self.steps_per_update

    def updates_due(self, before: Array, after: Array) -> Array:
        return 1

    def sample(self, state: None, latest: Rollout, key: Array, index: Array, clock: Clock) -> Draw:
        return Draw(latest, key)


@dataclass(frozen=True)
class Replay(ExperienceSource):
    """After the warm-up, every `train_every` steps earn `gradient_steps` updates from replay."""

    is_on_policy = False
    config: OffPolicyConfig
    buffer: ReplayBuffer

    def gradient_steps(self, steps: Array) -> Array:
        learning = steps - self.config.warmup
        return learning * (learning > 0) // self.config.train_every * self.config.gradient_steps

    def updates_due(self, before: Array, after: Array) -> Array:
        return self.gradient_steps(after) - self.gradient_steps(before)

    def sample(
        self, state: ReplayState, latest: Rollout, key: Array, index: Array, clock: Clock
    ) -> Draw:
        config, (sampling, learning) = self.config, jax.random.split(jax.random.fold_in(key, index))
        beta = config.priority.beta + (1 - config.priority.beta) * clock.ramp(config.warmup)
        slots, steps, discount, weight = self.buffer.sample(
            state, sampling, config.batch, beta, config.n_step, config.gamma
        )
        sample = Sample(steps, latest.preprocess, discount, weight, latest.hooks)
        return Draw(sample, learning, slots)

    def init(self) -> ReplayState:
        return self.buffer.init()

    def add(self, state: ReplayState, rollout: Transition) -> ReplayState:
        return self.buffer.add(state, rollout)

    def feedback(self, state: ReplayState, slots: Array, errors: Array = None) -> ReplayState:
        return self.buffer.prioritize(state, slots, errors, self.config.priority.alpha)

    def cut_episodes(self, state: ReplayState, envs: list[int]) -> None:
        self.buffer.cut_episodes(state, envs)

    def saved(self, state: ReplayState) -> ReplayState:
        return self.buffer.filled_part(state)

    def blocks(self, state: ReplayState) -> Iterable[tuple[str, str, slice]]:
        return self.buffer.blocks(state)

    def footprint(self) -> list[tuple[str, int, int]]:
        return [("buffer", self.buffer.capacity, self.buffer.nbytes)]

    def fitted_to(self, episode_steps: float, is_vector: bool) -> dict[str, Any]:
        """No last image may be overwritten while its step is still in the buffer."""
        config = self.config
        steps = config.buffer // config.envs  # Of each environment.
        # A vector's rows may each skip a step after any rollout, and that keeps an image too.
        finals = math.ceil(steps / episode_steps) + is_vector * math.ceil(steps / config.rollout)
        most = max(steps // finals, 1) if finals else math.inf
        return {"steps_per_final": min(config.steps_per_final, most)}


@dataclass(frozen=True)
class HindsightReplay(Replay):
    """Replay in which a share of each batch has goals that were reached later."""

    def sample(
        self, state: ReplayState, latest: Rollout, key: Array, index: Array, clock: Clock
    ) -> Draw:
        batch, key, slots = super().sample(state, latest, key, index, clock)
        assert isinstance(batch, Sample)
        config, (choosing, learning) = self.config, jax.random.split(key)
        steps = batch.transitions
        steps = hindsight.relabel(self.buffer, state, slots, steps, config.her_share, choosing)
        discount = config.gamma * (1 - steps.terminated)
        return Draw(batch._replace(transitions=steps, discount=discount), learning, slots)

    def init(self) -> ReplayState:
        return super().init()._replace(goals=hindsight.empty(self.buffer.capacity))

    def add(self, state: ReplayState, rollout: Transition) -> ReplayState:
        return super().add(hindsight.forget(state, rollout.reward.size), rollout)

    def to_count(self, rollout: Transition) -> Transition:
        """Real goals may lie close together, and by their scale all others would be clipped."""
        if (values := rollout.observation.get("values")) is None:
            return rollout
        both = hindsight.under_both_goals(self.buffer.task.observations, values)
        return rollout._replace(observation={"values": both})

    def saved(self, state: ReplayState) -> ReplayState:
        return super().saved(state)._replace(goals=state.goals[: int(state.added)])

    def footprint(self) -> list[tuple[str, int, int]]:
        capacity = self.buffer.capacity
        return [("buffer", capacity, self.buffer.nbytes + capacity * hindsight.empty(1).nbytes)]
