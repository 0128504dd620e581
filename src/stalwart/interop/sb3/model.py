"""What a model's zip holds: its algorithm, spaces, settings and weights."""

import base64
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces

from stalwart.errors import InputError
from stalwart.interop.sb3 import pickles
from stalwart.interop.sb3.archive import Archive
from stalwart.interop.sb3.pickles import Record, as_array
from stalwart.interop.sb3.tensors import Weights, read_weights
from stalwart.policy.spaces import MAX_VALUES, Route, Space

Batch: TypeAlias = dict[Route, np.ndarray]
"""For each leaf of an observation, a row from each of a vector's environments."""

MAX_SETTINGS_BYTES = 50_000_000

ACTIVATIONS = {
    "ELU": "elu",
    "GELU": "gelu",
    "LeakyReLU": "leaky_relu",
    "Mish": "mish",
    "ReLU": "relu",
    "SELU": "selu",
    "SiLU": "silu",
    "Sigmoid": "sigmoid",
    "Softplus": "softplus",
    "Tanh": "tanh",
}
"""From PyTorch's names to ours."""

_ACTOR_CRITIC = r"(MultiInputActorCritic|ActorCritic(Cnn)?)Policy"
_POLICIES = {
    "ppo": r"stable_baselines3\.common\.policies\." + _ACTOR_CRITIC,
    "maskable": r"sb3_contrib\.common\.maskable\.policies\.Maskable" + _ACTOR_CRITIC,
    "recurrent": r"sb3_contrib\.common\.recurrent\.policies\.Recurrent" + _ACTOR_CRITIC,
    "dqn": r"stable_baselines3\.dqn\.policies\.(DQN|Cnn|MultiInput)Policy",
    "td3": r"stable_baselines3\.td3\.policies\.(TD3|Cnn|MultiInput)Policy",
    "sac": r"stable_baselines3\.sac\.policies\.(SAC|Cnn|MultiInput)Policy",
    "qrdqn": r"sb3_contrib\.qrdqn\.policies\.(QRDQN|Cnn|MultiInput)Policy",
    "tqc": r"sb3_contrib\.tqc\.policies\.(TQC|Cnn|MultiInput)Policy",
}
SPACE_NAMES = (
    r"gym(nasium)?\.spaces\.\w+\.(Box|Discrete|MultiDiscrete|MultiBinary|Dict)",
    # A space that has been sampled holds its generator.
    r"numpy\.random\.(_pickle|_pcg64|_mt19937|bit_generator)\.\w+",
    r"gym\.utils\.seeding\.RandomNumberGenerator[\w.]*",
)
_KNOWN_NAMES = (
    *_POLICIES.values(),
    *SPACE_NAMES,
    rf"torch\.nn\.modules\.activation\.({'|'.join(ACTIVATIONS)})",
    r"torch\.(device|optim\.\w+\.\w+)",
    r"stable_baselines3\.common\.sb2_compat\.rmsprop_tf_like\.RMSpropTFLike",
    r"stable_baselines3\.common\.torch_layers\.(FlattenExtractor|NatureCNN|CombinedExtractor)",
)


@dataclass(frozen=True)
class Model:
    family: str  # Of its policy's class, which several algorithms may share.
    observation_space: Space  # As the network saw it: frames joined, and channels first.
    action_space: Space
    options: dict[str, Any]  # SB3's `policy_kwargs`.
    settings: dict[str, Any]  # The algorithm's attributes. Those that are pickles stay text.
    weights: Weights

    @property
    def algorithm(self) -> str:
        """Only their attributes tell the algorithms of one family apart."""
        if self.family in ("maskable", "recurrent"):
            return "ppo"
        if self.family == "ppo" and "clip_range" not in self.settings:
            return "trpo" if "cg_max_steps" in self.settings else "a2c"
        is_ddpg = self.family == "td3" and self.settings.get("policy_delay") == 1
        return "ddpg" if is_ddpg else self.family

    @property
    def is_maskable(self) -> bool:
        return self.family == "maskable"

    @property
    def is_recurrent(self) -> bool:
        return self.family == "recurrent"

    @property
    def is_on_policy(self) -> bool:
        return self.algorithm in ("ppo", "a2c", "trpo")

    @property
    def steps(self) -> int:
        return int(self.settings["num_timesteps"])

    @property
    def noise(self) -> np.ndarray:
        """The deviation that an action's exploration noise has in the long run."""
        entry = self.settings.get("action_noise")
        if entry is None:
            return np.zeros(())
        # Any class may be named: nothing is run, and only these fields are read.
        state = pickles.read_pickle(base64.b64decode(entry[":serialized:"]), ["(?s).*"]).state or {}
        state = state["_base_noise"].state if "_base_noise" in state else state
        sigma = as_array(state.get("_sigma", 0.0))
        return sigma / np.sqrt(2 * as_array(state["_theta"])) if "_theta" in state else sigma

    @property
    def activation(self) -> str:
        if "activation_fn" in self.options:
            return ACTIVATIONS[self.options["activation_fn"].last]
        return "tanh" if self.is_on_policy else "relu"


