"""The parts for writing or varying an agent, and `JaxEnv`. docs/extending.md shows how."""

from stalwart.agents.a2c import A2C, A2CConfig
from stalwart.agents.a3c import A3C, A3CConfig
from stalwart.agents.acktr import ACKTR, ACKTRConfig
from stalwart.agents.base import OffPolicyAgent, OnPolicyAgent
from stalwart.agents.bc import BC, BCConfig
from stalwart.agents.config import OffPolicyConfig, OnPolicyConfig
from stalwart.agents.dqn import DQN, DQNConfig
from stalwart.agents.experience import Rollout, Sample
from stalwart.agents.iql import IQL, IQLConfig
from stalwart.agents.ppo import PPO, PPOConfig
from stalwart.agents.pqn import PQN, PQNConfig
from stalwart.agents.rainbow import Rainbow, RainbowConfig
from stalwart.agents.sac import SAC, SACConfig
from stalwart.agents.schedules import Clock
from stalwart.agents.td3 import DDPG, TD3, DDPGConfig, TD3Config
from stalwart.agents.tqc import TQC, TQCConfig
from stalwart.envs.twins.custom import JaxEnv
from stalwart.policy.rules import Actor, Deterministic, Greedy, Squashed, Stochastic

__all__ = [
    "A2C",
    "A3C",
    "ACKTR",
    "BC",
    "DDPG",
    "DQN",
    "IQL",
    "PPO",
    "PQN",
    "SAC",
    "TD3",
    "TQC",
    "A2CConfig",
    "A3CConfig",
    "ACKTRConfig",
    "Actor",
    "BCConfig",
    "Clock",
    "DDPGConfig",
    "DQNConfig",
    "Deterministic",
    "Greedy",
    "IQLConfig",
    "JaxEnv",
    "OffPolicyAgent",
    "OffPolicyConfig",
    "OnPolicyAgent",
    "OnPolicyConfig",
    "PPOConfig",
    "PQNConfig",
    "Rainbow",
    "RainbowConfig",
    "Rollout",
    "SACConfig",
    "Sample",
    "Squashed",
    "Stochastic",
    "TD3Config",
    "TQCConfig",
]
