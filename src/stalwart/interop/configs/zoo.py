"""The hyperparameter files of the RL Baselines3 Zoo. The defaults here are SB3 2.x's."""

import warnings
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from stalwart.errors import InputError, unknown
from stalwart.interop.configs import zoo_environments, zoo_optimizers
from stalwart.interop.configs.translation import Target, Translation, as_items, as_number, last_name
from stalwart.interop.sb3.model import ACTIVATIONS
from stalwart.storage.config import Tree

# SB3 integrates its Ornstein-Uhlenbeck noise over this step of time.
_OU_STEP, _OU_THETA = 0.01, 0.15
_CRITICS = {"ppo": "vf", "a2c": "vf", "ddpg": "qf", "td3": "qf", "sac": "qf", "tqc": "qf"}


def recognises(config: Tree) -> bool:
    """Whether it is one entry, as saved beside a model, or has an entry for each environment."""
    groups = [value for key, value in config.items() if str(key).lower() != "env"]
    marks = "n_timesteps", "learning_rate", "policy_kwargs"
    return _is_entry(config) or any(_is_entry(group, marks) for group in groups)


def translate(config: Tree, target: Target) -> Translation:
    target.require_agent("An RL Zoo file", _ALGORITHMS)
    lr, hidden, hidden_after_cnn, read_own_keys = _ALGORITHMS[target.agent]
    entry = Translation(config if _is_entry(config) else _entry_for(config, target))
    entry.open("policy_kwargs")

    entry.move(("n_timesteps", "steps", None), ("n_envs", "envs", 1), ("gamma", "gamma", 0.99))
    _schedule(entry, "learning_rate", "lr", lr)
    observations, rewards = zoo_environments.normalization(entry)
    entry.settings |= {"normalize.observations": observations, "normalize.rewards": rewards}
    _environment(entry, target)
    has_cnn = last_name(entry.peek("policy")) == "CnnPolicy"
    _network(entry, list(hidden_after_cnn if has_cnn else hidden), _CRITICS.get(target.agent))
    zoo_optimizers.translate_optimizer(entry, target.agent)
    read_own_keys(entry)
    entry.accept("use_sde", False)
    entry.accept("model_class", target.agent)
    return entry


def _is_entry(value: Any, marks: tuple[str, ...] = ("n_timesteps",)) -> bool:
    return isinstance(value, Mapping) and any(str(key).lower() in marks for key in value)


def _entry_for(config: Tree, target: Target) -> Tree:
    names = {str(name).lower(): name for name in config}
    wanted = (target.env or "").rpartition(":")[2].lower()
    name = names.get(wanted) or (names.get("atari") if target.is_atari else None)
    if name is None:
        family = wanted.rpartition("-v")[0]
        versions = [names[key] for key in names if family and key.rpartition("-v")[0] == family]
        name = max(versions, default=names.get("default"))
        if name is None:
            raise unknown("entry", target.env or "default", map(str, config))
        message = f"The file has no entry for {target.env or 'this environment'}: using {name}."
        warnings.warn(message, stacklevel=6)
    if not isinstance(config[name], dict):
        raise InputError(f"the entry {name} should hold `key: value` lines.")
    return config[name]


def _environment(entry: Translation, target: Target) -> None:
    wrappers, frames = zoo_environments.translate_environment(entry)
    ours, is_whole = [], True
    for wrapper in wrappers:
        # A history needs a vector, which a wrapper that is left out may have made of an image.
        if wrapper.ours is None or (not is_whole and "HistoryWrapper" in wrapper.ours):
            entry.unmet(f"the wrapper {wrapper.path}")
            is_whole = False
        else:
            ours.append(wrapper.ours)
    if frames > 1:
        ours.append(zoo_environments.frame_stack(frames))
    if ours:
        entry.settings["wrappers"] = ours
    if target.is_atari and "atari.sb3" not in entry.settings:
        entry.settings["atari.preprocess"] = False


def _schedule(entry: Translation, theirs: str, ours: str, default: float) -> None:
    first, decay = _first_and_decay(theirs, entry.take(theirs, default))
    entry.settings |= {ours: first, f"{ours}_decay": decay}


def _first_and_decay(key: str, value: Any) -> tuple[float, float]:
    is_linear = isinstance(value, str) and value.lower().startswith("lin_")
    return as_number(key, value[4:] if is_linear else value), float(is_linear)


