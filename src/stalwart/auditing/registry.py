"""The table of attacks. The command line reads it for its help, so it imports nothing heavy."""

from collections.abc import Callable, Iterable
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple

from stalwart.errors import InputError, unknown

if TYPE_CHECKING:
    from stalwart.evaluation.arena import Adversary
    from stalwart.evaluation.victims import Victim
    from stalwart.threats.box import Reach


class Attack(NamedTuple):
    """A quick attack needs only the present observation. A slow one first studies the victim.

    Attributes:
        needs: Each says what a victim lacks, if anything.
        constructor: Its path in this package. It takes the victim, the reach, a seed and a budget,
            and returns an adversary for each variant. That of a quick attack that needs gradients
            is instead a function to compile.
        preparation: The path of a function, with a slow constructor's arguments, that does the
            part of the work which every reach shares.
    """

    cost: Literal["quick", "slow"]
    needs: list[Callable[["Victim"], str | None]]
    constructor: str
    preparation: str | None = None


def _gradients(victim: "Victim") -> str | None:
    return "gradients, which a plain function does not have" if victim.model is None else None


def _choices(victim: "Victim") -> str | None:
    need = "discrete actions (for continuous ones, critic and sarsa aim at the worst)"
    return None if victim.task.actions.choices else need


def _values(victim: "Victim") -> str | None:
    need = "a critic, which this policy lacks (sarsa learns one)"
    return None if victim.model and victim.model.has_values else need


def _steering(victim: "Victim") -> str | None:
    need = "gradients to attack an image, and a plain function does not have them"
    return None if victim.model or victim.task.observations.values else need


def _vectors(victim: "Victim") -> str | None:
    return "an observation without images" if victim.task.observations.images else None


def _copies(victim: "Victim") -> str | None:
    from stalwart.envs.copies import can_coexist, find_conflict

    # A slow environment may not have had time to show that it can, so the answer is sought again.
    why = None if can_coexist(victim.factory) else find_conflict(victim.factory)
    return why and f"several copies of the environment, but {why}"


def _local(victim: "Victim") -> str | None:
    from stalwart.envs.tcp.connection import UNCOPYABLE

    return f"to copy the environment, but {UNCOPYABLE}" if victim.factory.simulators else None


def _saves(victim: "Victim") -> str | None:
    from stalwart.auditing.state_copies import obstacle_in_fmu

    why = obstacle_in_fmu(victim)
    return why and f"to copy the environment, but {why}"


def _state(victim: "Victim") -> str | None:
    from stalwart.auditing.state_copies import obstacle

    if why := obstacle(victim):
        return f"to copy the environment, but {why}"
    return _memory(victim)


def _memory(victim: "Victim") -> str | None:
    why = victim.obstacle_to_copies
    return why and f"to copy the controller, but {why}"


def _function(victim: "Victim") -> str | None:
    return "a plain function (for a network, pgd does its job)" if victim.model else None


def _limits(victim: "Victim") -> str | None:
    return None if victim.scenario and victim.scenario.limits else "a limit to aim at"


ATTACKS = {
    "random": Attack("quick", [], "evaluation.adversaries:uniform"),
    "fgsm": Attack("quick", [_gradients], "threats.attacks:fgsm"),
    "pgd": Attack("quick", [_gradients], "threats.attacks:pgd"),
    "targeted": Attack("quick", [_gradients, _choices], "threats.attacks:targeted"),
    "cw": Attack("quick", [_gradients], "threats.attacks:carlini_wagner"),
    "mad": Attack("quick", [_gradients], "threats.attacks:action_difference"),
    "critic": Attack("quick", [_gradients, _values], "threats.attacks:critic"),
    "query": Attack("quick", [_function, _steering, _memory], "auditing.queries:query"),
    "steady": Attack("quick", [_limits, _steering], "auditing.steering:steady"),
    # An audit tries these in turn, and the first does the most for its cost.
    "lookahead": Attack(
        "slow", [_steering, _local, _copies, _saves, _state], "auditing.lookahead:lookahead"
    ),
    "learned": Attack(
        "slow", [_steering, _copies], "auditing.learned:learned", "auditing.learned:prepare"
    ),
    "sarsa": Attack("slow", [_gradients, _copies], "auditing.sarsa:sarsa"),
    "beam": Attack("slow", [_vectors, _local, _copies, _saves, _state], "auditing.beam:beam"),
}
QUICK = [name for name, attack in ATTACKS.items() if attack.cost == "quick"]
SLOW = [name for name, attack in ATTACKS.items() if attack.cost == "slow"]


def objection(name: str, victim: "Victim") -> str | None:
    """The first thing that the attack needs and the victim lacks."""
    return next(filter(None, (need(victim) for need in ATTACKS[name].needs)), None)


def left_out(victim: "Victim") -> dict[str, str]:
    """The attacks that would apply if the environment allowed copies, each with what it needs."""
    found, lack_of = {}, cache(lambda need: need(victim))  # Some take seconds to find.
    for name in SLOW:
        # Trying the state out a second time would be slow.
        lacks = ((need, lack_of(need)) for need in ATTACKS[name].needs if need is not _state)
        need, lack = next((pair for pair in lacks if pair[1]), (None, None))
        if lack and need in (_local, _copies, _saves):
            found[name] = lack
    return found


def choose(names: str | Iterable[str] | None, victim: "Victim") -> list[str]:
    """The attacks asked for, or with None, all that apply."""
    if names is None:
        return [name for name in ATTACKS if not objection(name, victim)]
    chosen = []
    for given in [names] if isinstance(names, str) else names:
        if (name := str(given).lower()) not in ATTACKS:
            raise unknown("attack", str(given), ATTACKS)
        if need := objection(name, victim):
            raise InputError(f"The {name} attack needs {need}.")
        chosen.append(name)
    return list(dict.fromkeys(chosen))


def prepare(name: str, victim: "Victim", reach: "Reach", seed: int, budget: float) -> None:
    if preparation := ATTACKS[name].preparation:
        resolve_name(f"stalwart.{preparation}")(victim, reach, seed, budget)


def adversaries(
    name: str, victim: "Victim", reach: "Reach", seed: int, budget: float = 1.0
) -> list["Adversary"]:
    """The attack, in each of its variants."""
    from stalwart.evaluation.adversaries import Compiled

    attack = ATTACKS[name if reach.moves_anything else "random"]
    make = resolve_name(f"stalwart.{attack.constructor}")
    if victim.model and attack.cost == "quick" and _gradients in attack.needs:
        return [Compiled(make, victim.model, reach, seed)]
    return list(make(victim, reach, seed, budget))
