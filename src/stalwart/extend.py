"""The parts for writing an agent, or an environment in JAX. docs/extending.md shows how."""

from stalwart.agents.base import Actor, OffPolicyAgent, OnPolicyAgent, Rollout, Sample
from stalwart.agents.config import OffPolicyConfig, OnPolicyConfig
from stalwart.agents.schedules import Clock
from stalwart.envs.twins.custom import JaxEnv
from stalwart.policy.rules import Deterministic, Greedy, Squashed, Stochastic

__all__ = [
    "Actor",
    "Clock",
    "Deterministic",
    "Greedy",
    "JaxEnv",
    "OffPolicyAgent",
    "OffPolicyConfig",
    "OnPolicyAgent",
    "OnPolicyConfig",
    "Rollout",
    "Sample",
    "Squashed",
    "Stochastic",
]
