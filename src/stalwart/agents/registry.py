"""The agents by name, and their presets."""

from importlib.resources import files
from typing import Any

import yaml

from stalwart.agents.a2c import A2C
from stalwart.agents.a3c import A3C
from stalwart.agents.acktr import ACKTR
from stalwart.agents.base import Agent
from stalwart.agents.bc import BC
from stalwart.agents.dqn import DQN
from stalwart.agents.iql import IQL
from stalwart.agents.offline import OfflineAgent
from stalwart.agents.ppo import PPO
from stalwart.agents.pqn import PQN
from stalwart.agents.rainbow import Rainbow
from stalwart.agents.sac import SAC
from stalwart.agents.td3 import DDPG, TD3
from stalwart.agents.tqc import TQC
from stalwart.errors import InputError, unknown
from stalwart.policy.task import Task

AGENTS: dict[str, type[Agent]] = {
    agent.name: agent
    for agent in (PPO, A2C, A3C, ACKTR, DQN, Rainbow, PQN, DDPG, TD3, SAC, TQC, BC, IQL)
}


def find_agent(name: str) -> type[Agent]:
    if name.lower() not in AGENTS:
        raise unknown("agent", name, AGENTS)
    return AGENTS[name.lower()]


def agents_for(task: Task) -> list[str]:
    """Those that can learn it with no dataset."""
    online = (agent for agent in AGENTS.values() if not issubclass(agent, OfflineAgent))
    return [agent.name for agent in online if agent.objection(task) is None]


def require_fit(agent: type[Agent], task: Task) -> None:
    if need := agent.objection(task):
        raise InputError(
            f"{agent.name} needs {need}, but the action space is {task.actions.space}. "
            f"These agents can handle it: {', '.join(agents_for(task))}."
        )


def family_of(agent: type[Agent]) -> str | None:
    """The name of the built-in agent that it is, or that it subclasses most nearly."""
    return next((vars(base)["name"] for base in agent.__mro__ if base in AGENTS.values()), None)


def presets(agent: type[Agent], folder: str = "") -> dict[str, dict[str, Any]]:
    """Tuned settings, by environment id. A subclass has those of its family."""
    file = files("stalwart.agents") / "presets" / folder / f"{family_of(agent)}.yaml"
    return yaml.safe_load(file.read_text(encoding="utf-8")) if file.is_file() else {}
