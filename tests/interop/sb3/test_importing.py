"""Imported models against SB3's arithmetic, restated. benchmarks/sb3/ compares with SB3 itself."""

import math
import shutil

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete

import stalwart
from stalwart.envs.trust import factory_for
from tests.support.sb3 import (
    SAMPLES,
    forward,
    instance,
    linear,
    linear_actor_critic,
    named,
    needs_samples,
    serialized,
    write_model,
    write_normalizer,
    zoo_folder,
)

VECTOR = Box(-3, 3, (3,))
TORQUE = Box(np.float32([0, -5]), np.float32([1, 15]))
POLE = gymnasium.make("CartPole-v1").observation_space


def samples(space, count=30):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def rescaled(squashed):
    return TORQUE.low + (squashed + 1) / 2 * (TORQUE.high - TORQUE.low)


def value(policy, observation, action=()):
    layout = policy.task.observations
    features = layout.features(layout.gather(observation), policy.normalizer)
    return policy.critic(features._replace(vector=np.r_[features.vector, action]))[0]


def env_of(sees, does):
    return type("Spaces", (gymnasium.Env,), {"observation_space": sees, "action_space": does})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.zip"


def test_shared_layers_and_means_in_the_environments_units(path):
    shared, own = "mlp_extractor.shared_net.0", "mlp_extractor.policy_net.0"
    weights = linear(shared, 3, 6) | linear(own, 6, 6) | linear_actor_critic(6, 2)
    policy = stalwart.load(write_model(path, "ppo", VECTOR, TORQUE, weights))
    for x in samples(VECTOR):
        hidden = np.tanh(forward(weights, shared, x))
        mean = forward(weights, "action_net", np.tanh(forward(weights, own, hidden)))
        assert policy.act(x) == pytest.approx(np.clip(mean, TORQUE.low, TORQUE.high), abs=1e-5)
        assert value(policy, x) == pytest.approx(forward(weights, "value_net", hidden)[0], abs=1e-5)
    assert np.exp(policy.rule.log_std) == pytest.approx([1 / 0.5, 1 / 10])
    assert (policy.agent, policy.steps) == ("ppo", 1234)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("GELU", lambda x: x * (1 + math.erf(x / math.sqrt(2))) / 2),
        ("LeakyReLU", lambda x: x if x > 0 else x / 100),
        ("SELU", lambda x: 1.0507010 * (x if x > 0 else 1.6732632 * math.expm1(x))),
        ("Sigmoid", lambda x: 1 / (1 + math.exp(-x))),
        ("Softplus", lambda x: math.log1p(math.exp(x))),
        ("Mish", lambda x: x * math.tanh(math.log1p(math.exp(x)))),
    ],
)
def test_activations_and_a_critic_of_actions(path, name, function):
    weights = linear("actor.mu.0", 3, 8) | linear("actor.mu.2", 8, 2) | linear("critic.qf0.0", 5, 1)
    options = {"activation_fn": named(f"torch.nn.modules.activation.{name}")}
    policy = stalwart.load(write_model(path, "td3", VECTOR, TORQUE, weights, options))
    for x in samples(VECTOR):
        hidden = np.array([function(z) for z in forward(weights, "actor.mu.0", x)])
        action = np.tanh(forward(weights, "actor.mu.2", hidden))
        assert policy.act(x) == pytest.approx(rescaled(action), abs=1e-5)
        expected = forward(weights, "critic.qf0.0", np.r_[x, action])[0]
        assert value(policy, x, action) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (None, [0, 0]),
        ({"_sigma": np.array([0.3, 0.05])}, [0.3, 0.05]),
        ({"_sigma": np.array([0.1, 0.1]), "_theta": 0.125}, [0.2, 0.2]),
    ],
    ids=["none", "normal", "Ornstein-Uhlenbeck"],
)
def test_a_deterministic_actor_explores_as_much_as_in_training(path, fields, expected):
    weights = linear("actor.mu.0", 3, 2) | linear("critic.qf0.0", 5, 1)
    noise = fields and serialized(instance("stable_baselines3.common.noise.Noise", **fields))
    policy = stalwart.load(write_model(path, "td3", VECTOR, TORQUE, weights, action_noise=noise))
    policy.reset(0)
    actions = [policy.act(np.zeros(3), stochastic=True) for _ in range(1000)]
    assert np.std(actions, axis=0) / [0.5, 10] == pytest.approx(expected, rel=0.1, abs=1e-4)


