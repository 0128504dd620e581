"""Typed, frozen groups of settings, whose errors name the key."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import pydantic
from pydantic import BeforeValidator, Field, ValidationError

from stalwart.errors import InputError, nearest, unknown

# Step counters are 32-bit integers on the device.
MAX_COUNT = 2_000_000_000

_COUNT = re.compile(r"([-+]?\d+(?:\.\d*)?(?:e[-+]?\d{1,2})?)([km]?)")
_SUFFIXES = {"": 1, "k": 1_000, "m": 1_000_000}

# What other libraries call a setting, where the spelling alone would suggest nothing or mislead.
_KNOWN_ELSEWHERE_AS = {
    "batch_size": "batch",
    "buffer_size": "buffer",
    "clip_range": "clip",
    "clip_range_vf": "value_clip",
    "clip_vloss": "value_clip",
    "discount": "gamma",
    "ent_coef": "entropy",
    "learning_rate": "lr",
    "learning_starts": "warmup",
    "n_sampled_goal": "her_share",
    "n_steps": "n_step rollout",
    "net_arch": "hidden",
    "net_arch.pi": "hidden",
    "net_arch.qf": "critic_hidden",
    "net_arch.vf": "critic_hidden",
    "optimizer_class": "optimizer",
    "optimizer_kwargs.eps": "optimizer_eps",
    "optimizer_kwargs.momentum": "momentum",
    "optimizer_kwargs.weight_decay": "weight_decay",
    "q_lr": "critic_lr",
    "qf_learning_rate": "critic_lr",
    "replay_buffer_class": "her",
    "rms_prop_eps": "optimizer_eps",
    "target_update_interval": "target_every",
    "total_timesteps": "steps",
    "train_freq": "train_every",
    "use_rms_prop": "optimizer",
    "vf_coef": "value_weight",
}


def whole_number(value: Any) -> Any:
    """Read `1e6`, `500k`, `2M` and `1_000_000`."""
    if isinstance(value, bool):
        raise ValueError("should be a whole number")
    if isinstance(value, str):
        match = _COUNT.fullmatch(value.strip().lower().replace("_", ""))
        if not match:
            raise ValueError("should be a whole number, such as 20000, 1e6 or 500k")
        return Decimal(match[1]) * _SUFFIXES[match[2]]
    # pydantic calls a huge float unreadable, rather than too large.
    return Decimal(str(value)) if isinstance(value, float) else value


def _real_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    if isinstance(value, str) and "," in value:
        raise ValueError("should be written with a decimal point, not a comma")
    return value


def as_list(value: Any) -> Any:
    """Let `a,b` and `(a, b)` stand for `[a, b]`, and a single item for a list of one."""
    if isinstance(value, str):
        inner = value[1:-1] if value.startswith("(") and value.endswith(")") else value
        return [item.strip() for item in inner.removesuffix(",").split(",")]
    return value if isinstance(value, list | tuple) else [value]


Listed = BeforeValidator(as_list)
Count = Annotated[int, Field(ge=0, le=MAX_COUNT), BeforeValidator(whole_number)]
PositiveCount = Annotated[int, Field(ge=1, le=MAX_COUNT), BeforeValidator(whole_number)]
Seed = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(whole_number)]
Real = Annotated[float, BeforeValidator(_real_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_real_number)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_real_number)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_real_number)]


class Settings(pydantic.BaseModel):
    """A group of settings. Groups nest, and a nested key is written `group.key`."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True, defer_build=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise an `InputError` about the first key that is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _explain(error, list(cls.dotted_keys())) from None

    def with_changes(self, **changes: Any) -> Self:
        """A copy with `changes`, which are not validated."""
        return self.model_copy(update=changes)

    @classmethod
    def dotted_keys(cls) -> Iterator[str]:
        for name, field in cls.model_fields.items():
            group = field.annotation
            if isinstance(group, type) and issubclass(group, Settings):
                yield from (f"{name}.{key}" for key in group.dotted_keys())
            else:
                yield name

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _fold_case_of_choices(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        is_choice = any(get_origin(a) is Literal for a in (annotation, *get_args(annotation)))
        return value.lower() if is_choice and isinstance(value, str) else value


def unknown_setting(key: str, keys: list[str]) -> InputError:
    """The error for `key`, which also recognises a key that has lost its group."""
    for ours in _KNOWN_ELSEWHERE_AS.get(key.removeprefix("policy_kwargs."), "").split():
        if ours in keys:
            return InputError(f"Unknown setting {key!r}. Did you mean {ours!r}?")
    homes = [known for known in keys if key in known.split(".")]
    if homes and not (nearest(key, keys) or "").startswith(key):
        return InputError(f"Unknown setting {key!r}. Did you mean {' or '.join(homes)}?")
    return unknown("setting", key, keys)


def _explain(error: ValidationError, keys: list[str]) -> InputError:
    problem = error.errors()[0]
    key = ".".join(part for part in problem["loc"] if isinstance(part, str))
    if problem["type"] == "extra_forbidden":
        return unknown_setting(key, keys)
    if problem["type"] == "model_type":
        members = ", ".join(known for known in keys if known.startswith(f"{key}."))
        return InputError(f"{key} is a group of settings: set {members}.")
    reason = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not key:
        return InputError(reason)
    given = problem["input"]
    shown = str(given) if isinstance(given, Decimal) else repr(given)
    return InputError(f"{key} {reason[0].lower()}{reason[1:]}, but it is {shown[:80]}.")
