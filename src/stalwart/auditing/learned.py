"""The learned adversary: a PPO agent that sees the true state and earns the victim's losses."""

from contextlib import closing
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array

from stalwart.auditing.steering import Steering, steered
from stalwart.envs.twins.custom import JaxEnv
from stalwart.envs.twins.lookup import Twin, find_twin
from stalwart.policy.arrays import Array
from stalwart.policy.observations import Observation
from stalwart.policy.policy import Policy
from stalwart.settings import MAX_COUNT
from stalwart.threats.arena import Adversary, Arena, open_arena
from stalwart.threats.attacks import Position
from stalwart.threats.box import Reach
from stalwart.threats.victims import Victim
from stalwart.training.experiment import Experiment
from stalwart.training.signals import StopSignals
from stalwart.training.sources import EnvSource, Sources

STEPS = 100_000
COMPILED_STEPS = 300_000
ENVS = 32
_ROLLOUT_STEPS = 1024
_PPO = {"preset": "none", "epochs": 4, "lr": 2e-3, "entropy": 0.003, "processes": 0, "threads": 1}


def learned(victim: Victim, reach: Reach, seed: int, budget: float) -> list[Adversary]:
    steering, twin = Steering(victim, reach), find_twin(victim.factory)
    if isinstance(twin, Twin) and victim.model is not None:
        director = _train(
            _CompiledDuel(victim, steering, twin), ENVS, COMPILED_STEPS * budget, seed
        )
    else:
        with open_arena(victim, min(ENVS, victim.most_seats)) as arena:
            director = _train(_Duel(arena, steering), len(arena.envs), STEPS * budget, seed)

    def adversary(arena: Arena) -> Observation:
        features = director.task.observations.features(arena.observation, director.normalizer)
        return steering.show(arena, director.rule.mode(director.network(features), None))

    return [adversary]


def _train(env: EnvSource, envs: int, steps: float, seed: int) -> Policy:
    """A run with no folder."""
    sizes = {"envs": envs, "rollout": _ROLLOUT_STEPS // envs, "steps": max(int(steps), 1)}
    experiment = Experiment.prepare(Sources("ppo", env), _PPO | sizes | {"seed": seed})
    with closing(experiment.make_runner(StopSignals())) as runner:
        runner.start(seed, None)
        while runner.steps < steps:
            runner.advance(4, MAX_COUNT)
        return runner.learner.policy(runner.state(), experiment.factory.recipe)


class _Duel(VectorEnv[Any, Any, Any]):
    """The victim and its environments, as the adversary's environment."""

    metadata = {"autoreset_mode": AutoresetMode.DISABLED}  # noqa: RUF012

    def __init__(self, arena: Arena, steering: Steering) -> None:
        self._arena, self._steering, self.num_envs = arena, steering, len(arena.envs)
        self.single_observation_space = arena.victim.task.observations.space
        self.single_action_space = steering.space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        seats = np.flatnonzero((options or {}).get("reset_mask", [True] * self.num_envs))
        for seat in seats.tolist():
            if isinstance(seed, list):
                self._arena.reset(seat, seed[seat])
            else:
                self._arena.reset(seat, None if seed is None else seed + seat)
        return self._observations(), {}

    def step(self, actions: Any) -> Any:
        arena, orders = self._arena, np.column_stack(actions).astype(np.float32)
        rewards = arena.step(arena.decide(self._steering.show(arena, orders)))
        ended = np.ones(self.num_envs, bool)
        ended[arena.live] = False
        return (
            self._observations(),
            -rewards,
            arena.terminated.copy(),
            ended & ~arena.terminated,
            {},
        )

    def _observations(self) -> Any:
        space, read = self.single_observation_space, self._arena.victim.task.observations.read
        rows = [read(self._arena.observation, seat) for seat in range(self.num_envs)]
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, rows, batch)


class _CompiledDuel(JaxEnv):
    """The same on a compiled twin. Its state is the twin's, and the victim's memory."""

    def __init__(self, victim: Victim, steering: Steering, twin: Twin) -> None:
        assert victim.model is not None
        self._model, self._reach, self._twin = victim.model, steering.reach, twin.dynamics
        self.observation_space = victim.task.observations.space
        self.action_space, self.max_episode_steps = steering.space, twin.time_limit

    def reset(self, key: Array) -> Any:
        return self._twin.reset(key), jnp.zeros((1, self._model.network.memory_size))

    def observe(self, state: Any) -> Any:
        return self._twin.observe(state[0])

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Array, Array]:
        model, (world, memory) = self._model, state
        true = model.preprocess.layout.gather(self._twin.observe(world), jnp)
        position = Position.of(model, jax.tree.map(lambda x: x[None], true), memory, self._reach)
        seen = steered(position, key, jnp.hstack(action)[None].astype(jnp.float32))
        outputs, memory = model.network.step(model.preprocess(seen), memory)
        taken = model.actions.decode_traced(model.rule.mode(outputs, None)[0])
        world, reward, terminated = self._twin.step(world, taken, key)
        return (world, memory), -reward, terminated
