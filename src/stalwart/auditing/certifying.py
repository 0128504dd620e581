"""`certify` and `is_certified`: what can be proven of a policy under a threat."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stalwart.auditing.batches import RawBatch
from stalwart.auditing.floors import Floors, prove_floors
from stalwart.auditing.jobs import Trial
from stalwart.auditing.proofs import Prover
from stalwart.auditing.subjects import as_policy_victim
from stalwart.envs.factory import EnvLike
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.errors import InputError
from stalwart.evaluation.arena import Adversary, Arena, play_naturally
from stalwart.evaluation.scales import reach_of
from stalwart.evaluation.victims import PolicyVictim
from stalwart.interop.loading import PolicyLike, as_policy
from stalwart.policy.rules import FORBIDDEN
from stalwart.threats.threat import Threat, require_threat


@dataclass(frozen=True)
class Certificate:
    """What holds at the states of the natural episodes. A field that does not apply is None.

    Attributes:
        radii: How far each feature could move, as in `Attacked`.
        natural: The mean return with no attack.
        certified_rate: The share of states at which no point of the box changes a discrete action.
            It says nothing of the return: a policy that ignores its observations has 1.
        refuted_rate: The share at which a point that does was found. The rest are undecided.
        certified_radii: For each state, an eps at which its discrete action is proven to hold.
        largest_deviation: For each continuous entry of the action, in the environment's units, the
            most that it can move at any of the states.
        greedy_worst_case: The mean return of always taking the lowest-rated action that is
            possible, or the natural return if that is lower. It is an estimate: a patient attacker
            can do worse.
        floors: For each episode, a return that no attack can go below, or None if none was proven.
        unproven_because: Why some episodes have no floor.
        premise: What the floors assume of the environment. None if they assume nothing.
    """

    eps: float
    radii: dict[str, Any]
    natural: float
    certified_rate: float | None = None
    refuted_rate: float | None = None
    certified_radii: list[float] | None = field(default=None, repr=False)
    largest_deviation: list[float] | None = None
    greedy_worst_case: float | None = None
    floors: list[float | None] = field(default_factory=list)
    unproven_because: str | None = None
    premise: str | None = None

    @property
    def certified_return(self) -> float | None:
        """The mean of the floors, if every episode has one."""
        proven = [floor for floor in self.floors if floor is not None]
        return statistics.fmean(proven) if len(proven) == len(self.floors) else None


@keeping_connections()
def certify(
    policy: PolicyLike,
    threat: Threat,
    *,
    episodes: int = 10,
    seed: int = 0,
    env: EnvLike = None,
    budget: float = 1.0,
    trust: bool = False,
) -> Certificate:
    """Prove what can be proven on the episodes that `evaluate` would play.

    Args:
        policy: A policy or its path.
        threat: How far an observation may be moved.
        episodes: How many episodes to play.
        seed: Episode i is reset with `seed + i`.
        env: An id, or a function that makes an environment. By default, the policy's own.
        budget: Scales the states that the search for each episode's floor may visit.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    trial = Trial.parse({"episodes": episodes, "seed": seed, "budget": budget})
    threat, victim = require_threat(threat), as_policy_victim(policy, env, trust)
    reach, actions = reach_of(threat, victim), victim.task.actions
    prover = Prover(victim.model, reach)
    found: dict[str, Any] = {}
    with trial.arena_for(victim) as arena:
        natural, _, states = play_naturally(arena, trial.seeds, keeps_states=True)
        if not actions.continuous:
            greedy = arena.play(trial.seeds, _WorstPossible(victim, prover))
            found["greedy_worst_case"] = min(greedy.return_mean, natural.return_mean)
    if actions.choices:
        verdict = prover.verdict(states, stops_at_any=True)
        holds = prover.is_unique(verdict.possible)
        found["certified_rate"] = float(holds.mean())
        found["refuted_rate"] = float((~prover.is_unique(verdict.reached)).mean())
        found["certified_radii"] = np.maximum(prover.radii(states), holds * threat.eps).tolist()
    if actions.continuous:
        found["largest_deviation"] = prover.deviations(states).max(axis=0).tolist()
        floors = Floors([None] * trial.episodes, "continuous actions cannot be searched one by one")
    else:
        floors = prove_floors(victim, prover, trial.seeds, natural, greedy, trial.budget)
    return Certificate(threat.eps, reach.radii(), natural.return_mean, **found, **floors._asdict())


def is_certified(
    policy: PolicyLike,
    observations: Any,
    threat: Threat,
    *,
    masks: Any = None,
    env: EnvLike = None,
    trust: bool = False,
) -> np.ndarray:
    """For each observation, whether it is proven that no point of its box changes the action.

    False means that such a point exists, or that the bounds could not rule one out.

    Args:
        policy: A policy with discrete actions, or its path. One with a history is judged with
            the one that it now has, in each row.
        observations: An array with a row for each, a list of them, or a dictionary of such arrays.
        threat: How far an observation may be moved.
        masks: For each observation, which actions are allowed.
        env: The environment whose deviations `scale="std"` means. By default, the policy's own.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    loaded = as_policy(policy, env, trust)
    if loaded.task.actions.continuous:
        raise InputError(
            "A continuous action changes with any change of the observation. certify() proves by "
            "how much."
        )
    victim = PolicyVictim(loaded, env)
    prover = Prover(victim.model, reach_of(require_threat(threat), victim))
    batch = RawBatch(loaded.task, observations, masks)
    if not batch.size:
        return np.zeros(0, bool)
    return prover.holds(batch.met_by(loaded)[0])


@dataclass
class _WorstPossible(Adversary):
    """Replaces each action with the lowest-rated one that the box leaves possible."""

    victim: PolicyVictim
    prover: Prover

    def action(self, arena: Arena, actions: Sequence[Any]) -> Sequence[Any]:
        states = {key: array[arena.live] for key, array in arena.observation.items()}
        outputs, _ = self.victim.outputs(states, arena.memory[arena.live])
        negated = np.where(self.prover.verdict(states).possible, -outputs, FORBIDDEN)
        return arena.impose(self.victim.policy.rule.mode(negated, None))
