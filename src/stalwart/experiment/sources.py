"""The agent, environment and network that a user brings: by name, or as Python objects.

A name is stored with the run. An object cannot be, so `resume` must be given it again.
"""

import copy
from typing import Any, NamedTuple

from gymnasium.vector import VectorEnv

from stalwart.agents.base import Agent, OffPolicyAgent, OnPolicyAgent
from stalwart.agents.offline import OfflineAgent
from stalwart.agents.registry import find_agent
from stalwart.envs.factory import EnvFunction, canonical_id
from stalwart.envs.imports import absolute, load_object
from stalwart.envs.twins.custom import JaxEnv
from stalwart.envs.vectors import ReadyMade
from stalwart.errors import InputError
from stalwart.networks.custom import NetworkFunction
from stalwart.storage.run_config import is_python_object, python_object

AgentSource = str | type[Agent]
EnvSource = str | EnvFunction | VectorEnv[Any, Any, Any] | JaxEnv


class Sources(NamedTuple):
    agent: AgentSource
    env: EnvSource | None
    network: NetworkFunction | None = None

    @property
    def agent_name(self) -> str:
        """The agent as `config.yaml` names it."""
        if not isinstance(self.agent, str):
            return python_object(self.agent)
        return absolute(self.agent) if ":" in self.agent else self.agent.lower()

    def agent_class(self) -> type[Agent]:
        found: Any = self.agent
        if is_python_object(found):
            raise InputError("This run's agent is a Python class. Give it again, as agent=.")
        if isinstance(found, str):
            found = load_object(self.agent_name) if ":" in found else find_agent(found)
        kinds = OnPolicyAgent, OffPolicyAgent, OfflineAgent
        if not (isinstance(found, type) and issubclass(found, kinds)):
            raise InputError(f"{self.agent} is not a subclass of OnPolicyAgent or OffPolicyAgent.")
        lacking = [name for name in ("name", "metrics") if not hasattr(found, name)]
        if lacking := lacking + sorted(found.__abstractmethods__):
            raise InputError(f"{found.__name__} must define {', '.join(lacking)}.")
        return found

    def environment(self) -> tuple[str | None, EnvFunction | None]:
        """Its id, or else the function that makes it."""
        env = self.env
        if isinstance(env, str):
            return absolute(canonical_id(env)), None
        if isinstance(env, JaxEnv):

            def make() -> JaxEnv:
                return copy.copy(env)

            make.__name__ = type(env).__name__
            return None, make
        return None, ReadyMade(env) if isinstance(env, VectorEnv) else env

    def network_function(self, setting: str | None) -> NetworkFunction | None:
        if self.network is not None or setting is None:
            return self.network
        if is_python_object(setting):
            raise InputError("This run's network is a Python function. Give it again, as network=.")
        return load_object(setting)
