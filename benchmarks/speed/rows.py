"""The settings that every library trains with. Only the standard library is imported here."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Row:
    agent: str
    env: str
    steps: int
    envs: int
    rollout: int  # Steps of each environment between rounds of learning.
    updates: int  # Gradient steps in each round.
    batch: int
    width: int  # Of both hidden layers.
    threads: int
    has_rejax: bool = True

    @property
    def stride(self) -> int:
        return self.envs * self.rollout

    @property
    def warmup(self) -> int:
        return 0 if self.agent == "ppo" else 128

    @property
    def epochs(self) -> int:
        return self.updates * self.batch // self.stride


LR = 3e-4
BUFFER = 100_000
TARGET_EVERY = 512

_DQN = Row("dqn", "CartPole-v1", 10_240, 1, rollout=32, updates=8, batch=64, width=64, threads=1)
_SAC = Row("sac", "Pendulum-v1", 768, 1, 1, 1, batch=256, width=256, threads=2, has_rejax=False)
ROWS = {
    "ppo": Row("ppo", "CartPole-v1", 81_920, 8, 128, updates=16, batch=256, width=64, threads=1),
    "dqn": _DQN,
    "dqn-singly": replace(_DQN, rollout=4, updates=1),
    "sac": _SAC,
    "td3": replace(_SAC, agent="td3"),
}
