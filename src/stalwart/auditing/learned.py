"""The learned adversary: a PPO agent that sees the true state and earns the victim's losses."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from stalwart.agents.registry import find_agent
from stalwart.auditing.steering import Steering, steered_step, twin_for
from stalwart.envs.twins.lookup import Twin
from stalwart.errors import NonFiniteError
from stalwart.evaluation.arena import Adversary, Arena, open_arena
from stalwart.evaluation.episodes import STEP_CAP
from stalwart.evaluation.victims import Victim
from stalwart.policy.actions import ActionLayout
from stalwart.policy.arrays import Array
from stalwart.policy.history import History
from stalwart.policy.observations import Observation
from stalwart.policy.policy import Policy
from stalwart.policy.task import Recipe, Task
from stalwart.replay.transition import Transition
from stalwart.runners.learner import Learner, LearnerState
from stalwart.runners.trees import to_numpy
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from stalwart.threats.programs import bind

STEPS = 100_000
TWIN_STEPS = 300_000
ENVS = 32
_ROLLOUT_STEPS = 1024
_PPO = {"epochs": 4, "lr": 2e-3, "entropy": 0.003}


def learned(victim: Victim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    return [_Learned(train_adversary(victim, reach, seed, budget), Steering(victim, reach))]


def train_adversary(victim: Victim, reach: Reach, seed: int, budget: float) -> Policy:
    """Its actions are targets, and its critic values the victim's losses."""
    steering, twin = Steering(victim, reach), twin_for(victim)
    envs = ENVS if twin else min(ENVS, victim.max_envs)
    ppo, task = find_agent("ppo"), Task(victim.task.observations, ActionLayout(steering.space))
    config = ppo.Config.parse(_PPO | {"envs": envs, "rollout": _ROLLOUT_STEPS // envs})
    rollouts = math.ceil((TWIN_STEPS if twin else STEPS) * budget / config.rollout_steps)
    learner = Learner.of(ppo(config, task), seed, rollouts * config.rollout_steps, None)
    if twin:
        state = _train_on_twin(learner, seed, rollouts, twin, victim, reach)
    else:
        with open_arena(victim, envs) as arena:
            state = _train_on_host(learner, seed, rollouts, arena, steering)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
        raise NonFiniteError("The learned attack diverged. Smaller rewards may help.")
    return learner.policy(to_numpy(state), Recipe())


def prepare(victim: Victim, reach: Reach, seed: int, budget: float) -> None:
    """One rollout compiles the programs, which then serve every reach."""
    learned(victim, reach, seed, 1 / TWIN_STEPS)


class _Learned(Adversary):
    def __init__(self, policy: Policy, steering: Steering) -> None:
        self._model, self._steering = Model.of(policy), steering

    def observation(self, arena: Arena) -> Observation:
        targets = self._model.rule.mode(self._model.outputs(arena.observation), None)
        return self._steering.perturb(arena, targets)


def _bounded(actions: Array, choices: int) -> Array:
    """The targets that exploring `actions` stand for."""
    xp = actions.__array_namespace__()
    return xp.concatenate([actions[:, :choices], actions[:, choices:].clip(-1, 1)], axis=-1)


def _train_on_host(
    learner: Learner, seed: int, rollouts: int, arena: Arena, steering: Steering
) -> LearnerState:
    state, quickly = learner.init(seed), not learner.agent.task.observations.images
    learn = bind(_learn, None, learner, quickly)
    random, count = np.random.default_rng([seed, 9]), len(arena.envs)

    def observe() -> Observation:
        return {key: array.copy() for key, array in arena.observation.items() if key != "mask"}

    def step(model: Model, noise: np.ndarray) -> Transition:
        for index in sorted(set(range(count)).difference(arena.live)):
            arena.reset(index, int(random.integers(2**31)))
        observation = observe()
        action = model.rule.sample(model.outputs(observation), None, noise)
        shown = steering.perturb(arena, _bounded(action, len(steering.choices)))
        reward = -arena.step(arena.act(shown))
        ends = arena.terminated.astype(np.float32), arena.truncated.astype(np.float32)
        return Transition(observation, action, reward, observe(), *ends)

    for _ in range(rollouts):
        model = Model.of(learner.policy(state, Recipe()))
        noise = model.rule.noise(random, (learner.agent.config.rollout, count))
        steps = [step(model, row) for row in noise.astype(np.float32)]
        rollout = to_numpy(jax.tree.map(lambda *rows: np.stack(rows), *steps))
        with jax.enable_x64(False):
            state = to_numpy(learn(state, rollout))
    return state


def _learn(_: None, learner: Learner, state: LearnerState, rollout: Transition) -> LearnerState:
    return learner.learn(state, rollout, jnp.zeros((learner.agent.config.envs, 0)))


class _Playing(NamedTuple):
    """Each of a twin's episodes. One of length 0 has yet to be reset."""

    state: Array
    memory: Array  # The victim's.
    length: Array


def _train_on_twin(
    learner: Learner, seed: int, rollouts: int, twin: Twin, victim: Victim, reach: Reach
) -> LearnerState:
    """The victim and the threat are traced: one program serves all."""
    assert victim.model is not None
    advance = bind(
        _play_and_learn,
        (twin, victim.task.history),
        to_numpy((learner, victim.model, reach)),
        quickly=True,
    )
    state, size = learner.init(seed), victim.initial_memory().size
    shape = jax.eval_shape(lambda: twin.dynamics.reset(jax.random.key(0))).shape
    playing = to_numpy(
        _Playing(np.zeros((ENVS, *shape)), np.zeros((ENVS, size)), np.zeros(ENVS, int))
    )
    for _ in range(rollouts):
        with jax.enable_x64(False):
            state, playing = advance(state, playing)
    return state


def _play_and_learn(
    static: tuple[Twin, History],
    fixed: tuple[Learner, Model, Reach],
    state: LearnerState,
    playing: _Playing,
) -> tuple[LearnerState, _Playing]:
    (twin, history), (learner, victim, reach), dynamics = static, fixed, static[0].dynamics
    behaviour, keys = learner.behaviour(state), learner.keys(state)
    shape = learner.agent.config.rollout, ENVS

    def observe(state: Array, memory: Array) -> Observation:
        values = jax.vmap(dynamics.observe)(state).astype(jnp.float32)
        return history.recall({"values": values}, memory)[0]

    def step(playing: _Playing, drawn: tuple[Array, ...]) -> tuple[_Playing, Transition]:
        noise, restart, keys = drawn
        is_new = playing.length[:, None] == 0
        now, memory = jnp.where(is_new, restart, playing.state), playing.memory * ~is_new
        observation = observe(now, memory)
        action = behaviour.act(learner.agent, observation, memory[:, :0], noise)[0]
        targets = _bounded(action, len(victim.actions.choices))
        moved = steered_step(twin, history, victim, reach, now, memory, targets, keys)
        after, memory, _, reward, terminated = moved
        truncated = playing.length + 1 >= (twin.time_limit or STEP_CAP)
        going = _Playing(after, memory, (playing.length + 1) * ~(terminated | truncated))
        reward, *ends = (x.astype(jnp.float32) for x in (-reward, terminated, truncated))
        return going, Transition(observation, action, reward, observe(after, memory), *ends)

    # Drawing every step's possible restart at once is far cheaper than drawing in the loop.
    restarts = jax.vmap(jax.vmap(dynamics.reset))(jax.random.split(keys["resets"], shape))
    drawn: Any = behaviour.noise, restarts, jax.random.split(keys["envs"], shape)
    playing, rollout = jax.lax.scan(step, playing, drawn)
    return _learn(None, learner, state, rollout), playing