def test_a_dqn_checkpoint_explores_at_its_own_rate(path):
    weights = linear("q_net.q_net.0", 3, 2)
    write_model(path, "dqn", VECTOR, Discrete(2), weights, exploration_rate=0.5)
    assert stalwart.load(path).rule.epsilon == 0.5


def test_a_gsde_mean_is_clipped_before_it_is_squashed(path):
    weights = linear("actor.mu.0", 3, 2) | linear("critic.qf0.0", 5, 4)
    weights["actor.log_std"] = np.full((3, 2), -2.0)
    policy = stalwart.load(write_model(path, "tqc", VECTOR, TORQUE, weights, {"clip_mean": 0.7}))
    means = [forward(weights, "actor.mu.0", x) for x in samples(VECTOR)]
    assert np.min(means) < -0.7 < 0.7 < np.max(means)
    for x, mean in zip(samples(VECTOR), means, strict=True):
        assert policy.act(x) == pytest.approx(rescaled(np.tanh(mean.clip(-0.7, 0.7))), abs=1e-5)
    quantiles = forward(weights, "critic.qf0.0", np.r_[x, 0, 0])
    assert value(policy, x, [0, 0]) == pytest.approx(quantiles.mean(), abs=1e-5)
    assert policy.act(x, stochastic=True) in TORQUE


def test_quantiles_become_values_in_raw_rewards(path):
    weights = linear(head := "quantile_net.quantile_net.0", 3, 5 * 4)
    statistics = write_normalizer(path.with_name("n.pkl"), [1, 0, -1], [4, 1, 0.25], 9.0)
    write_model(path, "qrdqn", VECTOR, Discrete(4), weights)
    policy = stalwart.load(path, normalizer=statistics)
    for x in samples(VECTOR):
        seen = np.clip((x - [1, 0, -1]) / [2, 1, 0.5], -2, 2)
        values = forward(weights, head, seen).reshape(5, 4).mean(axis=0)
        assert policy.act(x) == values.argmax()
        assert policy.outputs == pytest.approx(3 * values, abs=1e-5)


def test_only_the_chosen_keys_are_normalised(path):
    sees, weights = Dict([("b", VECTOR), ("a", VECTOR)]), linear_actor_critic(6, 2)
    statistics = write_normalizer(path.with_name("n.pkl"), {"b": [1, 0, 0]}, {"b": [1, 4, 1]})
    policy = stalwart.load(
        write_model(path, "ppo", sees, Discrete(2), weights), normalizer=statistics
    )
    policy.act({"a": [3, 3, 3], "b": [-3, 1, 1]})
    expected = forward(weights, "action_net", [-2, 0.5, 1, 3, 3, 3])
    assert policy.outputs == pytest.approx(expected, abs=1e-5)


def test_discrete_observations_are_never_taken_for_a_stack(path):
    write_model(path, "ppo", MultiDiscrete([3, 3]), Discrete(2), linear_actor_critic(6, 2))
    with pytest.raises(stalwart.InputError, match="does not fit"):
        stalwart.load(path, env=env_of(Discrete(3), Discrete(2)))


