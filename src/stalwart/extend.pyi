from .agents.a2c import A2C as A2C, A2CConfig as A2CConfig
from .agents.a3c import A3C as A3C, A3CConfig as A3CConfig
from .agents.acktr import ACKTR as ACKTR, ACKTRConfig as ACKTRConfig
from .agents.base import OffPolicyAgent as OffPolicyAgent, OnPolicyAgent as OnPolicyAgent
from .agents.bc import BC as BC, BCConfig as BCConfig
from .agents.config import OffPolicyConfig as OffPolicyConfig, OnPolicyConfig as OnPolicyConfig
from .agents.dqn import DQN as DQN, DQNConfig as DQNConfig
from .agents.experience import Rollout as Rollout, Sample as Sample
from .agents.iql import IQL as IQL, IQLConfig as IQLConfig
from .agents.ppo import PPO as PPO, PPOConfig as PPOConfig
from .agents.pqn import PQN as PQN, PQNConfig as PQNConfig
from .agents.rainbow import Rainbow as Rainbow, RainbowConfig as RainbowConfig
from .agents.sac import SAC as SAC, SACConfig as SACConfig
from .agents.schedules import Clock as Clock
from .agents.td3 import DDPG as DDPG, TD3 as TD3, DDPGConfig as DDPGConfig, TD3Config as TD3Config
from .agents.tqc import TQC as TQC, TQCConfig as TQCConfig
from .envs.fmu.env import FmuEnv as FmuEnv
from .envs.twins.custom import JaxEnv as JaxEnv
from .policy.rules import (
    Actor as Actor,
    Deterministic as Deterministic,
    Greedy as Greedy,
    Squashed as Squashed,
    Stochastic as Stochastic,
)
