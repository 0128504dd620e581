"""The compiled runner: environments, replay and updates in one loop on the device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.envs.twins.lookup import Twin
from stalwart.errors import NonFiniteError, RunError
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.policy.task import Task
from stalwart.replay.transition import Transition, TransitionPacking
from stalwart.runners.base import Episodes, Initializer, Runner, Saved
from stalwart.runners.device import Device
from stalwart.runners.learner import Learner, LearnerState
from stalwart.runners.trees import TreePacking, fill, named, to_numpy

# A call reports an episode for each of its steps, or none, so its length needs a bound.
MOST_STEPS_PER_CALL = 2**16


class Playing(NamedTuple):
    """Each environment's current episode."""

    state: Any
    memory: Array
    total_reward: Array
    length: Array


class Report(NamedTuple):
    """What one call did."""

    rollouts: Array
    returns: Array  # (rollouts, steps, envs), as is `lengths`, which is 0 where nothing ended.
    lengths: Array
    faults: Array  # (steps, envs, faults): which of `_FAULTS` the last rollout had.


# In the order that they can arise within a step, so that the first is the cause of the rest.
_FAULTS = (
    (NonFiniteError, "the observation holds NaN or infinity"),
    (RunError, "the action mask forbids every action"),
    (NonFiniteError, "the agent's action holds NaN or infinity"),
    (NonFiniteError, "the reward holds NaN or infinity"),
    (NonFiniteError, "the observation holds NaN or infinity"),
)