def test_a_dict_of_a_picture_bits_and_numbers(path):
    def leaves(picture):
        return [("z", VECTOR), ("eye", picture), ("n", Discrete(3)), ("bits", MultiBinary(2))]

    def convolve(x, name, stride):
        kernel = weights[f"{name}.weight"]
        windows = np.lib.stride_tricks.sliding_window_view(x, kernel.shape[2:], axis=(1, 2))
        out = np.einsum("chwij,ocij->ohw", windows[:, ::stride, ::stride], kernel)
        return np.maximum(out + weights[f"{name}.bias"][:, None, None], 0)

    cnn = "features_extractor.extractors.eye"
    weights = linear(f"{cnn}.linear.0", 6 * 2 * 3, 7) | linear_actor_critic(3 + 7 + 3 + 2, 3)
    for index, inputs, outputs, side in ((0, 3, 4, 8), (2, 4, 5, 4), (4, 5, 6, 3)):
        weights |= linear(name := f"{cnn}.cnn.{index}", inputs * side**2, outputs)
        weights[f"{name}.weight"] = 3 * weights[f"{name}.weight"].reshape(-1, inputs, side, side)
    ours = Dict(leaves(Box(0, 255, (44, 52, 3), np.uint8)))
    write_model(
        path, "ppo", Dict(leaves(Box(0, 255, (3, 44, 52), np.uint8))), MultiBinary(3), weights
    )
    policy = stalwart.load(path, env=env_of(ours, MultiBinary(3)))
    for seen in samples(ours, 5):
        x = seen["eye"].transpose(2, 0, 1) / 255
        for index, stride in ((0, 4), (2, 2), (4, 1)):
            x = convolve(x, f"{cnn}.cnn.{index}", stride)
        encoding = np.maximum(forward(weights, f"{cnn}.linear.0", x.ravel()), 0)
        assert encoding.any()
        features = np.r_[seen["z"], encoding, np.eye(3)[seen["n"]], seen["bits"]]
        logits = forward(weights, "action_net", features)
        assert policy.act(seen).tolist() == (logits > 0).tolist()
        assert policy.outputs[1::2] == pytest.approx(logits, abs=1e-5)


def test_a_zoo_folder_gives_the_environment_the_normaliser_and_the_stack(path):
    weights = linear("q_net.q_net.0", 12, 2)
    write_model(path, "dqn", Box(-9, 9, (12,)), Discrete(2), weights)
    folder = zoo_folder(path, "normalize: true\nframe_stack: 3")
    write_normalizer(folder / "vecnormalize.pkl", [0.1, 0, 0, 0.2], [1, 1, 0.01, 4])
    for model in (path, shutil.copy(path, path.with_name("best_model.zip"))):
        policy = stalwart.load(model)
        stacked, _ = factory_for(policy, None)().reset(seed=0)
        policy.act(stacked)
        first, _ = gymnasium.make("CartPole-v1").reset(seed=0)
        # SB3 pads with zeros after it has normalised.
        seen = np.r_[np.zeros(8), (first - [0.1, 0, 0, 0.2]) / [1, 1, 0.1, 2]]
        assert policy.outputs == pytest.approx(forward(weights, "q_net.q_net.0", seen), abs=1e-5)


def test_a_stack_that_nothing_names_is_announced(path):
    write_model(path, "dqn", Box(-9, 9, (8,)), Discrete(2), linear("q_net.q_net.0", 8, 2))
    with pytest.warns(UserWarning, match="a stack of 2 frames"):
        policy = stalwart.load(path, env="CartPole-v1")
    assert stalwart.evaluate(policy, 1).return_mean > 0


@pytest.mark.parametrize("frames", [1, 4])
def test_an_atari_game_gives_as_many_frames_as_the_model_reads(path, frames):
    pytest.importorskip("ale_py")
    weights = linear("q_net.q_net.0", frames * 84 * 84, 6)
    write_model(path, "dqn", Box(0, 255, (frames, 84, 84), np.uint8), Discrete(6), weights)
    if frames > 1:
        config = "frame_stack: 4\nenv_wrapper: stable_baselines3.common.atari_wrappers.AtariWrapper"
        zoo_folder(path, config, env="PongNoFrameskip-v4")
    policy = stalwart.load(path, env=None if frames > 1 else "PongNoFrameskip-v4")
    game = factory_for(policy, None)()
    game.reset(seed=0)
    policy.act(seen := game.step(2)[0])
    expected = forward(weights, "q_net.q_net.0", seen.ravel() / 255)
    assert policy.outputs == pytest.approx(expected, abs=1e-4)


