"""What agents with a critic share: it may have widths and a learning rate of its own."""

from dataclasses import replace

from stalwart.agents.base import Agent, Matrix
from stalwart.agents.config import CriticConfig
from stalwart.errors import InputError
from stalwart.networks.build import Builder
from stalwart.policy.arrays import Array


class AgentWithCritic(Agent):
    config: CriticConfig

    def __check_init__(self) -> None:
        if self.network is not None and self.config.critic_hidden is not None:
            raise InputError("network also makes the critic. Set critic_hidden=none.")

    def matrices(self) -> list[Matrix]:
        if not (hidden := self.config.critic_hidden):
            return super().matrices()
        size = self.task.observations.width * hidden[0]
        cure = "Lower critic_hidden, or use fewer options."
        return [*super().matrices(), Matrix("observation", size, cure)]

    def _critic_builder(self, builder: Builder) -> Builder:
        """It goes on with the random numbers of `builder`."""
        hidden = self.config.critic_hidden
        return builder if hidden is None else replace(builder, hidden=hidden)

    @property
    def _critic_rate(self) -> Array | None:
        """Its learning rate as a multiple of `lr`, if it has its own."""
        config = self.config
        return None if config.critic_lr is None else config.critic_lr / config.lr
