"""The upper-case YAML configs of SuReLI/Pytorch-RL-Agents, with the values that it ships."""

from collections.abc import Callable, Mapping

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


def recognises(config: Tree) -> bool:
    return not _MARKS.isdisjoint(config)


def translate(config: Tree, target: Target) -> Translation:
    target.require_agent("An upper-case config", _ALGORITHMS)
    keys, (defaults, read_own_keys) = Translation(config), _ALGORITHMS[target.agent]
    keys.move(*zip(_SHARED, _SHARED.values(), defaults, strict=True))
    keys.move(("GAMMA", "gamma", 0.99))
    # It takes a gradient step after every step, as soon as it has a batch.
    keys.settings |= {"train_every": 1, "warmup": keys.settings["batch"], "lr_decay": 0}
    _game(keys, target)
    read_own_keys(keys)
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


def _ddpg(keys: Translation, noise: float = 0.05) -> None:
    keys.move(
        ("HIDDEN_LAYERS", "hidden", [400, 300]),
        ("LEARNING_RATE_ACTOR", "lr", 1e-3),
        ("LEARNING_RATE_CRITIC", "critic_lr", 1e-3),
        ("EXPLO_SIGMA", "noise.std", noise),
    )


def _td3(keys: Translation) -> None:
    _ddpg(keys, noise=0.1)
    keys.move(("UPDATE_SIGMA", "smoothing", 0.2), ("UPDATE_CLIP", "smoothing_clip", 0.5))


def _sac(keys: Translation) -> None:
    keys.move(
        ("HIDDEN_PI_LAYERS", "hidden", [32, 32]),
        ("HIDDEN_Q_LAYERS", "critic_hidden", [32, 32, 32]),
        ("ACTOR_LR", "lr", 1e-3),
        ("SOFTQ_LR", "critic_lr", 1e-3),
    )
    keys.accept("ALPHA_LR", keys.settings["lr"])
    if not keys.flag("AUTO_ALPHA", True):
        keys.settings |= {"learn_temperature": False, "temperature": 0.2}


# For each: its values of the `_SHARED` keys, and the reader of its own.
_ALGORITHMS: dict[str, tuple[tuple[float, ...], Callable[[Translation], None]]] = {
    "dqn": ((10_000, 64, 0.5, 1_000, 200), _dqn),
    "ddpg": ((1_000_000, 64, 0.005, 3_000, 1_000), _ddpg),
    "td3": ((10_000_000, 64, 0.005, 3_000, 50_000), _td3),
    "sac": ((1_000_000, 100, 0.005, 10_000, 50), _sac),
}