class CompiledRunner(Runner):
    description = "compiled runner"

    def __init__(self, learner: Learner, device: Device, twin: Twin, name: str) -> None:
        super().__init__(learner, device)
        self._twin, self._name = twin, name

    def start(self, seed: int, saved: Saved, warm_start: Initializer | None = None) -> None:
        state = self._first_state(seed, saved, warm_start)
        learner, small_state = to_numpy((self.learner, state._replace(replay=None)))
        begin = self.device.compile(_begin, self._twin, learner, small_state)
        playing = jax.tree.map(np.array, begin(learner, small_state))
        if saved is not None:
            fill(named("playing", playing), saved)
        self._place(state, saved, playing)
        limits, fixed = np.zeros(2, np.int32), (self._packing, self._twin)
        self._train = self.device.compile(_train, fixed, self._buffers, limits, donate=True)

    def advance(self, rollouts: int, episode_limit: int) -> None:
        config = self.learner.agent.config
        limits = np.array([rollouts, episode_limit], np.int32)
        self._buffers, report = self._train(self._buffers, limits)
        done, returns, lengths, faults = map(np.asarray, report)
        before, self.steps = self.steps, self.steps + int(done) * config.rollout_steps
        for step, env, fault in np.argwhere(faults):
            error, what = _FAULTS[fault]
            at = self.steps - config.rollout_steps + (step + 1) * config.envs
            raise error(f"At step {at:,} of the run, {self._name} (environment {env}): {what}.")
        self.require_finite()
        ends = np.flatnonzero(lengths[:done])
        self.episodes += len(ends)
        self._finished = Episodes(
            steps=(before + (ends // config.envs + 1) * config.envs).tolist(),
            returns=returns.ravel()[ends].tolist(),
            lengths=lengths.ravel()[ends].tolist(),
            info=[()] * len(ends),
        )

    def snapshot(self) -> dict[str, np.ndarray]:
        _, state, playing = self._fetch()
        return {**self._named(state), **named("playing", playing)}

    def close(self) -> None:
        self._buffers = []


def _begin(twin: Twin, learner: Learner, state: LearnerState) -> Playing:
    envs = learner.agent.config.envs
    keys = jax.random.split(learner.keys(state._replace(steps=state.steps - 1))["resets"], envs)
    memory = jnp.zeros((envs, learner.memory_size(learner.agent.policy(state.agent))))
    first = jax.vmap(twin.dynamics.reset)(keys)
    return Playing(first, memory, jnp.zeros(envs), jnp.zeros(envs, jnp.int32))


def _train(
    fixed: tuple[TreePacking, Twin], buffers: list[Array], limits: Array
) -> tuple[list[Array], Report]:
    packing, twin = fixed
    learner, state, playing = packing.unpack(buffers)
    config = learner.agent.config
    most = max(MOST_STEPS_PER_CALL // config.rollout_steps, 1)
    Carry = tuple[LearnerState, Playing, Report]

    def goes_on(carry: Carry) -> Array:
        state, _, report = carry
        has_time = (report.rollouts < jnp.minimum(limits[0], most)) & (state.episodes < limits[1])
        return has_time & ~report.faults.any() & jnp.isfinite(state.metrics).all()

    def iterate(carry: Carry) -> Carry:
        state, before, report = carry
        after, (rollout, returns, lengths) = _play(twin, learner, state, before)
        report = Report(
            report.rollouts + 1,
            report.returns.at[report.rollouts].set(returns),
            report.lengths.at[report.rollouts].set(lengths),
            _faults(learner.agent.task, rollout),
        )
        return learner.learn(state, rollout, before.memory), after, report

    shape = (most, config.rollout, config.envs)
    no_faults = jnp.zeros((*shape[1:], len(_FAULTS)), bool)
    blank = Report(0, jnp.zeros(shape), jnp.zeros(shape, jnp.int32), no_faults)
    state, playing, report = jax.lax.while_loop(goes_on, iterate, (state, playing, blank))
    return packing.pack((learner, state, playing)), report


def _play(
    twin: Twin, learner: Learner, state: LearnerState, playing: Playing
) -> tuple[Playing, tuple[Transition, Array, Array]]:
    """One rollout, with the return and length of each episode at the step where it ended."""
    agent, dynamics, task = learner.agent, twin.dynamics, learner.agent.task
    behaviour, keys = learner.behaviour(state), learner.keys(state)
    shape, packing = (agent.config.rollout, agent.config.envs), TransitionPacking(task)
    # Drawing every step's possible restart at once is far cheaper than drawing in the loop.
    restarts = jax.vmap(jax.vmap(dynamics.reset))(jax.random.split(keys["resets"], shape))

    @jax.vmap
    def observe(state: Any) -> Observation:
        observation = task.observations.gather(dynamics.observe(state), jnp)
        if task.masked:
            observation["mask"] = jnp.ravel(jnp.asarray(dynamics.action_mask(state), jnp.float32))
        return observation

    @jax.vmap
    def move(state: Any, action: Array, key: Array) -> tuple[Any, Array, Array]:
        moved, reward, terminated = dynamics.step(state, task.actions.decode_traced(action), key)
        return moved, jnp.float32(reward).reshape(()), jnp.bool_(terminated).reshape(())

    def step(playing: Playing, drawn: tuple[Array, Any, Array]) -> tuple[Playing, Any]:
        noise, restart, key = drawn
        observation = observe(playing.state)
        action, memory, extras = behaviour.act(agent, observation, playing.memory, noise)
        moved, reward, terminated = move(playing.state, action, key)
        going = Playing(moved, memory, playing.total_reward + reward, playing.length + 1)
        truncated = going.length >= (twin.time_limit or np.iinfo(np.int32).max)
        ended = terminated | truncated
        extras = {name: jnp.asarray(array, jnp.float32) for name, array in extras.items()}
        flags = terminated.astype(jnp.float32), truncated.astype(jnp.float32)
        transition = Transition(observation, action, reward, observe(moved), *flags, extras)
        fresh = jax.tree.map(jnp.zeros_like, going)._replace(state=restart)
        following = jax.tree.map(lambda a, b: jnp.where(ended, a.T, b.T).T, fresh, going)
        return following, (packing.pack(transition), going.total_reward, going.length * ended)

    drawn = behaviour.noise, restarts, jax.random.split(keys["envs"], shape)
    playing, (rows, returns, lengths) = jax.lax.scan(step, playing, drawn)
    return playing, (packing.unpack(rows), returns, lengths)


def _faults(task: Task, rollout: Transition) -> Array:
    def is_broken(tree: Any) -> Array:
        rows = [x.reshape(*rollout.reward.shape, -1) for x in jax.tree.leaves(tree)]
        return ~jnp.stack([jnp.isfinite(row).all(axis=-1) for row in rows]).all(axis=0)

    is_stuck = jnp.zeros(rollout.reward.shape, bool)
    if task.masked:
        edges = np.cumsum(task.actions.choices)[:-1]
        for flags in jnp.split(rollout.observation["mask"], edges, axis=-1):
            is_stuck |= ~flags.any(axis=-1)
    later = map(is_broken, (rollout.action, rollout.reward, rollout.next_observation))
    return jnp.stack([is_broken(rollout.observation), is_stuck, *later], axis=-1)
