"""The optimiser that an RL Zoo entry asks for, with PyTorch's defaults and SB3's."""

from stalwart.interop.configs.translation import Translation, as_items, as_number, last_name

_CLASS, _ARGUMENTS = "policy_kwargs.optimizer_class", "policy_kwargs.optimizer_kwargs"
_NAMES = {
    "Adam": "adam",
    "AdamW": "adamw",
    "RMSprop": "rmsprop",
    "RMSpropTFLike": "rmsprop_tf",
    "SGD": "sgd",
}
_USUAL = {"alpha": 0.99, "amsgrad": False, "centered": False, "dampening": 0, "nesterov": False}


def translate_optimizer(entry: Translation, agent: str) -> None:
    """A class that we lack is left in the entry with its arguments, and so is reported."""
    if agent == "a2c" and entry.flag("use_rms_prop", True) and entry.peek(_CLASS) is None:
        entry.move(("rms_prop_eps", "optimizer_eps", None))  # SB3 drops any optimizer_kwargs.
        return
    if (name := _NAMES.get(last_name(entry.peek(_CLASS) or "Adam"))) is None:
        return
    entry.take(_CLASS)
    entry.settings["optimizer"] = name
    if name == "adam" and entry.peek(_ARGUMENTS) is None:  # Only then is SB3's eps its own.
        entry.take(_ARGUMENTS)
        return
    entry.open(_ARGUMENTS)
    _arguments(entry, name)


def _arguments(entry: Translation, name: str) -> None:
    decay = entry.number(f"{_ARGUMENTS}.weight_decay", 0.01 * (name == "adamw"))
    if name == "adam" and entry.flag(f"{_ARGUMENTS}.decoupled_weight_decay", False):
        entry.settings["optimizer"] = name = "adamw"
    if decay or name == "adamw":
        entry.settings["weight_decay"] = decay
    if name != "sgd":
        entry.move((f"{_ARGUMENTS}.eps", "optimizer_eps", 1e-8))
    if not name.startswith("adam"):
        entry.settings["momentum"] = entry.number(f"{_ARGUMENTS}.momentum", 0) or None
    elif betas := [as_number("betas", x) for x in as_items(entry.take(f"{_ARGUMENTS}.betas"))]:
        entry.settings["momentum"] = betas[0]
        if betas[1:] != [0.999]:
            entry.unmet(f"the second of {_ARGUMENTS}.betas")
    for key, value in _USUAL.items():
        entry.accept(f"{_ARGUMENTS}.{key}", value)
