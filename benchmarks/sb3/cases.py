"""The tiny models of the peer check. Both sides import this, so it needs only Gymnasium."""

import copy
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

OBSERVATIONS = 1_000
EPISODE = 20

VECTOR = Box(-3, 5, (5,))
RGB = Box(0, 255, (40, 52, 3), np.uint8)
PLANES = Box(0, 255, (2, 44, 36), np.uint8)
MIXED = Dict(
    [("z", VECTOR), ("eye", RGB), ("n", Discrete(3)), ("bits", MultiBinary(2)), ("a", VECTOR)]
)
PAIR = Dict([("b", VECTOR), ("a", Box(-1, 1, (2, 3)))])
CHOICE = Discrete(4)
TORQUE = Box(np.float32([-2, 0, -0.5]), np.float32([2, 3, 0.25]))
SHARED_LSTM = {"shared_lstm": True, "enable_critic_lstm": False, "lstm_hidden_size": 12}


class Case(NamedTuple):
    algorithm: str
    policy: str = "Mlp"
    sees: gymnasium.Space = VECTOR
    does: gymnasium.Space = TORQUE
    options: dict[str, Any] = {}  # noqa: RUF012
    sde: bool = False
    wrappers: tuple[str, ...] = ()  # Innermost first.


CASES = {
    "PPO, discrete": Case("PPO", does=CHOICE),
    "PPO, uneven bounds": Case("PPO", options={"net_arch": {"pi": [9, 7, 5], "vf": [6]}}),
    "PPO, no hidden layer": Case("PPO", options={"net_arch": []}),
    "PPO, MultiDiscrete": Case("PPO", sees=MultiDiscrete([3, 4]), does=MultiDiscrete([2, 3])),
    "PPO, MultiBinary": Case("PPO", sees=MultiBinary(6), does=MultiBinary(3)),
    "PPO, gSDE": Case("PPO", sde=True),
    "PPO, squashed gSDE": Case("PPO", options={"squash_output": True, "full_std": False}, sde=True),
    "PPO, gSDE on the features": Case(
        "PPO", "MultiInput", PAIR, options={"net_arch": [], "use_expln": True}, sde=True
    ),
    "PPO, normalised": Case("PPO", wrappers=("normalize",)),
    "PPO, normalised and stacked": Case("PPO", wrappers=("normalize", "stack")),
    "PPO, stacked and normalised": Case("PPO", wrappers=("stack", "normalize")),
    "PPO, CNN": Case("PPO", "Cnn", RGB, CHOICE),
    "PPO, two CNNs": Case("PPO", "Cnn", PLANES, options={"share_features_extractor": False}),
    "PPO, stacked CNN": Case("PPO", "Cnn", RGB, wrappers=("stack",)),
    "PPO, pixels without a CNN": Case("PPO", sees=Box(0, 255, (9, 10, 3), np.uint8)),
    "PPO, CNN on floats": Case(
        "PPO", "Cnn", Box(-2, 2, (2, 36, 40)), options={"normalize_images": False}
    ),
    "PPO, multi-input": Case("PPO", "MultiInput", MIXED, wrappers=("normalize z",)),
    "PPO, stacked multi-input": Case("PPO", "MultiInput", PAIR, wrappers=("stack", "normalize")),
    "A2C": Case("A2C", sees=Discrete(7), does=CHOICE),
    "TRPO": Case("TRPO"),
    "DQN": Case("DQN", does=CHOICE, wrappers=("normalize",)),
    "DQN, stacked CNN": Case("DQN", "Cnn", PLANES, CHOICE, wrappers=("stack",)),
    "DQN, multi-input": Case("DQN", "MultiInput", MIXED, CHOICE),
    "QR-DQN": Case("QRDQN", does=CHOICE, options={"n_quantiles": 7}),
    "QR-DQN, CNN": Case("QRDQN", "Cnn", RGB, CHOICE, {"n_quantiles": 5}),
    "DDPG": Case("DDPG"),
    "TD3": Case("TD3", options={"net_arch": {"pi": [8], "qf": [12, 6]}}),
    "TD3, multi-input": Case("TD3", "MultiInput", MIXED),
    "SAC": Case("SAC", wrappers=("normalize",)),
    "SAC, gSDE": Case("SAC", sde=True),
    "SAC, unclipped gSDE": Case("SAC", options={"clip_mean": 0.0}, sde=True),
    "SAC, CNN": Case("SAC", "Cnn", RGB, options={"share_features_extractor": True}),
    "TQC": Case("TQC"),
    "TQC, multi-input gSDE": Case("TQC", "MultiInput", PAIR, sde=True),
    "MaskablePPO": Case("MaskablePPO", does=CHOICE, wrappers=("normalize",)),
    "MaskablePPO, MultiDiscrete": Case("MaskablePPO", "MultiInput", MIXED, MultiDiscrete([2, 3])),
    "MaskablePPO, MultiBinary": Case("MaskablePPO", does=MultiBinary(3)),
    "MaskablePPO, CNN": Case("MaskablePPO", "Cnn", RGB, CHOICE),
    "RecurrentPPO": Case("RecurrentPPO", "MlpLstm", wrappers=("normalize",)),
    "RecurrentPPO, shared LSTM": Case("RecurrentPPO", "MlpLstm", does=CHOICE, options=SHARED_LSTM),
    "RecurrentPPO, plain critic": Case(
        "RecurrentPPO", "MlpLstm", options={"enable_critic_lstm": False}, wrappers=("stack",)
    ),
    "RecurrentPPO, no bias or hidden layer": Case(
        "RecurrentPPO", "MlpLstm", options={"lstm_kwargs": {"bias": False}, "net_arch": []}
    ),
    "RecurrentPPO, gSDE": Case("RecurrentPPO", "MlpLstm", sde=True),
    "RecurrentPPO, CNN": Case("RecurrentPPO", "CnnLstm", RGB, options=SHARED_LSTM),
    "RecurrentPPO, multi-input": Case(
        "RecurrentPPO",
        "MultiInputLstm",
        MIXED,
        options={"enable_critic_lstm": False, "share_features_extractor": False},
    ),
    **{
        f"A2C, {name}": Case("A2C", options={"activation_fn": name})
        for name in (
            "ReLU",
            "LeakyReLU",
            "ELU",
            "SELU",
            "GELU",
            "SiLU",
            "Mish",
            "Softplus",
            "Sigmoid",
        )
    },
}


class Noise(gymnasium.Env):
    """Shows the same random observations whatever is done, in episodes of one length."""

    def __init__(self, case: str) -> None:
        self.observation_space, self.action_space = CASES[case].sees, CASES[case].does
        self._source = copy.deepcopy(self.observation_space)
        self._source.seed(0)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps = 0
        return self._source.sample(), {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        return self._source.sample(), 3.0, False, self._steps == EPISODE, {}

    def action_masks(self) -> np.ndarray:
        return mask_at(self._steps, self.action_space)


def mask_at(step: int, space: gymnasium.Space) -> np.ndarray:
    """It forbids every third option, and so never all of a choice."""
    options = gymnasium.spaces.flatdim(space) * (2 if isinstance(space, MultiBinary) else 1)
    return (np.arange(options) + step) % 3 > 0
