"""`data`: what a run with datasets needs, and reading them."""

from pathlib import Path

from stalwart.agents.base import Agent, OffPolicyAgent
from stalwart.agents.config import OffPolicyConfig
from stalwart.agents.offline import OfflineAgent
from stalwart.agents.registry import AGENTS
from stalwart.envs.factory import EnvFactory
from stalwart.errors import InputError
from stalwart.experiment.settings import RunSettings
from stalwart.interop.datasets.reading import read_datasets
from stalwart.replay.dataset import Dataset
from stalwart.replay.transition import Stacking
from stalwart.storage.config import Tree

_NEED_PLAY = ("episodes", "limits", "vary", "faults", "overlap")


def require_sensible(agent: type[Agent], settings: RunSettings) -> None:
    name = agent.name
    if issubclass(agent, OfflineAgent):
        if not settings.data:
            raise InputError(
                f"{name} learns from a dataset. Give its folder or its Minari id, as data=PATH. "
                "`stalwart eval POLICY --save-episodes DIR` records one."
            )
        for key in (key for key in _NEED_PLAY if getattr(settings, key)):
            cure = "Give steps, which counts updates." if key == "episodes" else "Leave it out."
            raise InputError(f"{name} plays no episodes to learn, so it cannot take {key}. {cure}")
    elif settings.data and not issubclass(agent, OffPolicyAgent):
        able = (
            k for k, other in AGENTS.items() if issubclass(other, OffPolicyAgent | OfflineAgent)
        )
        raise InputError(
            f"{name} learns only from its own episodes, so it cannot take data. These can: "
            f"{', '.join(able)}. Or train bc first, and start from it with init=."
        )


def implied(agent: Agent, settings: RunSettings) -> Tree:
    """Replay needs no random steps to fill it."""
    return {"warmup": 0} if settings.data and isinstance(agent, OffPolicyAgent) else {}


def require_usable(
    agent: Agent, settings: RunSettings, factory: EnvFactory, stacking: Stacking
) -> None:
    """It reads all of the data, and keeps none: another process may be the one to train."""
    if not settings.data:
        return
    if extras := agent.task.extras:
        keys = [key for key in ("limits", "vary", "faults") if getattr(settings, key)]
        needy = " and ".join(keys) or agent.name
        raise InputError(
            f"data cannot be used with {needy}: each step would need "
            f"{', '.join(extra.name for extra in extras)}, which no dataset holds."
        )
    dataset, config = read(agent, settings, factory), agent.config
    if isinstance(config, OffPolicyConfig):
        needed = config.envs * dataset.shares(config.envs, stacking)[1]
        if needed > config.buffer:
            raise InputError(
                f"The data takes {needed:,} transitions of replay, but buffer is "
                f"{config.buffer:,}. Set buffer={needed} or more: with "
                f"buffer={needed + (settings.steps or needed)}, none of it is ever overwritten."
            )


def read(agent: Agent, settings: RunSettings, factory: EnvFactory) -> Dataset:
    paths = list(map(Path, settings.data))
    return read_datasets(paths, agent.task, factory, isinstance(agent, OffPolicyAgent))
