"""The upper-case YAML configs of SuReLI/Pytorch-RL-Agents, with the values that it ships."""

from collections.abc import Mapping

from stalwart.interop.configs.translation import Target, Translation, as_number
from stalwart.storage.config import Tree

_MARKS = {"GAME", "MEMORY_CAPACITY", "MAX_EPISODES", "HIDDEN_LAYERS"}
_SHARED = {
    "MEMORY_CAPACITY": "buffer",
    "BATCH_SIZE": "batch",
    "TAU": "tau",
    "MAX_EPISODES": "episodes",
    "MAX_STEPS": "max_episode_steps",
}
_DEFAULTS = {
    "dqn": (10_000, 64, 0.5, 1_000, 200),
    "ddpg": (1_000_000, 64, 0.005, 3_000, 1_000),
    "td3": (10_000_000, 64, 0.005, 3_000, 50_000),
    "sac": (1_000_000, 100, 0.005, 10_000, 50),
}


def recognises(config: Tree) -> bool:
    return not _MARKS.isdisjoint(config)


def translate(config: Tree, target: Target) -> Translation:
    target.require_agent("An upper-case config", _DEFAULTS)
    keys = Translation(config)
    keys.move(*zip(_SHARED, _SHARED.values(), _DEFAULTS[target.agent], strict=True))
    keys.move(("GAMMA", "gamma", 0.99))
    # It takes a gradient step after every step, as soon as it has a batch.
    keys.settings |= {"train_every": 1, "warmup": keys.settings["batch"], "lr_decay": 0}
    _game(keys, target)
    if target.agent == "dqn":
        _dqn(keys)
    elif target.agent == "sac":
        _sac(keys)
    else:
        _deterministic(keys, target.agent)
    return keys


def _game(keys: Translation, target: Target) -> None:
    """GAME is a name, or an `id` with the environment's arguments."""
    game = keys.take("GAME")
    args = dict(game) if isinstance(game, Mapping) else {"id": game}
    if (name := args.pop("id", None)) is not None and not target.is_named(name):
        keys.unmet(f"GAME's name {name!s:.60}")
    keys.settings["env"] = args


def _dqn(keys: Translation) -> None:
    keys.move(
        ("HIDDEN_LAYERS", "hidden", [16, 16]),
        ("LEARNING_RATE", "lr", 1e-3),
        ("EPSILON_START", "explore.initial", 0.2),
        ("EPSILON_END", "explore.final", 0.05),
        ("DOUBLE_DQN", "double", False),
        ("N_STEP", "n_step", 1),
    )
    episodes = max(as_number("MAX_EPISODES", keys.settings["episodes"]), 1)
    keys.settings |= {
        "explore.schedule": "exponential",
        "explore.fraction": keys.number("EPSILON_DECAY", 500) / episodes,
        "target_every": 1,
        "max_grad_norm": None,
        "normalize.rewards": False,
    }
    keys.accept("GRAD_CLAMPING", False)


def _deterministic(keys: Translation, agent: str) -> None:
    keys.move(
        ("HIDDEN_LAYERS", "hidden", [400, 300]),
        ("LEARNING_RATE_ACTOR", "lr", 1e-3),
        ("EXPLO_SIGMA", "noise.std", 0.1 if agent == "td3" else 0.05),
    )
    keys.accept("LEARNING_RATE_CRITIC", keys.settings["lr"])
    if agent == "td3":
        keys.move(("UPDATE_SIGMA", "smoothing", 0.2), ("UPDATE_CLIP", "smoothing_clip", 0.5))


def _sac(keys: Translation) -> None:
    keys.move(("HIDDEN_Q_LAYERS", "hidden", [32, 32, 32]), ("ACTOR_LR", "lr", 1e-3))
    keys.accept("HIDDEN_PI_LAYERS", keys.settings["hidden"])
    keys.accept("SOFTQ_LR", keys.settings["lr"])
    keys.accept("ALPHA_LR", keys.settings["lr"])
    if not keys.flag("AUTO_ALPHA", True):
        keys.settings |= {"learn_temperature": False, "temperature": 0.2}
