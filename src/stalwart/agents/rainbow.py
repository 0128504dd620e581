"""Rainbow (Hessel et al. 2018): DQN with every switch on."""

from typing import Annotated, ClassVar

from pydantic import Field

from stalwart.agents.dqn import DQN, Distributional, DQNConfig
from stalwart.agents.schedules import Exploration
from stalwart.settings import PositiveCount, Share


class NoRandomActions(Exploration):
    """The noisy layers explore instead."""

    initial: Share = 0.0
    final: Share = 0.0


class RainbowConfig(DQNConfig):
    dueling: bool = True
    noisy: bool = True
    prioritized: bool = True
    n_step: Annotated[PositiveCount, Field(le=1_000)] = 3
    distributional: Distributional = "c51"
    explore: NoRandomActions = NoRandomActions()


class Rainbow(DQN):
    """DQN with all its switches: double, dueling, n-step, prioritised, noisy, distributional."""

    name: ClassVar[str] = "rainbow"
    Config: ClassVar[type[DQNConfig]] = RainbowConfig