def read_model(path: Path) -> Model:
    with path.open("rb") as file:
        archive = Archive(file)
        settings = _settings(archive)
        family, options = _family(settings), _unpickle(settings, "policy_kwargs")
        seen, chosen = (_unpickle(settings, f"{kind}_space") for kind in ("observation", "action"))
        weights = read_weights(archive.read("policy.pth"))
    return Model(family, _space(seen), _leaf(chosen), options, settings, weights)


def read_settings(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return _settings(Archive(file))


def last_observations(settings: dict[str, Any]) -> tuple[Batch, Batch]:
    """The last that the network saw, and the last kept as raw. Either may be empty."""

    def read(key: str) -> Batch:
        with suppress(InputError, LookupError, TypeError, ValueError):
            return as_batch(_unpickle(settings, key))
        return {}

    return read("_last_obs"), read("_last_original_obs")


def as_batch(value: Any) -> Batch:
    """An observation from a pickle. None gives an empty batch."""
    if isinstance(value, dict):
        return {(key,): as_array(each) for key, each in value.items()}
    return {} if value is None else {(): as_array(value)}


def _settings(archive: Archive) -> dict[str, Any]:
    for name in {"data", "policy.pth"}.difference(archive.names):
        raise InputError(f"it is not a Stable-Baselines3 model, for it has no {name!r} in it")
    return dict(json.loads(archive.read("data", MAX_SETTINGS_BYTES)))


def _unpickle(settings: dict[str, Any], key: str) -> Any:
    entry = settings[key]
    if ":serialized:" not in entry:
        return entry
    try:
        pickled = base64.b64decode(entry[":serialized:"])
        return pickles.read_pickle(pickled, _KNOWN_NAMES)
    except pickles.DisallowedNameError as error:
        # Beside each pickle, SB3 prints what it holds.
        if error.name in str(entry.get("features_extractor_class")):
            raise InputError(
                f"it has the custom feature extractor {error.name}, whose code cannot be run"
            ) from None
        raise InputError(str(error).replace("it names", f"its {key} names", 1)) from None


def _family(settings: dict[str, Any]) -> str:
    policy = _unpickle(settings, "policy_class").path
    (family,) = (name for name, pattern in _POLICIES.items() if re.fullmatch(pattern, policy))
    return family


def _space(record: Record) -> Space:
    if record.maker.last != "Dict":
        return _leaf(record)
    leaves, size = [], 0
    for key, child in record.state["spaces"].items():
        leaves.append((key, _leaf(child)))
        size += int(np.prod(leaves[-1][1].shape or ()))
        if size > MAX_VALUES:
            raise InputError(f"its observations have more than {MAX_VALUES:,} values")
    return spaces.Dict(leaves)  # From a list, it keeps the order that the network reads them in.


def _leaf(record: Record) -> Space:
    state, dtype = record.state, pickles.as_dtype(record.state["dtype"]).type
    if as_array(state.get("start", 0)).any():
        raise InputError("one of its spaces does not start at 0, which SB3 itself ignores")
    match record.maker.last:
        case "Box":
            return spaces.Box(as_array(state["low"]), as_array(state["high"]), dtype=dtype)
        case "Discrete":
            return spaces.Discrete(int(as_array(state["n"])), dtype=dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(as_array(state["nvec"]), dtype=dtype)
        case "MultiBinary":
            shape = [int(as_array(size)) for size in state.get("_shape") or state["shape"]]
            if np.prod(shape, dtype=float) > MAX_VALUES:
                raise InputError(f"one of its spaces has more than {MAX_VALUES:,} values")
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
    raise InputError(f"SB3 has no network for its {record.maker.last} space")
