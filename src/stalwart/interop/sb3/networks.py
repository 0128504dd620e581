"""SB3's networks, rewritten in a policy's own layers."""

import itertools
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, MultiBinary

from stalwart.errors import InputError
from stalwart.interop.sb3.inputs import Input, routes
from stalwart.interop.sb3.model import Model
from stalwart.policy.actions import ActionLayout, ContinuousPart
from stalwart.policy.gsde import StateDependentNoise
from stalwart.policy.layers import (
    LSTM,
    Activation,
    Conv,
    Dense,
    Flatten,
    Layer,
    Layers,
    Network,
    apply,
)
from stalwart.policy.rules import Deterministic, Greedy, Rule, Squashed, Stochastic

MAX_ACTION_ENTRIES = 4_096

_RELU = Activation("relu")
_NATURE_STRIDES = {"cnn.0": 4, "cnn.2": 2, "cnn.4": 1}
_GSDE_VARIANCE = 1e-6  # SB3 adds it to every variance.


class Networks(NamedTuple):
    network: Network
    rule: Rule
    critic: Network | None = None
    critic_takes_action: bool = False
    recurrent_critic: Network | None = None
    gsde: StateDependentNoise | None = None


@dataclass(frozen=True)
class Converter:
    model: Model
    inputs: list[Input]
    reward_unit: float

    def convert(self) -> Networks:
        if self._actions.width > MAX_ACTION_ENTRIES:
            raise InputError(f"its actions have more than {MAX_ACTION_ENTRIES:,} entries")
        match self.model.algorithm:
            case "dqn":
                return self._values("q_net")
            case "qrdqn":
                return self._values("quantile_net")
            case "sac" | "tqc":
                return self._soft_actor_critic()
            case "td3" | "ddpg":
                actor = self._network("actor.features_extractor", self._stack("actor.mu")[:-1])
                rule = Deterministic(
                    np.full(self._actions.continuous, self.model.noise, np.float32)
                )
                return Networks(actor, rule, self._action_critic(), critic_takes_action=True)
        return self._actor_critic()

    @property
    def _actions(self) -> ActionLayout:
        return ActionLayout(self.model.action_space)

    def _values(self, name: str) -> Networks:
        (actions,) = self._actions.choices
        layers = self._in_raw_rewards(self._stack(f"{name}.{name}")[:-1], actions)
        settings = self.model.settings  # A checkpoint may not have reached its final rate.
        rate = settings.get("exploration_rate", settings["exploration_final_eps"])
        epsilon = np.asarray(float(rate), np.float32)
        network = self._network(f"{name}.features_extractor", layers)
        return Networks(network, Greedy(actions, epsilon))

    def _actor_critic(self) -> Networks:
        shared = self._stack("mlp_extractor.shared_net")  # Until SB3 1.8.
        hidden = [*shared, *self._stack("mlp_extractor.policy_net")]
        head, rule = self._distribution(hidden, self._dense("action_net"))
        values = [*shared, *self._stack("mlp_extractor.value_net"), self._dense("value_net")]
        is_split = any(name.startswith("vf_features_extractor.") for name in self.model.weights)
        pi, vf = ("pi_", "vf_") if is_split else ("", "")
        actor = f"{pi}features_extractor", [*hidden, head]
        critic = f"{vf}features_extractor", self._in_raw_rewards(values, 1)
        gsde = self._gsde("log_std", actor[0], hidden, isinstance(rule, Deterministic))
        if not self.model.is_recurrent:
            return Networks(self._network(*actor), rule, self._network(*critic), gsde=gsde)
        network = self._recurrent(*actor)
        if "lstm_critic.weight_ih_l0" in self.model.weights:
            own = self._recurrent(*critic, lstm="lstm_critic")
            return Networks(network, rule, recurrent_critic=own, gsde=gsde)
        return Networks(network, rule, self._critic_without_lstm(*critic), gsde=gsde)

    def _recurrent(self, extractor: str, layers: list[Any], lstm: str = "lstm_actor") -> Network:
        """`layers` behind an LSTM."""
        names = {name for name in self.model.weights if name.startswith(f"{lstm}.")}
        if not all(re.fullmatch(rf"{lstm}\.(weight|bias)_(ih|hh)_l0", name) for name in names):
            raise InputError(
                "its LSTM has n_lstm_layers above 1, two directions or a projection, and a "
                "policy's memory is one plain cell"
            )
        inputs, recurrent = (self._array(f"{lstm}.weight_{of}_l0").T for of in ("ih", "hh"))
        size = len(recurrent)
        biases = (self._array(name) for name in sorted(names) if ".bias" in name)
        bias = sum(biases, np.zeros(4 * size))
        torso = self._network(extractor, [_dense(inputs, bias)])
        (gates,) = torso.layers
        assert isinstance(gates, Dense)
        # PyTorch has the candidate before the output gate, and we have it after.
        order = np.arange(4 * size).reshape(4, size)[[0, 1, 3, 2]].ravel()
        cell = _dense(np.vstack([gates.weight, recurrent])[:, order], gates.bias[order])
        _require_chain([Dense(recurrent[:, :size], bias[:size]), *layers])
        return Network(torso.encoders, LSTM(cell.weight, cell.bias), tuple(layers))

    def _critic_without_lstm(self, extractor: str, layers: list[Any]) -> Network:
        """A dense layer takes the place of its LSTM, or it shares the actor's."""
        if "critic.weight" in self.model.weights:
            return self._network(extractor, [self._dense("critic"), *layers])
        return self._recurrent(extractor, layers)

    def _distribution(self, hidden: list[Layer], head: Dense) -> tuple[Dense, Rule]:
        space, choices = self.model.action_space, self._actions.choices
        if not isinstance(space, Box):
            if isinstance(space, MultiBinary) and not self.model.is_maskable:
                # A bit's one logit is the second of a pair.
                head = _then(head, np.kron(np.eye(len(choices)), [0, 1]))
            return head, Stochastic(choices, np.zeros(0, np.float32))
        log_std = self._array("log_std")
        if log_std.ndim == 2:
            log_std = self._steady_log_std(log_std, hidden)
        if self.model.options.get("squash_output"):
            return head, Deterministic(np.exp(log_std))
        # SB3's means are in the environment's units, and ours have the bounds at ±1.
        ((box, _),) = self._actions.parts
        assert isinstance(box, ContinuousPart)
        centre, radius = box.centre, np.where(box.radius > 0, box.radius, 1)
        rule = Stochastic((), (log_std - np.log(radius)).astype(np.float32))
        return _then(head, np.diag(1 / radius), -centre / radius), rule

    def _soft_actor_critic(self) -> Networks:
        hidden, size = self._stack("actor.latent_pi"), self._actions.continuous
        if "actor.log_std" in self.model.weights:
            head = self._steady_head(hidden)
        else:
            mean, log_std = self._dense("actor.mu"), self._dense("actor.log_std")
            weight = np.hstack([mean.weight, log_std.weight])
            head = [Dense(weight, np.hstack([mean.bias, log_std.bias]))]
        actor = self._network("actor.features_extractor", [*hidden, *head])
        gsde = self._gsde("actor.log_std", "actor.features_extractor", hidden, is_squashed=True)
        critic = self._action_critic()
        return Networks(actor, Squashed(size), critic, critic_takes_action=True, gsde=gsde)

    def _steady_head(self, hidden: list[Layer]) -> list[Layer]:
        """The head of a gSDE actor, whose mean may be clipped before it is squashed."""
        size = self._actions.continuous
        log_std = self._steady_log_std(self._array("actor.log_std"), hidden)
        if "actor.mu.weight" in self.model.weights:
            return [
                _then(self._dense("actor.mu"), np.eye(size, 2 * size), np.pad(log_std, (size, 0)))
            ]
        # clip(x, ±c) is c - relu(2c - relu(x + c)), which anything that reads ReLU can read.
        c, same = float(self.model.options.get("clip_mean", 2.0)), np.eye(size)
        return [
            _then(self._dense("actor.mu.0"), same, c),
            _RELU,
            _dense(-same, np.full(size, 2 * c)),
            _RELU,
            _dense(-np.eye(size, 2 * size), np.hstack([np.full(size, c), log_std])),
        ]

    def _gsde(
        self, name: str, extractor: str, hidden: list[Layer], is_squashed: bool
    ) -> StateDependentNoise | None:
        weights = self.model.weights
        # Until SB3 1.7, `sde_net_arch` could give the noise a network of its own.
        if np.ndim(weights.get(name, 0)) != 2 or any("sde_features" in key for key in weights):
            return None
        # Unsquashed noise is in the environment's units.
        radius = np.ones(self._actions.continuous) if is_squashed else self._actions.half_ranges
        unit = np.where(radius > 0, radius, 1)
        scales = _dense(self._gsde_std(self._array(name)) / unit, _GSDE_VARIANCE / unit**2)
        if not (hidden or self.model.is_recurrent):  # The units are the features, in our order.
            (first,) = self._network(extractor, [scales]).layers
            assert isinstance(first, Dense)
            scales = first
        return StateDependentNoise(len(hidden), scales.weight, scales.bias)

    def _gsde_std(self, log_std: np.ndarray) -> np.ndarray:
        std = np.exp(np.minimum(log_std, 20))
        if self.model.options.get("use_expln"):
            std = np.where(log_std > 0, 1 + np.log1p(abs(log_std)), std)
        return np.asarray(std)

    def _steady_log_std(self, log_std: np.ndarray, hidden: list[Layer]) -> np.ndarray:
        """The size of gSDE's noise for typical inputs, which training goes on from."""
        std, power = self._gsde_std(log_std), 1.0
        if hidden and isinstance(hidden[0], Dense):
            typical = np.random.default_rng(0).normal(size=(64, len(hidden[0].weight)))
            power = np.mean(apply(tuple(hidden), typical) ** 2)
        variance = power * (std**2).sum(axis=0) + _GSDE_VARIANCE
        return np.full(self._actions.continuous, 0.5 * np.log(variance), np.float32)

    def _action_critic(self) -> Network:
        layers = self._in_raw_rewards(self._stack("critic.qf0")[:-1], 1)
        return self._network("critic.features_extractor", layers, self._actions.continuous)

    def _in_raw_rewards(self, layers: list[Any], outputs: int) -> list[Layer]:
        """`layers`, giving the mean of any quantiles, in the environment's own rewards."""
        *hidden, head = layers
        weight = head.weight.reshape(len(head.weight), -1, outputs).mean(axis=1)
        bias = head.bias.reshape(-1, outputs).mean(axis=0)
        return [*hidden, _dense(self.reward_unit * weight, self.reward_unit * bias)]

    def _network(self, extractor: str, layers: list[Any], action: int = 0) -> Network:
        """`layers` behind SB3's feature extractor, with the first one's rows in our order."""
        first, *rest = layers
        by_route, start = {part.route: part for part in self.inputs}, 0
        encoders, blocks = {}, {}
        for route in routes(self.model.observation_space):
            part, prefix = by_route[route], ".extractors.".join([extractor, *map(str, route)])
            gain = part.gain(self.model.options.get("normalize_images", True))
            if f"{prefix}.cnn.0.weight" in self.model.weights:
                encoders[route], width = self._nature_cnn(prefix, part, gain)
                blocks[route] = first.weight[start : start + width]
            else:
                encoders[route], width = (Flatten(),), part.width
                blocks[route] = gain * part.reorder(first.weight[start : start + width])
            start += width
        if start + action != len(first.weight):
            raise InputError(f"its network does not fit {self.model.observation_space}")
        vector = [blocks[part.route] for part in self.inputs if not part.is_image]
        images = [part.route for part in self.inputs if part.is_image]
        rows = np.vstack([*vector, first.weight[start:], *(blocks[route] for route in images)])
        _require_chain(layers)
        encoded = tuple(encoders[route] for route in images)
        return Network(encoded, None, (_dense(rows, first.bias), *rest))

    def _nature_cnn(self, prefix: str, part: Input, gain: float) -> tuple[Layers, int]:
        if not (part.is_image and np.array_equal(part.pixels, part.sources.transpose(1, 2, 0))):
            raise InputError(f"its CNN reads {part.ours} along other axes than a policy would")
        layers: list[Layer] = []
        for name, stride in _NATURE_STRIDES.items():
            weight, bias = (self._array(f"{prefix}.{name}.{end}") for end in ("weight", "bias"))
            layers += [
                Conv(np.ascontiguousarray(gain * weight.T.swapaxes(0, 1)), bias, stride),
                _RELU,
            ]
            gain = 1.0
        # PyTorch flattens channel by channel, and we flatten pixel by pixel.
        dense, channels = self._dense(f"{prefix}.linear.0"), len(bias)
        rows = dense.weight.reshape(channels, -1, len(dense.bias)).swapaxes(0, 1)
        last = _dense(rows.reshape(dense.weight.shape), dense.bias)
        return (*layers, Flatten(), last, _RELU), len(dense.bias)

    def _stack(self, prefix: str) -> list[Layer]:
        """The dense layers of a `Sequential`, each followed by the model's activation."""
        pattern = re.compile(rf"{re.escape(prefix)}\.(\d+)\.weight")
        found = sorted(int(m[1]) for name in self.model.weights if (m := pattern.fullmatch(name)))
        if found != list(range(0, 2 * len(found), 2)):
            raise InputError(f"its {prefix} is not a plain stack of dense layers")
        activation = Activation(self.model.activation)
        return [each for index in found for each in (self._dense(f"{prefix}.{index}"), activation)]

    def _dense(self, name: str) -> Dense:
        return _dense(self._array(f"{name}.weight").T, self._array(f"{name}.bias"))

    def _array(self, name: str) -> np.ndarray:
        if name not in self.model.weights:
            raise InputError(f"its weights lack {name}")
        array = self.model.weights[name].astype(np.float32)
        if not np.isfinite(array).all():
            raise InputError(f"its weights {name} hold NaN or infinity")
        return array


def _require_chain(layers: list[Any]) -> None:
    dense = [layer for layer in layers if isinstance(layer, Dense)]
    for before, after in itertools.pairwise(dense):
        if not before.weight.shape[1:] == before.bias.shape == after.weight.shape[:1]:
            raise InputError("its layers do not fit together")


def _dense(weight: np.ndarray, bias: np.ndarray) -> Dense:
    return Dense(np.ascontiguousarray(weight, np.float32), np.array(bias, np.float32))


def _then(layer: Dense, matrix: np.ndarray, shift: Any = 0.0) -> Dense:
    """`layer` followed by an affine map, as one layer."""
    return _dense(layer.weight @ matrix, layer.bias @ matrix + shift)