def _network(entry: Translation, usual: list[int], critic: str | None) -> None:
    """`critic` is the part of `net_arch` that has its widths, if the agent has one."""
    entry.accept("policy", "MlpPolicy", "CnnPolicy", "MultiInputPolicy")  # The space decides.

    layers = entry.take("policy_kwargs.net_arch")
    layers = usual if layers is None else list(as_items(layers))
    if layers and isinstance(own := layers[-1], Mapping):
        # Before SB3 1.8, shared layers could come first. Here, actor and critic each get a copy.
        shared, actor = layers[:-1], list(as_items(own.get("pi")))
        for part in own:
            if part not in ("pi", critic):
                entry.unmet(f"policy_kwargs.net_arch.{part}")
        # Without `vf`, SB3's critic has no layers of its own.
        if (critic in own or critic == "vf") and (widths := [*as_items(own.get(critic))]) != actor:
            entry.settings["critic_hidden"] = shared + widths
        layers = shared + actor
    entry.settings["hidden"] = layers
    function = last_name(entry.peek("policy_kwargs.activation_fn"))
    if function in ACTIVATIONS:
        entry.take("policy_kwargs.activation_fn")
        entry.settings["activation"] = ACTIVATIONS[function]


def _on_policy(entry: Translation, rollout: int, gae_lambda: float, standardises: bool) -> None:
    entry.move(
        ("n_steps", "rollout", rollout),
        ("gae_lambda", "gae_lambda", gae_lambda),
        ("vf_coef", "value_weight", 0.5),
        ("max_grad_norm", "max_grad_norm", 0.5),
    )
    _schedule(entry, "ent_coef", "entropy", 0.0)
    if not entry.peek("use_sde"):  # Under gSDE it is the deviation of weights, not of actions.
        entry.move(("policy_kwargs.log_std_init", "log_std", 0.0))
    entry.accept("normalize_advantage", standardises)
    entry.accept("policy_kwargs.ortho_init", True)


def _ppo(entry: Translation) -> None:
    _on_policy(entry, rollout=2048, gae_lambda=0.95, standardises=True)
    entry.move(("batch_size", "batch", 64), ("n_epochs", "epochs", 10))
    _schedule(entry, "clip_range", "clip", 0.2)
    entry.move(("target_kl", "target_kl", None))
    if (given := entry.take("clip_range_vf")) is not None:
        reach, decay = _first_and_decay("clip_range_vf", given)
        entry.settings["value_clip"] = None if reach < 0 else reach  # The Zoo's way to say none.
        if decay:
            entry.unmet("the fall of clip_range_vf (it stays at its first value)")


def _a2c(entry: Translation) -> None:
    _on_policy(entry, rollout=5, gae_lambda=1.0, standardises=False)


def _off_policy(entry: Translation, batch: int = 256, tau: float = 0.005, period: int = 1) -> None:
    entry.move(
        ("buffer_size", "buffer", 1_000_000),
        ("learning_starts", "warmup", 100),
        ("batch_size", "batch", batch),
        ("tau", "tau", tau),
        ("n_steps", "n_step", 1),
    )
    entry.accept("optimize_memory_usage", False)
    _update_rate(entry, period)
    _hindsight(entry)


def _hindsight(entry: Translation) -> None:
    """Before SB3 1.1, HER was an algorithm, and its keys stood in the entry itself."""
    entry.open("replay_buffer_kwargs")
    entry.accept("replay_buffer_kwargs.handle_timeout_termination", True)
    kind = last_name(entry.peek("replay_buffer_class"))
    if kind in ("HerReplayBuffer", "ReplayBuffer", "DictReplayBuffer", "None"):
        entry.take("replay_buffer_class")
    if kind != "HerReplayBuffer" and entry.peek("model_class") is None:
        return
    group = "replay_buffer_kwargs." * (kind == "HerReplayBuffer")
    if (goals := entry.number(f"{group}n_sampled_goal", 4)) < 0:
        raise InputError(f"n_sampled_goal should be 0 or more, but it is {goals:g}.")
    entry.settings |= {"her": True, "her_share": goals / (goals + 1)}
    strategy = last_name(entry.take(f"{group}goal_selection_strategy", "future")).lower()
    if strategy != "future":
        entry.unmet(f"goal_selection_strategy {strategy:.60} (goals are chosen as by future)")
    entry.accept(f"{group}online_sampling", True)
    entry.take(f"{group}copy_info_dict")  # Each step is always judged with its own info.


