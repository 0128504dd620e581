"""MaskablePPO and RecurrentPPO against their arithmetic, restated."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary
from scipy.special import expit

import stalwart
from stalwart.evaluation.episodes import play
from stalwart.threats.model import Model
from tests.support.sb3 import forward, linear, linear_actor_critic, write_model

VECTOR = Box(-3, 3, (3,))
TORQUE = Box(-9, 9, (2,))
HIDDEN = "mlp_extractor.policy_net.0"


class Noise(gymnasium.Env):
    observation_space = VECTOR

    def __init__(self, does):
        self.action_space = does

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = -1
        return self.step(None)[0], {}

    def step(self, action):
        self.steps += 1
        return np.float32(self.np_random.uniform(-3, 3, 3)), 0.0, False, self.steps == 30, {}


class Masked(Noise):
    def action_masks(self):
        return np.arange(4) != self.steps % 4


@pytest.fixture
def load(tmp_path):
    def load(family, env, does, weights):
        path = write_model(tmp_path / "m.zip", family, VECTOR, does, weights)
        stalwart.save(stalwart.load(path, env=lambda: env(does)), tmp_path / "p.safetensors")
        return stalwart.load(tmp_path / "p.safetensors")

    return load


def lstm(name, layer=0, inputs=3):
    parts = {"ih": linear(f"{name}.ih", inputs, 20), "hh": linear(f"{name}.hh", 5, 20)}
    return {
        f"{name}.{kind}_{of}_l{layer}": part[f"{name}.{of}.{kind}"]
        for of, part in parts.items()
        for kind in ("weight", "bias")
    }


def lstm_step(weights, x, hidden, cell, name="lstm_actor"):
    z = sum(
        weights[f"{name}.weight_{of}_l0"] @ each + weights[f"{name}.bias_{of}_l0"]
        for of, each in (("ih", x), ("hh", hidden))
    )
    input_gate, forget_gate, candidate, output_gate = np.split(z, 4)
    cell = expit(forget_gate) * cell + expit(input_gate) * np.tanh(candidate)
    return expit(output_gate) * np.tanh(cell), cell


@pytest.mark.parametrize(("does", "choices"), [(Discrete(4), 1), (MultiBinary(2), 2)])
def test_a_maskable_model_takes_the_best_allowed_action(load, does, choices):
    weights, overruled = linear_actor_critic(3, 4), 0
    for index, step in enumerate(play(Masked(does), load("maskable", Masked, does, weights), 0)):
        logits = forward(weights, "action_net", step.observation)
        free = logits.reshape(choices, -1).argmax(axis=1)
        logits[index % 4] = -np.inf
        assert np.ravel(step.action).tolist() == logits.reshape(choices, -1).argmax(axis=1).tolist()
        overruled += (step.action != free).any()
    assert overruled > 3


def test_a_maskable_model_needs_masks(load):
    with pytest.raises(stalwart.InputError, match=r"gives no action masks.*ActionMasker"):
        load("maskable", Noise, Discrete(4), linear_actor_critic(3, 4))


@pytest.mark.parametrize("critic", ["shared", "feed-forward", "own"])
def test_a_recurrent_model_remembers_until_its_episode_ends(load, critic):
    weights = lstm("lstm_actor") | linear(HIDDEN, 5, 5) | linear_actor_critic(5, 2)
    weights |= {"feed-forward": linear("critic", 3, 5), "own": lstm("lstm_critic")}.get(critic, {})
    policy = load("recurrent", Noise, TORQUE, weights)
    model = Model.of(policy)
    assert model.has_values == (critic != "own")
    for seed in range(2):
        state = own = np.zeros(5), np.zeros(5)
        seen, values = [], []
        for step in play(Noise(TORQUE), policy, seed):
            x, memory = step.observation, np.float32([np.concatenate(state)])
            state = lstm_step(weights, x, *state)
            mean = forward(weights, "action_net", np.tanh(forward(weights, HIDDEN, state[0])))
            assert step.action == pytest.approx(mean, abs=1e-5)
            if critic == "own":
                latent, _ = own = lstm_step(weights, x, *own, "lstm_critic")
            else:
                latent = state[0] if critic == "shared" else forward(weights, "critic", x)
            seen.append(x)
            values.append(value := forward(weights, "value_net", latent).item())
            if model.has_values:
                assert model.value({"values": x[None]}, memory) == pytest.approx(value, abs=1e-5)
        assert policy.value(seen) == pytest.approx(values, abs=1e-5)


def test_stacked_lstms_are_refused(load):
    weights = lstm("lstm_actor") | lstm("lstm_actor", 1, 5) | linear_actor_critic(5, 2)
    with pytest.raises(stalwart.InputError, match="n_lstm_layers"):
        load("recurrent", Noise, TORQUE, weights)
