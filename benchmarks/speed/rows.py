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
    hidden: tuple[int, ...]  # With none, the network is an encoder of images.
    threads: int
    libraries: tuple[str, ...]
    activation: str | None = None  # By default each library's: tanh for PPO, and otherwise ReLU.

    @property
    def stride(self) -> int:
        return self.envs * self.rollout

    @property
    def warmup(self) -> int:
        return 0 if self.agent == "ppo" else 128

    @property
    def is_minatar(self) -> bool:
        return self.env.endswith("MinAtar")

    @property
    def epochs(self) -> int:
        return self.updates * self.batch // self.stride


LR = 3e-4
BUFFER = 100_000
TARGET_EVERY = 512

_FLAT = "compiled", "rejax", "sb3", "host", "sbx"
_CONTINUOUS = "compiled", "sb3", "host", "sbx"
_SMALL = "host", "rltools"
_PPO = Row("ppo", "CartPole-v1", 81_920, 8, 128, 16, 256, (64, 64), threads=1, libraries=_FLAT)
_DQN = Row("dqn", "CartPole-v1", 10_240, 1, 32, 8, 64, (64, 64), threads=1, libraries=_FLAT)
_SAC = Row("sac", "Pendulum-v1", 768, 1, 1, 1, 256, (256, 256), threads=2, libraries=_CONTINUOUS)
_SMALL_SAC = replace(_SAC, steps=4_096, batch=100, hidden=(64, 64), threads=1, libraries=_SMALL)
_PONG = {
    "env": "PongNoFrameskip-v4",
    "hidden": (),
    "threads": 2,
    "libraries": ("host", "sb3", "bfloat16"),
}
_MINATAR = replace(
    _PPO,
    env="gymnax:Breakout-MinAtar",
    envs=64,
    updates=32,
    batch=1_024,
    activation="relu",
    libraries=("compiled", "rejax"),
)
ROWS = {
    "ppo": _PPO,
    "dqn": _DQN,
    "dqn-singly": replace(_DQN, rollout=4, updates=1),
    "sac": _SAC,
    "td3": replace(_SAC, agent="td3"),
    "pendulum-ppo": replace(_PPO, env="Pendulum-v1", activation="relu", libraries=_SMALL),
    "pendulum-sac": replace(_SMALL_SAC, rollout=8, updates=8),
    "pendulum-sac-singly": _SMALL_SAC,
    "pong-ppo": replace(_PPO, steps=4_096, **_PONG),
    "pong-dqn": replace(_DQN, steps=1_024, batch=32, **_PONG),
    "minatar-flat": replace(_MINATAR, steps=196_608),
    "minatar-conv": replace(_MINATAR, steps=65_536, hidden=()),
}
# For `commands.py`, which times stalwart's whole command.
_SIMULATED = replace(_PPO, envs=16, updates=64, libraries=("sb3",))
COMMANDS = {
    "hopper": replace(_SIMULATED, env="Hopper-v5", steps=200_000),
    "cheetah": replace(_SIMULATED, env="HalfCheetah-v5", steps=300_000),
    "lander": replace(_SIMULATED, env="LunarLander-v3", steps=400_000),
}
# The RL Baselines Zoo's settings, as far as they decide SB3's rate. Its PPO for BipedalWalker has
# rollouts of 2,048 steps, which cost the same for each step.
_ZOO_SAC = replace(_SAC, steps=1_536)
ZOO = {
    "zoo-lander": replace(
        _PPO, env="LunarLander-v3", steps=65_536, envs=16, rollout=1_024, updates=1_024, batch=64
    ),
    "zoo-walker": replace(
        _PPO, env="BipedalWalker-v3", steps=32_768, envs=32, rollout=256, updates=1_280, batch=64
    ),
    "zoo-hopper": replace(_ZOO_SAC, env="Hopper-v5"),
    "zoo-cheetah": replace(_ZOO_SAC, env="HalfCheetah-v5"),
    "zoo-pong": ROWS["pong-ppo"],
    "zoo-breakout": replace(ROWS["pong-ppo"], env="BreakoutNoFrameskip-v4"),
}
ALL = ROWS | COMMANDS | ZOO