def _actor_critic(entry: Translation) -> None:
    """`qf_learning_rate` is a key of SBX, which reads the Zoo's files."""
    _off_policy(entry)
    if (given := entry.take("qf_learning_rate")) is not None:
        entry.settings["critic_lr"], decay = _first_and_decay("qf_learning_rate", given)
        if decay != entry.settings["lr_decay"]:
            entry.unmet("the schedule of qf_learning_rate (it follows that of learning_rate)")


def _update_rate(entry: Translation, usual_period: int) -> None:
    """SB3 takes `gradient_steps` after every `train_freq` steps of each environment."""
    period, *unit = [*as_items(entry.take("train_freq", usual_period))] or [usual_period]
    steps = as_number("train_freq", period) * as_number("n_envs", entry.settings["envs"])
    updates = entry.number("gradient_steps", 1)
    unit = [str(word).lower() for word in unit]
    if unit not in ([], ["step"], ["episode"]):
        raise InputError(f"train_freq counts in step or episode, not {' '.join(unit):.60}.")
    if unit == ["episode"]:
        entry.settings["train_every"] = 1
        entry.unmet("train_freq in episodes (one gradient step follows each step)")
        return
    if updates == 0:
        raise InputError("gradient_steps is 0, so nothing would be learned.")
    updates = steps if updates < 0 else updates
    ratio = Fraction(max(steps, 1)) / Fraction(max(updates, 1))
    entry.settings |= {"train_every": ratio.numerator, "gradient_steps": ratio.denominator}
    if updates > 1:  # A burst shares one target network, as it does in SB3.
        entry.settings["rollout"] = period


def _dqn(entry: Translation) -> None:
    _off_policy(entry, batch=32, tau=1.0, period=4)
    entry.settings |= {"double": False, "explore.start": 0}
    entry.move(
        ("target_update_interval", "target_every", 10_000),
        ("exploration_initial_eps", "explore.initial", 1.0),
        ("exploration_final_eps", "explore.final", 0.05),
        ("exploration_fraction", "explore.fraction", 0.1),
        ("max_grad_norm", "max_grad_norm", 10.0),
    )


def _sac(entry: Translation) -> None:
    _actor_critic(entry)
    weight = entry.take("ent_coef", "auto")
    is_learned = isinstance(weight, str) and weight.lower().startswith("auto")
    first = as_number("ent_coef", (weight[5:] or 1.0) if is_learned else weight)
    entry.settings |= {"learn_temperature": is_learned, "temperature": first}
    entry.accept("target_entropy", "auto")
    entry.accept("target_update_interval", 1)
    entry.accept("policy_kwargs.n_critics", 2)


def _tqc(entry: Translation) -> None:
    entry.move(
        ("policy_kwargs.n_critics", "critics", 2),
        ("policy_kwargs.n_quantiles", "atoms", 25),
        ("top_quantiles_to_drop_per_net", "drop", 2),
    )
    _sac(entry)


def _td3(entry: Translation) -> None:
    _ddpg(entry, critics=2)
    entry.move(
        ("policy_delay", "actor_every", 2),
        ("target_policy_noise", "smoothing", 0.2),
        ("target_noise_clip", "smoothing_clip", 0.5),
    )


def _ddpg(entry: Translation, critics: int = 1) -> None:
    _actor_critic(entry)
    entry.move(("policy_kwargs.n_critics", "critics", critics))
    match entry.choice("noise_type", "none", "normal", "ornstein-uhlenbeck"):
        case "none":
            entry.settings["noise.std"] = 0.0
        case "normal":
            entry.move(("noise_std", "noise.std", 0.1))
        case _:
            std = entry.number("noise_std", 0.1) * _OU_STEP**0.5
            entry.settings["noise"] = {"kind": "ou", "std": std, "theta": _OU_THETA * _OU_STEP}


# For each: its learning rate, its hidden layers, those after a CNN, and the reader of its own keys.
_ALGORITHMS: dict[str, tuple[float, list[int], list[int], Callable[[Translation], None]]] = {
    "ppo": (3e-4, [64, 64], [], _ppo),
    "a2c": (7e-4, [64, 64], [], _a2c),
    "dqn": (1e-4, [64, 64], [], _dqn),
    "ddpg": (1e-3, [400, 300], [256, 256], _ddpg),
    "td3": (1e-3, [400, 300], [256, 256], _td3),
    "sac": (3e-4, [256, 256], [256, 256], _sac),
    "tqc": (3e-4, [256, 256], [256, 256], _tqc),
}
