"""From whatever a user hands to an attack, to a victim."""

from contextlib import closing

from stalwart.envs.factory import EnvLike
from stalwart.evaluation.victims import FunctionVictim, PolicyVictim, Victim
from stalwart.interop.controllers import names_policy, with_factory
from stalwart.interop.loading import as_policy, is_controller, refuse_controller
from stalwart.policy.controller import Controller
from stalwart.policy.policy import Policy


def victim_of(
    subject: object, env: EnvLike, trust: bool = False, beside: Policy | None = None
) -> Victim:
    """A trained policy's environment is neither made nor checked, since it may not be needed."""
    if not (is_controller(subject) or names_policy(env)):
        return PolicyVictim(as_policy(subject, env, trust), env)
    policy, factory = with_factory(subject, env, trust, beside)
    if isinstance(policy, Controller):
        return FunctionVictim(policy, factory)
    return PolicyVictim(policy, factory)


def as_victim(
    subject: object, env: EnvLike, trust: bool = False, beside: Policy | None = None
) -> Victim:
    victim = victim_of(subject, env, trust, beside)
    with closing(victim.factory()) as made:
        victim.fit_to(made, victim.factory.name)
    return victim


def as_policy_victim(policy: object, env: EnvLike, trust: bool = False) -> PolicyVictim:
    refuse_controller(policy)
    victim = as_victim(policy, env, trust)
    assert isinstance(victim, PolicyVictim)
    return victim
