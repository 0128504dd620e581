"""Every attack by name: whether it applies to a victim, and its adversaries."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from stalwart.auditing import state_copies
from stalwart.auditing.learned import learned
from stalwart.auditing.lookahead import Lookahead
from stalwart.auditing.sarsa import sarsa
from stalwart.envs.copies import can_coexist, find_conflict
from stalwart.errors import InputError
from stalwart.evaluation.adversaries import Compiled, Uniform
from stalwart.evaluation.arena import Adversary
from stalwart.evaluation.victims import PolicyVictim, Victim
from stalwart.threats import attacks
from stalwart.threats.box import Reach
from stalwart.threats.threat import ATTACKS, SLOW, attack_named


def objection(name: str, victim: Victim) -> str | None:
    """What the attack needs that is lacking, if anything."""
    if victim.model is None:
        if name not in ("random", "lookahead", "learned"):
            return "gradients, which a plain function does not have"
        if name != "random" and not victim.task.observations.values:
            return "gradients to attack an image, and a plain function does not have them"
    # A slow environment may not have had time to show that it can, so the answer is sought again.
    if name in SLOW and not can_coexist(victim.factory) and (why := find_conflict(victim.factory)):
        return f"several copies of the environment, but {why}"
    if name == "lookahead":
        if why := state_copies.obstacle(victim):
            return f"to copy the environment, but {why}"
        try:
            victim.copy_memory(victim.initial_memory())
        except Exception as error:
            return f"to copy the controller, which failed ({error!r:.80})"
    return None if victim.model is None else attacks.objection(name, victim.model)


def choose(names: str | Iterable[str] | None, victim: Victim) -> list[str]:
    """The attacks asked for, or with None, all that apply."""
    if names is None:
        return [name for name in ATTACKS if not objection(name, victim)]
    chosen = [attack_named(name) for name in ([names] if isinstance(names, str) else names)]
    for name in chosen:
        if need := objection(name, victim):
            raise InputError(f"The {name} attack needs {need}.")
    return list(dict.fromkeys(chosen))


@contextmanager
def adversaries(
    name: str, victim: Victim, reach: Reach, seed: int, budget: float
) -> Iterator[list[Adversary]]:
    """The attack, in each of its variants."""
    if name == "random" or not reach.moves_anything:
        yield [Uniform(reach, seed)]
    elif name == "learned":
        yield learned(victim, reach, seed, budget)
    elif name == "lookahead":
        with ExitStack() as stack:
            yield [Lookahead(victim, reach, seed, budget, stack)]
    else:
        assert isinstance(victim, PolicyVictim)
        if name == "sarsa":
            yield sarsa(victim, reach, seed, budget)
        else:
            yield [Compiled(attacks.BY_GRADIENT[name], victim.model, reach, seed)]