def test_a_zoo_folder_cannot_name_code(path):
    write_model(path, "ppo", POLE, Discrete(2), linear_actor_critic(4, 2))
    (path.parent / "env.py").write_text(f"open({str(path.parent / 'ran')!r}, 'w')")
    zoo_folder(path, "{}", env=f"{path.parent}/env.py:Env")
    with pytest.raises(stalwart.InputError, match="--env"):
        stalwart.evaluate(stalwart.load(path))
    assert not (path.parent / "ran").exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("env_kwargs: {xml_file: /a/robot.xml}", "could open files"),
        ("env_kwargs: 5", "env_kwargs should be"),
        ("env_wrapper: [gym.wrappers.FrameStackObservation: {stack_size: 1e7}]", "limit of 64"),
    ],
)
def test_a_zoo_folder_cannot_open_files_or_fill_memory(path, config, cause):
    write_model(path, "ppo", POLE, Discrete(2), linear_actor_critic(4, 2))
    zoo_folder(path, config)
    with pytest.raises(stalwart.InputError, match=cause):
        stalwart.load(path, env="CartPole-v1")


def test_a_zoo_model_needs_no_suffix_and_goes_without_a_wrapper_that_only_records(path):
    write_model(path, "ppo", POLE, Discrete(2), linear_actor_critic(4, 2))
    folder = zoo_folder(path, "env_wrapper: gymnasium.wrappers.RecordEpisodeStatistics")
    with pytest.warns(UserWarning, match="RecordEpisodeStatistics, which is left out"):
        assert stalwart.evaluate(stalwart.load(folder), 1).return_mean > 0


def test_the_commands(cli):
    write_model(cli.folder / "model.zip", "ppo", POLE, Discrete(2), linear_actor_critic(4, 2))
    direct = cli.here("eval", "model", "--env", "CartPole-v1", "--json").json
    made = cli.here(
        "import", "model.zip", "--env", "CartPole-v1", "--out", "a/p.safetensors", "--json"
    )
    assert made.json["env"] == "CartPole-v1"
    assert cli.here("eval", "a/p.safetensors", "--json").json == direct
    for args, cause in [
        (("eval", "model.zip"), "--env"),
        (("eval", "model.zip", "--env", "Pendulum-v0"), "Pendulum-v1"),
        (("eval", "model.zip", "--env", "Acrobot-v1"), "does not fit Acrobot-v1"),
        (("import", "model.zip", "--out", "model.zip"), ".safetensors"),
        (("import", "model.zip", "--out", "a"), "is a folder"),
        (("import", "model.zip", "--out", "p", "--normalizer", "none.pkl"), "none.pkl"),
    ]:
        result = cli.here(*args)
        assert (result.status, cause in result.err) == (2, True), result.err


@needs_samples
@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [
        ("a2c/CartPole-v1", 500, 0),
        ("ddpg/Pendulum-v1", -152.1, 94.3),
        ("dqn/Acrobot-v1", -76.6, 11.8),
        ("dqn/MountainCar-v0", -100.8, 9.9),
        ("ppo/Acrobot-v1", -73.5, 18.2),
        ("ppo/CartPole-v1", 500, 0),
        ("sac/Pendulum-v1", -157.0, 88.7),
    ],
)
def test_public_models_score_as_published(name, mean, std):
    agent, env = name.split("/")
    policy = stalwart.load(SAMPLES / f"sb3/{name}_1/{env}.zip")
    assert (policy.agent, policy.normalizer is not None) == (agent, name == "ppo/Acrobot-v1")
    assert stalwart.evaluate(policy, 9).return_mean == pytest.approx(mean, abs=std)
