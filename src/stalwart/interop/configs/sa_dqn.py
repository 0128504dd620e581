"""The JSON configs of SA-DQN (chenhongge/SA_DQN), with that tool's defaults."""

from collections.abc import Sequence
from typing import Any

from stalwart.errors import InputError
from stalwart.evaluation.deviations import PUBLISHED
from stalwart.interop.configs.translation import Target, Translation, as_number
from stalwart.storage.config import Tree, merge
from stalwart.storage.yaml_text import MAX_DEPTH, parse_yaml

_GROUPS = ("training_config", "test_config")
_NAMES = ("env_id", "path_prefix", "name_suffix")
_BOUNDS = {(1.0, 0.0): "mixed", (1.0, 1.0): "crown-ibp", (0.0, 0.0): "ibp"}


def recognises(config: Tree) -> bool:
    return any(str(key).lower() in _GROUPS for key in config)


def is_override(argument: str) -> bool:
    key = argument.partition("=")[0].strip().lower()
    return key in _NAMES or (":" in key and not key.startswith("env."))


def translate(config: Tree, overrides: Sequence[str], target: Target) -> Translation:
    target.require_agent("An SA-DQN config", ["dqn"])
    for argument in overrides:
        config = merge(config, _override(argument))
    whole = Translation(config)
    if target.is_named(whole.peek("env_id")):
        whole.take("env_id")
    training = whole.take("training_config") or {}
    if not isinstance(training, dict):
        raise InputError("training_config should be a group of keys.")
    keys = Translation(training)

    _learning(keys, target)
    steps = max(as_number("num_frames", keys.settings["steps"]), 1)
    _exploration(keys, steps)
    _robustness(keys, steps, target)
    if target.is_atari:
        _atari(keys)
    for key in whole.without_effect:
        keys.unmet(key)
    return keys


def _override(argument: str) -> Tree:
    key, equals, text = argument.partition("=")
    route = [part.strip().lower() for part in key.split(":")]
    if not equals or len(route) > MAX_DEPTH or route[0] not in (*_GROUPS, *_NAMES):
        raise InputError(f"an override is written like training_config:lr=1e-4, not {argument!r}.")
    value: Any = parse_yaml(text, f"the value of {key}")
    for name in reversed(route):
        value = {name: value}
    return value


def _learning(keys: Translation, target: Target) -> None:
    keys.settings |= {"train_every": 1, "double": False, "lr_decay": 0, "normalize.rewards": False}
    keys.open("buffer_params")
    keys.move(
        ("seed", "seed", 8),
        ("num_frames", "steps", 6_000_000),
        ("batch_size", "batch", 32),
        ("gamma", "gamma", 0.99),
        ("lr", "lr", 6.25e-5),
        ("adam_eps", "optimizer_eps", 1.5e-4),
        ("update_target_frame", "target_every", 2_000),
        ("save_frame", "checkpoint.every", 100_000),
        ("print_frame", "log.every", 1_000),
        ("mini_test", "eval.every", 100_000),
        ("per", "prioritized", True),
        ("buffer_params.replay_initial", "warmup", 80_000),
        ("buffer_params.buffer_capacity", "buffer", 200_000),
        ("buffer_params.alpha", "priority.alpha", 0.5),
        ("buffer_params.buffer_beta_start", "priority.beta", 0.4),
    )
    limit, is_dueling = keys.number("grad_clip", -1), keys.flag("dueling", True)
    if target.is_atari:  # The encoder ends in a layer of 512, and two streams need one more.
        keys.accept("model_width", 1)
        hidden = [512] if is_dueling else []
    else:
        hidden = [round(128 * keys.number("model_width", 1))] * 2
    keys.settings |= {
        "max_grad_norm": limit if limit > 0 else None,
        "dueling": is_dueling,
        "hidden": hidden,
    }
    keys.accept("natural_loss_fn", "huber")
    keys.accept("buffer_params.buffer_beta_frames", -1)
    keys.accept("load_model_path", "", None)
    keys.accept("show_game", False)
    keys.accept("record_game", False)


def _exploration(keys: Translation, steps: float) -> None:
    keys.move(
        ("act_epsilon_start", "explore.initial", 1.0), ("act_epsilon_final", "explore.final", 0.05)
    )
    keys.settings["explore.fraction"] = keys.number("act_epsilon_decay", 1_500_000) / steps
    if keys.choice("act_epsilon_method", "linear", "exp", "exponential") != "linear":
        keys.settings["explore.schedule"] = "exponential"
    elif keys.flag("act_epsilon_decay_zero", True):
        keys.settings["explore.schedule"] = "two_stage"


def _robustness(keys: Translation, steps: float, target: Target) -> None:
    is_adversarial = keys.flag("adv_train", False)
    # Its own default is to be robust, which would hide a request for adversarial training.
    is_regularised = keys.flag("robust", not is_adversarial)
    if not (is_regularised or is_adversarial):
        return
    eps, start = keys.number("epsilon", 1 / 255), keys.number("schedule_start", 1_500_000)
    end = start + keys.number("schedule_length", 4_000_000)
    is_smooth = keys.choice("schedule_type", "smoothed", "linear") == "smoothed"
    keys.accept("start_epsilon", 0)
    deviations = PUBLISHED.get(str(target.env).replace("-v1", "Env"), "std")
    keys.settings["robust"] = robust = {
        # Its pixels run from 0 to 1, and its usual 0.00392 means one whole grey level.
        "eps": round(255 * eps, 2) if target.is_atari else eps,
        "scale": "raw" if target.is_atari else deviations,
        "start": min(start / steps, 1),
        "end": min(end / steps, 1),
        "ramp": "smooth" if is_smooth else "linear",
    }
    if not is_regularised:
        robust |= {"method": "adversarial", "attacked": keys.take("adv_ratio", 0.5)}
        return
    if is_adversarial:
        keys.unmet("adv_train")
    keys.accept("hinge", True)
    robust |= {
        "method": "pgd",
        "weight": keys.take("kappa", 0.005),
        "hinge": keys.take("hinge_c", 1),
    }
    if keys.choice("bound_solver", "cov", "pgd") == "cov":
        mix = keys.number("convex_start_beta", 1), keys.number("convex_final_beta", 0)
        robust |= {"method": "convex", "bounds": _BOUNDS.get(mix, "mixed")}
        if mix not in _BOUNDS:
            keys.unmet("convex_start_beta, convex_final_beta")


def _atari(keys: Translation) -> None:
    keys.open("env_params")
    keys.accept("env_params.scale", True, False)  # Either way, its network sees pixels up to 1.
    kept = keys.take("env_params.restrict_actions")
    keys.settings["atari"] = atari = {
        "stack": 4 if keys.flag("env_params.frame_stack", False) else 1,
        "rgb": keys.flag("env_params.color_image", False),
        "actions": 6 if kept is True else kept or None,
        "terminal": "life" if keys.flag("env_params.episode_life", True) else "game",
        "clip_rewards": keys.flag("env_params.clip_rewards", True),
    }
    if keys.flag("env_params.central_crop", True):
        shift = round(keys.number("env_params.crop_shift", 0))
        atari["crop"] = [21 + shift, 189 + shift, -4, 164]
