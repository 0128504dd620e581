"""Attacks for use outside stalwart: on a batch of observations, and as a Gymnasium wrapper."""

import copy
from typing import Any

import gymnasium

from stalwart.auditing import registry
from stalwart.auditing.batches import RawBatch
from stalwart.auditing.jobs import Trial
from stalwart.auditing.queries import Query
from stalwart.auditing.subjects import victim_of
from stalwart.envs.factory import Env, EnvLike
from stalwart.errors import InputError
from stalwart.evaluation.adversaries import Compiled, Uniform
from stalwart.evaluation.arena import Arena
from stalwart.evaluation.scales import reach_of
from stalwart.interop.loading import PolicyLike
from stalwart.policy.controller import Controller
from stalwart.threats.threat import Threat, require_threat


def perturb(
    policy: PolicyLike,
    observations: Any,
    threat: Threat,
    attack: str = "pgd",
    *,
    masks: Any = None,
    seed: int = 0,
    env: EnvLike = None,
    trust: bool = False,
) -> Any:
    """Attack a batch of raw observations. The result has their form, and lies in the threat's box.

    Args:
        policy: A policy or its path. One with memory is attacked as it now stands, in each row.
        observations: An array with a row for each, a list of them, or a dictionary of such arrays.
        threat: How far an observation may be moved.
        attack: `random`, `fgsm`, `pgd`, `targeted`, `cw`, `mad` or `critic`; or for a plain
            controller, `random` or `query`.
        masks: For each observation, which discrete actions are allowed.
        seed: The attack's random numbers follow from it.
        env: The environment whose deviations `scale="std"` means. By default, the policy's own.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    victim, seed = victim_of(policy, env, trust), _checked(seed)
    if (name := str(attack).lower()) in registry.SLOW:
        raise InputError(f"The {name} attack needs whole episodes. Use AttackWrapper, or attack().")
    registry.choose([attack], victim)
    batch = RawBatch(victim.task, observations, masks)
    reach = reach_of(require_threat(threat), victim)
    if not batch.size:
        return copy.deepcopy(observations)
    adversary, loaded = registry.adversaries(name, victim, reach, seed)[0], victim.policy
    assert isinstance(adversary, Compiled | Uniform | Query)
    if isinstance(loaded, Controller):
        inputs: Any = batch.observation, [loaded.function] * batch.size
    else:
        inputs = batch.met_by(loaded)
    return batch.moved(adversary.perturb(*inputs), reach)


class AttackWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Replaces each observation with an attack on `policy`.

    The true one is `true_observation`, and `radii` are as in `Attacked`.

    Args:
        env: The environment. The attack never changes its state.
        policy: A policy or its path. The wrapper follows its memory from what it shows.
        threat: How far an observation may be moved.
        attack: Any attack's name. `sarsa` and `learned` are trained here, which takes a while.
        seed: The attack's random numbers follow from it.
        copies: An id, or a function that makes such an environment, for attacks that study one.
            By default, the policy's own.
        trust: Let a file or a folder from elsewhere name code to import.
    """

    def __init__(
        self,
        env: Env,
        policy: PolicyLike,
        threat: Threat,
        attack: str = "pgd",
        *,
        seed: int = 0,
        copies: EnvLike = None,
        trust: bool = False,
    ) -> None:
        super().__init__(env)
        victim, seed = victim_of(policy, copies, trust), _checked(seed)
        victim.fit_to(env, "the wrapped environment")
        [name] = registry.choose([attack], victim)
        self._arena, self._has_own_memory = Arena(victim, [env]), not victim.obstacle_to_copies
        self._reach = reach_of(require_threat(threat), victim)
        variants = registry.adversaries(name, victim, self._reach, seed)
        self._adversary = variants[len(variants) // 2]
        self.radii = self._reach.radii()
        self.true_observation: Any = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._adversary.on_reset(self._arena, [seed])
        observation, info = self.env.reset(seed=seed, options=options)
        self._arena.begin(0, observation, info)
        if self._has_own_memory:
            # A controller's memory may be the very object that the caller goes on to play.
            self._arena.memories = [self._arena.victim.copy_memory(self._arena.memories[0])]
        return self._shown(observation), info

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:  # No action answers it.
            self.true_observation = observation
            return observation, reward, terminated, truncated, info
        self._arena.lengths += 1
        if (task := self._arena.victim.task).history_steps:  # It may not be the greedy action.
            taken = task.actions.encode(action)[None]
            self._arena.impose(taken)
        self._arena.observe(0, observation, info)
        return self._shown(observation), reward, terminated, truncated, info

    def close(self) -> None:
        self._adversary.close()
        super().close()

    def _shown(self, observation: Any) -> Any:
        self.true_observation, arena = observation, self._arena
        seen = self._adversary.observation(arena)
        if self._has_own_memory:
            arena.act(seen)
        return RawBatch(arena.victim.task, [observation]).moved(seen, self._reach)[0]


def _checked(seed: int) -> int:
    return Trial.parse({"episodes": 1, "seed": seed}).seed
