"""Fitting a run to simulators over TCP: to how many there are, and the connections they take."""

import math

from stalwart.agents.config import AgentConfig, AsynchronousConfig, OffPolicyConfig
from stalwart.agents.offline import OfflineConfig
from stalwart.envs.copies import most_copies
from stalwart.envs.factory import EnvFactory
from stalwart.envs.tcp.simulators import SIDE_BY_SIDE
from stalwart.errors import InputError
from stalwart.storage.config import Tree


def implied(config: AgentConfig, factory: EnvFactory, given: Tree) -> Tree:
    if factory.simulators is None or isinstance(config, OfflineConfig):
        return {}
    # Replay is behind the actor in any case, so its updates may as well fill the waits.
    overlap = {"overlap": True} if isinstance(config, OffPolicyConfig) else {}
    return overlap | _fitted_copies(config, factory, len(factory.simulators.addresses), given)


def _fitted_copies(config: AgentConfig, factory: EnvFactory, addresses: int, given: Tree) -> Tree:
    """A copy for every address, and no more than fit. A round keeps its number of steps."""
    wanted = max(_copies(config), addresses)
    copies = min(wanted, _room(factory, wanted))
    if copies == _copies(config):
        return {}
    if isinstance(config, AsynchronousConfig):
        return {"workers": max(copies // config.envs, 1)} if config.workers else {}
    if "envs" in given:
        return {}
    return {"envs": copies, "rollout": math.ceil(config.rollout_steps / copies)}


def takes_turns(config: AgentConfig, factory: EnvFactory) -> bool:
    """Whether training must close its copies for others. One whose own do not fit is refused."""
    assert factory.simulators is not None
    copies = _copies(config)
    if (room := _room(factory, copies)) < copies:
        keys = "workers and envs" if isinstance(config, AsynchronousConfig) else "envs"
        raise InputError(
            f"The run has {copies} copies of {factory.name}, but {factory.simulators.scarcity}. "
            f"Give more addresses, or start a run that leaves out {keys}, which then has {room}."
        )
    return factory.simulators.limit is not None


def _copies(config: AgentConfig) -> int:
    return config.envs * (config.workers if isinstance(config, AsynchronousConfig) else 1)


def _room(factory: EnvFactory, copies: int) -> int:
    return most_copies(factory, copies + SIDE_BY_SIDE)  # Evaluation has copies too.
