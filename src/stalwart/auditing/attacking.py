"""`attack`: the return under each attack."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from stalwart.auditing import registry
from stalwart.auditing.subjects import Subject, as_victim
from stalwart.envs.closing import close_all
from stalwart.envs.factory import EnvLike
from stalwart.evaluation.arena import Arena, open_arena, play_naturally
from stalwart.evaluation.episodes import Request
from stalwart.evaluation.scales import reach_of
from stalwart.evaluation.victims import Victim
from stalwart.runners.device import Device
from stalwart.settings import Positive
from stalwart.threats.box import Reach
from stalwart.threats.threat import Threat, require_threat
from stalwart.views.progress import choose_display


class Trial(Request):
    budget: Positive = 1.0

    @property
    def seeds(self) -> Sequence[int]:
        return range(self.seed, self.seed + self.episodes)

    @contextmanager
    def arena_for(self, victim: Victim) -> Iterator[Arena]:
        """Attacks on vectors are many tiny calls, which are cheapest on one thread of the CPU."""
        place = nullcontext() if victim.task.observations.images else Device("cpu", 1).as_default()
        with place, open_arena(victim, min(self.episodes, victim.max_envs)) as arena:
            arena.allow_long_episodes(self.seed)
            yield arena


@dataclass(frozen=True)
class Attacked:
    """Mean returns over the same episodes.

    Attributes:
        radii: How far each feature could move, in the environment's units: a list under `values`,
            and one number for each image.
        natural: With no attack.
        attacks: Under each attack, by name.
    """

    eps: float
    radii: dict[str, Any]
    natural: float
    attacks: dict[str, float]

    @property
    def worst(self) -> float:
        """The lowest of them all. A stronger attack may yet go lower: this proves nothing."""
        return min([self.natural, *self.attacks.values()])


def attack(
    policy: Subject,
    threat: Threat,
    attacks: str | Iterable[str] | None = None,
    *,
    episodes: int = 10,
    seed: int = 0,
    env: EnvLike = None,
    budget: float = 1.0,
    progress: bool = False,
    trust: bool = False,
) -> Attacked:
    """Play the episodes that `evaluate` would, under each attack in turn.

    Args:
        policy: A policy, its path, or a plain function from an observation to an action.
        threat: How far an observation may be moved.
        attacks: Their names. By default, all that apply.
        episodes: How many episodes to play under each.
        seed: Episode i is reset with `seed + i`. The attacks' random numbers follow from it too.
        env: An id, or a function that makes an environment. By default, the policy's own.
        budget: Scales the steps that `sarsa`, `lookahead` and `learned` may spend.
        progress: Whether to show each result on standard error as it comes.
        trust: Let a file or a folder from elsewhere name code to import.
    """
    trial = Trial.parse({"episodes": episodes, "seed": seed, "budget": budget})
    threat, victim = require_threat(threat), as_victim(policy, env, trust)
    names, reach = registry.choose(attacks, victim), reach_of(threat, victim)
    returns, say = {}, choose_display(progress).say
    with trial.arena_for(victim) as arena:
        natural = play_naturally(arena, trial.seeds).score.return_mean
        for name in names:
            returns[name] = attacked_return(name, arena, reach, trial)
            say(f"Under {name}: {returns[name]:,.2f}")
    return Attacked(threat.eps, reach.radii(), natural, returns)


def attacked_return(name: str, arena: Arena, reach: Reach, trial: Trial) -> float:
    """The mean return under the attack's strongest variant."""
    variants = registry.adversaries(name, arena.victim, reach, trial.seed, trial.budget)
    try:
        return min(arena.play(trial.seeds, variant).return_mean for variant in variants)
    finally:
        close_all(variants)
