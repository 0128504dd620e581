"""From whatever a user hands to an audit, to a victim."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeAlias

from stalwart.envs.factory import EnvFactory, EnvLike, canonical_id
from stalwart.envs.imports import absolute
from stalwart.envs.trust import factory_for
from stalwart.errors import InputError
from stalwart.evaluation.victims import FunctionVictim, PolicyVictim, Victim
from stalwart.interop.loading import PolicyLike, as_policy
from stalwart.policy.task import Recipe

Subject: TypeAlias = PolicyLike | Callable[[Any], Any]


def as_policy_victim(policy: object, env: EnvLike, trust: bool = False) -> PolicyVictim:
    loaded = as_policy(policy, env, trust)
    victim = PolicyVictim(loaded, factory_for(loaded, env))
    with closing(victim.factory()) as made:
        victim.fit_to(made, victim.factory.name)
    return victim


def as_victim(subject: Subject, env: EnvLike, trust: bool = False) -> Victim:
    if not callable(subject):
        return as_policy_victim(subject, env, trust)
    if env is None:
        raise InputError("A plain function does not know its environment. Give it as env=.")
    if isinstance(env, str):
        return FunctionVictim(subject, EnvFactory(Recipe(absolute(canonical_id(env)))))
    return FunctionVictim(subject, EnvFactory(Recipe(), env))
