"""The policy file. docs/formats.md describes the format."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.files import Container
from stalwart.policy import layers, rules, spaces
from stalwart.policy.gsde import StateDependentNoise
from stalwart.policy.history import MOST_STEPS
from stalwart.policy.layers import Network
from stalwart.policy.observations import Normalizer
from stalwart.policy.policy import Policy
from stalwart.policy.secrets import withhold
from stalwart.policy.task import Recipe, Task

POLICY_FILE = Container("policy", version=2)
MAX_PARTS = 10_000

PARTS: tuple[type, ...] = (
    layers.Network,
    layers.Dense,
    layers.Conv,
    layers.Activation,
    layers.Flatten,
    layers.LayerNorm,
    layers.Expectation,
    layers.LSTM,
    layers.Custom,
    rules.Greedy,
    rules.Stochastic,
    rules.Squashed,
    rules.Deterministic,
)
"""Every class that a file can name. None of them does anything but arithmetic."""

_CLASSES = {part.__name__: part for part in (*PARTS, Normalizer, StateDependentNoise)}
_TREES = ("normalizer", "network", "rule", "critic")
_RARE_TREES = ("recurrent_critic", "gsde")  # Written only by the policies that have them.


def write_policy(policy: Policy, path: Path) -> None:
    POLICY_FILE.write(path, *encode_policy(policy))


def read_policy(path: Path, revive: Callable[[Network], Network] | None = None) -> Policy:
    """`revive` gives any custom layers their code."""
    content, arrays = POLICY_FILE.read(path)
    try:
        policy = decode_policy(content, arrays)
        if revive is not None:
            policy.network = revive(policy.network)
            policy.critic = policy.critic and revive(policy.critic)
        rehearse(policy)
    except Exception as error:
        raise InputError(f"{path} does not describe a working policy: {error}") from error
    return policy


def encode_policy(policy: Policy) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A JSON description of `policy`, and the arrays that it refers to."""
    arrays: dict[str, np.ndarray] = {}
    trees = [*_TREES, *(name for name in _RARE_TREES if getattr(policy, name))]
    content = {
        "agent": policy.agent,
        "steps": policy.steps,
        "environment": withhold(dataclasses.asdict(policy.recipe)),
        "observation_space": spaces.describe(policy.observation_space),
        "action_space": spaces.describe(policy.action_space),
        "image_max": list(policy.task.observations.image_max.values()),
        "history": policy.task.history_steps,
        "masked": policy.task.masked,
        "critic_takes_action": policy.critic_takes_action,
        "only_ranks": policy.only_ranks,
        **{name: _encode(getattr(policy, name), name, arrays) for name in trees},
    }
    return content, arrays


def decode_policy(content: dict[str, Any], arrays: dict[str, np.ndarray]) -> Policy:
    observation_space = spaces.rebuild(content["observation_space"])
    action_space = spaces.rebuild(content["action_space"])
    task = Task.of(observation_space, action_space, bool(content["masked"]))
    if not 0 <= (history := int(content.get("history", 0))) <= MOST_STEPS:
        raise InputError(f"its history is {history}, but must be from 0 to {MOST_STEPS}")
    unused = dict(arrays)
    return Policy(
        # Format 1 has no `image_max`, and divides each image by its space's bound.
        task=task.with_image_max(content.get("image_max")).with_history(history),
        agent=str(content["agent"]),
        steps=int(content["steps"]),
        recipe=_decode_recipe(content["environment"]),
        critic_takes_action=bool(content["critic_takes_action"]),
        only_ranks=bool(content.get("only_ranks")),
        **{name: _decode(content[name], unused) for name in _TREES},
        **{name: _decode(content.get(name), unused) for name in _RARE_TREES},
    )


def _encode(node: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if isinstance(node, layers.Custom):
        node = dataclasses.replace(node, code=None)
    if type(node) in _CLASSES.values():
        fields = node._asdict() if isinstance(node, Normalizer) else vars(node)
        encoded = {key: _encode(value, f"{name}.{key}", arrays) for key, value in fields.items()}
        return {"type": type(node).__name__, **encoded}
    if isinstance(node, tuple):
        return [_encode(item, f"{name}.{index}", arrays) for index, item in enumerate(node)]
    if isinstance(node, np.ndarray):
        arrays[name] = node
        return {"array": name}
    if node is None or isinstance(node, int | float | str):
        return node
    raise InputError(f"A policy file cannot hold {name}, which is a {type(node).__name__}.")


def _decode(node: Any, unused: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        if len(node) > MAX_PARTS:
            raise InputError(f"a list in it has more than {MAX_PARTS:,} entries")
        return tuple(_decode(item, unused) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        # Each array serves once, so that a small file cannot describe a huge network.
        array = unused.pop(node["array"])
        if not np.isfinite(array).all():
            raise InputError(f"{node['array']} holds NaN or infinity")
        return array
    if node["type"] not in _CLASSES:
        raise InputError(f"it has a part of unknown type {node['type']!r}")
    fields = {key: _decode(value, unused) for key, value in node.items() if key != "type"}
    return _CLASSES[node["type"]](**fields)


def _decode_recipe(stored: dict[str, Any]) -> Recipe:
    limit = stored["max_episode_steps"]
    return Recipe(
        id=None if stored["id"] is None else str(stored["id"]),
        args=dict(stored["args"]),
        max_episode_steps=None if limit is None else int(limit),
        wrappers=[{name: dict(args) for name, args in item.items()} for item in stored["wrappers"]],
        atari=dict(stored.get("atari", {})),
    )


def rehearse(policy: Policy) -> np.ndarray:
    """Act once, so that parts that do not fit together fail now. Returns the outputs."""
    task = policy.task
    features = task.observations.features(task.blank_input(1), policy.normalizer)

    def run(network: Network) -> np.ndarray:
        return np.asarray(network.step(features, np.zeros((1, network.memory_size)))[0])

    outputs = run(policy.network)
    if policy.recurrent_critic and run(policy.recurrent_critic).shape != (1, 1):
        raise InputError("its critic does not give one value")
    gsde = policy.gsde
    if gsde and gsde.deviation(run(gsde.trunk(policy.network))).shape != (1, task.actions.width):
        raise InputError(f"its noise does not fit its action space, {policy.action_space}")
    mask = np.ones(sum(task.actions.choices)) if task.actions.choices else None
    if policy.rule.mode(outputs, mask).shape != (1, task.actions.width):
        raise InputError(f"its outputs do not fit its action space, {policy.action_space}")
    return outputs[0]
