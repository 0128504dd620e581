"""The learned adversary: a PPO agent that sees the true state and earns the victim's losses."""

import copy
import functools
from contextlib import closing
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

from stalwart.auditing.steering import Steering
from stalwart.envs.twins.base import Dynamics
from stalwart.envs.twins.lookup import Twin, find_twin
from stalwart.evaluation.arena import Adversary, Arena, open_arena
from stalwart.evaluation.episodes import STEP_CAP
from stalwart.evaluation.victims import Victim
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.sources import Sources
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.policy.policy import Policy
from stalwart.runners.signals import StopSignals
from stalwart.settings import MAX_COUNT
from stalwart.threats.attacks import AttackInputs, steer
from stalwart.threats.box import Reach
from stalwart.threats.model import Model

STEPS = 100_000
TWIN_STEPS = 300_000
ENVS = 32
_ROLLOUT_STEPS = 1024
_PPO = {"preset": "none", "epochs": 4, "lr": 2e-3, "entropy": 0.003, "processes": 0, "threads": 1}


def learned(victim: Victim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    steering, (twin, _) = Steering(victim, reach), find_twin(victim.factory)
    if twin is not None and victim.model is not None:
        policy = _train(_TwinEnv(victim, steering, twin), TWIN_STEPS * budget, seed)
    else:
        with open_arena(victim, min(ENVS, victim.max_envs)) as arena:
            policy = _train(_HostEnv(arena, steering), STEPS * budget, seed)
    return [_Learned(policy, steering)]


class _Learned(Adversary):
    def __init__(self, policy: Policy, steering: Steering) -> None:
        self._model, self._steering = Model.of(policy), steering

    def observation(self, arena: Arena) -> Observation:
        targets = self._model.rule.mode(self._model.outputs(arena.observation), None)
        return self._steering.perturb(arena, targets)


def _train(env: "_AdversaryEnv", steps: float, seed: int) -> Policy:
    """A run with no folder."""
    sizes = {"rollout": _ROLLOUT_STEPS // env.num_envs, "steps": max(int(steps), 1)}
    experiment = Experiment.prepare(Sources("ppo", env), _PPO | sizes | {"seed": seed})
    with closing(experiment.make_runner(StopSignals())) as runner:
        runner.start(seed, None)
        while runner.steps < steps:
            runner.advance(4, MAX_COUNT)
        return runner.learner.policy(runner.state(), experiment.factory.recipe)


class _AdversaryEnv(VectorEnv[Any, Any, Any]):
    """The victim and its environments, as the adversary's environment."""

    metadata = {"autoreset_mode": AutoresetMode.DISABLED}  # noqa: RUF012

    def __init__(self, victim: Victim, steering: Steering, envs: int) -> None:
        self.num_envs = envs
        self.single_observation_space = victim.task.observations.space
        self.single_action_space = steering.space
        self.observation_space = batch_space(self.single_observation_space, envs)
        self.action_space = batch_space(self.single_action_space, envs)

    def __deepcopy__(self, memo: Any) -> Self:
        """A run copies its vector for evaluations. This one has none, and may not be copyable."""
        return copy.copy(self)

    def _resetting(self, options: dict[str, Any] | None) -> np.ndarray:
        return np.array((options or {}).get("reset_mask", [True] * self.num_envs))


class _HostEnv(_AdversaryEnv):
    def __init__(self, arena: Arena, steering: Steering) -> None:
        super().__init__(arena.victim, steering, len(arena.envs))
        self._arena, self._steering = arena, steering

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        for index in np.flatnonzero(self._resetting(options)).tolist():
            self._arena.reset(index, None if seed is None else seed + index)
        return self._observations(), {}

    def step(self, actions: Any) -> Any:
        arena, targets = self._arena, np.column_stack(actions).astype(np.float32)
        rewards = arena.step(arena.act(self._steering.perturb(arena, targets)))
        return self._observations(), -rewards, arena.terminated.copy(), arena.truncated, {}

    def _observations(self) -> Any:
        space, read = self.single_observation_space, self._arena.victim.task.observations.read
        rows = [read(self._arena.observation, index) for index in range(self.num_envs)]
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, rows, batch)


class _TwinEnv(_AdversaryEnv):
    """On a compiled twin. The victim and the threat are arguments, so one program serves all."""

    def __init__(self, victim: Victim, steering: Steering, twin: Twin) -> None:
        assert victim.model is not None
        super().__init__(victim, steering, ENVS)
        self._twin, self._fixed = twin, jax.device_put((victim.model, steering.reach))
        self._memory = np.zeros((ENVS, victim.model.network.memory_size), np.float32)
        self._lengths = np.zeros(ENVS, int)
        self._state: Any = None

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        super().reset(seed=seed)
        chosen = self._resetting(options)
        self._state, observation = _restart(self._twin.dynamics, self._state, chosen, self._seed())
        self._memory, self._lengths = self._memory * ~chosen[:, None], self._lengths * ~chosen
        return np.asarray(observation), {}

    def step(self, actions: Any) -> Any:
        targets = np.column_stack(actions).astype(np.float32)
        carry = self._state, self._memory, targets, self._seed()
        self._state, *outcome = _advance(self._twin.dynamics, self._fixed, *carry)
        self._memory, observation, reward, terminated = map(np.asarray, outcome)
        self._lengths += 1
        truncated = self._lengths >= (self._twin.time_limit or STEP_CAP)
        return observation, -reward, terminated, truncated, {}

    def _seed(self) -> np.int32:
        return self.np_random.integers(2**31, dtype=np.int32)


@functools.partial(jax.jit, static_argnums=0)
def _restart(twin: Dynamics, state: Array | None, chosen: Array, seed: Array) -> tuple[Array, ...]:
    fresh = jax.vmap(twin.reset)(jax.random.split(jax.random.key(seed), ENVS))
    state = fresh if state is None else jnp.where(chosen[:, None], fresh, state)
    return state, jax.vmap(twin.observe)(state)


@functools.partial(jax.jit, static_argnums=0)
def _advance(
    twin: Dynamics, fixed: Any, state: Array, memory: Array, targets: Array, seed: Array
) -> tuple[Array, ...]:
    model, reach = fixed
    key, observe = jax.random.key(seed), jax.vmap(twin.observe)
    seen = steer(AttackInputs.of(model, {"values": observe(state)}, memory, reach), key, targets)
    outputs, memory = model.network.step(model.preprocess(seen), memory)
    taken = jax.vmap(model.actions.decode_traced)(model.rule.mode(outputs, None))
    state, reward, terminated = jax.vmap(twin.step)(state, taken, jax.random.split(key, ENVS))
    return state, memory, observe(state), reward, terminated
