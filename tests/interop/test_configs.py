"""Other tools' configs."""

import json
import warnings

import pytest
import yaml

import stalwart
from stalwart.agents.registry import find_agent
from stalwart.experiment.request import settings_from
from stalwart.experiment.settings import Layers
from tests.support.sb3 import SAMPLES, needs_samples

ZOO = """
default: &usual
  n_timesteps: !!float 1e5
  policy: 'MlpPolicy'
CartPole-v0:
  <<: *usual
  n_envs: 4
  learning_rate: lin_7e-4
  normalize: "{'norm_obs': True, 'norm_reward': False}"
  frame_stack: 2
  use_sde: True
  policy_kwargs: "dict(activation_fn=nn.ReLU, ortho_init=False,
                       net_arch=dict(pi=[8, 4], vf=[16]))"
atari:
  <<: *usual
  policy: CnnPolicy
  env_wrapper: [stable_baselines3.common.atari_wrappers.AtariWrapper: {noop_max: 7}]
  frame_stack: 3
"""
UPPER_CASE = """
GAME: {id: Hypercube-v0, n_dimensions: 1, continuous: False}
MEMORY_CAPACITY: 1e3
BATCH_SIZE: 16
TAU: 0.5
MAX_EPISODES: 4
MAX_STEPS: 20
HIDDEN_LAYERS: [8]
EPSILON_DECAY: 2
DOUBLE_DQN: True
TARGET_UPDATE: 4
"""


class Read:
    """A config, resolved, with its warnings."""

    def __init__(self, path, agent, env, *arguments):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.given = settings_from(path, agent, env, arguments)
        self.said = " ".join(str(warning.message) for warning in caught)
        self.idle = self.said.partition("no effect: ")[2].removesuffix(".")
        self.run, self.agent = Layers.of(find_agent(agent), env, self.given).resolve()


@pytest.fixture
def read(tmp_path):
    def read(content, *args):
        path = tmp_path / "theirs.yml"
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return Read(path, *args)

    return read


def test_a_zoo_entry_over_sb3s_defaults_and_no_preset(read):
    got = read(ZOO, "ppo", "cartpole-v1", "epochs=3")
    agent = got.agent
    assert (got.run.steps, agent.envs, agent.lr, agent.lr_decay) == (100_000, 4, 7e-4, 1)
    assert (agent.rollout, agent.batch, agent.clip_decay, agent.epochs) == (2048, 64, 0, 3)
    assert (agent.hidden, agent.activation) == ((8, 4), "relu")
    assert (agent.normalize.observations, agent.normalize.rewards) == (True, False)
    assert got.run.wrappers[0]["FrameStackObservation"]["stack_size"] == 2
    assert "using CartPole-v0" in got.said
    assert (agent.critic_hidden, got.idle) == ((16,), "use_sde, policy_kwargs.ortho_init")


def test_the_zoos_entries_for_atari_and_for_the_rest(read):
    got = read(ZOO, "dqn", "PongNoFrameskip-v4")
    assert (got.run.atari.stack, got.run.atari.noops, got.run.wrappers) == (3, 7, [])
    unwrapped = read({"n_timesteps": 9, "env_kwargs": {"obs_type": "ram"}}, "dqn", "ALE/Pong-v5")
    assert (got.run.atari.sb3, unwrapped.run.atari.preprocess) == (True, False)
    assert (got.agent.hidden, got.agent.double, got.said) == ((), False, "")
    assert "using default" in read(ZOO, "a2c", "Acrobot-v1").said


@pytest.mark.parametrize(
    ("keys", "expected", "is_exact"),
    [
        ({"train_freq": 256, "gradient_steps": 128}, {"train_every": 2, "rollout": 256}, True),
        ({"train_freq": 4, "gradient_steps": -1}, {"train_every": 1, "rollout": 4}, True),
        ({"train_freq": [3, "step"], "n_envs": 2}, {"train_every": 6}, True),
        ({"train_freq": [1, "episode"]}, {"train_every": 1}, False),
        ({"gradient_steps": 20}, {"train_every": 1, "gradient_steps": 20, "rollout": 1}, True),
        ({"train_freq": 8, "gradient_steps": 6}, {"train_every": 4, "gradient_steps": 3}, True),
        ({"ent_coef": "auto_0.1"}, {"temperature": 0.1, "learn_temperature": True}, True),
        ({"ent_coef": 0.2}, {"temperature": 0.2, "learn_temperature": False}, True),
        ({"policy_kwargs": {"net_arch": [5, {"pi": [3], "qf": [3]}]}}, {"hidden": (5, 3)}, True),
        ({"bufer_size": 5}, {"buffer": 1_000_000}, False),
    ],
)
def test_sb3s_off_policy_keys(read, keys, expected, is_exact):
    got = read({"n_timesteps": 10, **keys}, "sac", "Pendulum-v1")
    assert {key: getattr(got.agent, key) for key in expected} == expected
    assert (not got.idle) == is_exact


def optimizer(name, arguments=None):
    return {"policy_kwargs": f"dict(optimizer_class={name}, optimizer_kwargs={arguments})"}


def hindsight(arguments):
    return {"replay_buffer_class": "HerReplayBuffer", "replay_buffer_kwargs": f"dict({arguments})"}


@pytest.mark.parametrize(
    ("agent", "keys", "expected", "idle"),
    [
        ("ppo", {"target_kl": 0.04, "clip_range_vf": 2}, {"target_kl": 0.04, "value_clip": 2}, ""),
        ("ppo", {"target_kl": None, "clip_range_vf": -1}, {"value_clip": None}, ""),
        ("ppo", {"clip_range_vf": "lin_0.5"}, {"value_clip": 0.5}, "the fall of clip_range_vf"),
        ("a2c", {"ent_coef": "lin_0.02"}, {"entropy": 0.02, "entropy_decay": 1}, ""),
        ("ppo", {"policy_kwargs": "dict(net_arch=dict(pi=[3]))"}, {"critic_hidden": ()}, ""),
        (
            "a2c",
            {"policy_kwargs": {"net_arch": [5, {"vf": [3]}]}},
            {"hidden": (5,), "critic_hidden": (5, 3)},
            "",
        ),
        (
            "td3",
            {"policy_kwargs": "dict(net_arch=dict(pi=[3], qf=[9] * 2))"},
            {"critic_hidden": (9, 9)},
            "",
        ),
        (
            "sac",
            {"policy_kwargs": "dict(net_arch=dict(pi=[3], vf=[9]))"},
            {"critic_hidden": None},
            "net_arch.vf",
        ),
        ("sac", {"qf_learning_rate": 1e-3}, {"lr": 3e-4, "critic_lr": 1e-3}, ""),
        (
            "td3",
            {"qf_learning_rate": 0.1, "learning_rate": "lin_0.2"},
            {"critic_lr": 0.1},
            "schedule",
        ),
        ("a2c", {}, {"optimizer": "rmsprop", "optimizer_eps": None}, ""),
        ("a2c", {"use_rms_prop": True, "rms_prop_eps": 0.1}, {"optimizer_eps": 0.1}, ""),
        ("a2c", {"use_rms_prop": False}, {"optimizer": "adam", "optimizer_eps": None}, ""),
        (
            "a2c",
            {"policy_kwargs": "dict(optimizer_kwargs=dict(eps=1))"},
            {"optimizer_eps": None},
            "optimizer_kwargs",
        ),
        (
            "a2c",
            optimizer("RMSpropTFLike", "dict(eps=1e-5)"),
            {"optimizer": "rmsprop_tf", "optimizer_eps": 1e-5},
            "",
        ),
        (
            "ppo",
            optimizer("th.optim.Adam", "dict(weight_decay=0.1)"),
            {"optimizer": "adam", "weight_decay": 0.1, "optimizer_eps": 1e-8},
            "",
        ),
        ("ppo", optimizer("th.optim.AdamW"), {"optimizer": "adamw", "weight_decay": 0.01}, ""),
        ("sac", optimizer("AdamW", "dict(weight_decay=0)"), {"weight_decay": 0}, ""),
        (
            "sac",
            optimizer("Adam", "dict(decoupled_weight_decay=True)"),
            {"optimizer": "adamw", "weight_decay": 0},
            "",
        ),
        ("sac", optimizer("Adam", "dict(betas=(0.5, 0.9))"), {"momentum": 0.5}, "the second of"),
        (
            "dqn",
            optimizer("SGD", "dict(momentum=0.9, nesterov=True)"),
            {"optimizer": "sgd", "momentum": 0.9},
            "nesterov",
        ),
        ("dqn", optimizer("RAdam", "dict(eps=0.1)"), {"optimizer_eps": None}, "optimizer_class"),
        ("tqc", hindsight("goal_selection_strategy='future'"), {"her": True, "her_share": 0.8}, ""),
        (
            "dqn",
            hindsight("n_sampled_goal=1, goal_selection_strategy='final'"),
            {"her_share": 0.5},
            "final",
        ),
        (
            "sac",
            {"model_class": "sac", "n_sampled_goal": 3},
            {"her": True, "her_share": 0.75},
            "",
        ),
        ("sac", {"model_class": "tqc"}, {"her": True}, "model_class"),
        ("sac", hindsight("copy_info_dict=True"), {"her": True}, ""),
        ("sac", {"replay_buffer_class": "Other"}, {"her": False}, "replay_buffer_class"),
        ("ppo", hindsight(""), {}, "replay_buffer_class"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_optimisers_critics_and_hindsight(read, agent, keys, expected, idle):
    got = read({"n_timesteps": 10, **keys}, agent, "Pendulum-v1")
    assert {key: getattr(got.agent, key) for key in expected} == expected
    assert idle in got.idle if idle else not got.idle


def test_sb3_contribs_quantile_keys(read):
    keys = {"top_quantiles_to_drop_per_net": 5, "policy_kwargs": {"n_critics": 3}}
    got = read({"n_timesteps": 10, **keys}, "tqc", "Pendulum-v1")
    assert (got.agent.critics, got.agent.atoms, got.agent.drop) == (3, 25, 5)
    assert not got.idle


def test_sb3s_noise_walks_in_steps_of_a_hundredth(read):
    entry = {"n_timesteps": 10, "noise_type": "ornstein-uhlenbeck", "noise_std": 0.5}
    noise = read(entry, "ddpg", "Pendulum-v1").agent.noise
    assert (noise.kind, noise.std, noise.theta) == ("ou", pytest.approx(0.05), 0.0015)
    assert read({"n_timesteps": 10}, "td3", "Pendulum-v1").agent.noise.std == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"policy_kwargs": "dict(a=open('made', 'w'))"}, r"open\('made', 'w'\) is code"),
        ({"normalize": "__import__('os').mkdir('made')"}, "is code"),
        ({"policy_kwargs": "dict(net_arch=[64] * 10**9)"}, "limit"),
        ({"policy_kwargs": "dict(**x)"}, "is code"),
        ({"policy_kwargs": "dict(a=1, a=2)"}, "repeated"),
        ({"policy_kwargs": "dict(net_arch=[64"}, "policy_kwargs.*never closed"),
        ({"policy_kwargs": "-" * 1999 + "1"}, "policy_kwargs"),
        ({"policy_kwargs": "[" * 9999}, "limit"),
        ({"policy_kwargs": [1]}, "group of keys"),
        ({"learning_rate": "lin_fast"}, "learning_rate should be a number"),
        ({"N_timesteps": 3}, "given twice"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_zoo_entry_names_the_cause(read, keys, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(stalwart.InputError, match=rf"theirs\.yml.*{message}"):
        read({"n_timesteps": 10, **keys}, "ppo", "CartPole-v1")
    assert not (tmp_path / "made").exists()


def test_a_file_for_another_agent_or_layout_is_refused(read):
    for args, message in [
        ((ZOO, "acktr", "CartPole-v1"), "not acktr"),
        ((UPPER_CASE, "ppo", "CartPole-v1"), "not ppo"),
        ((ZOO, "dqn", "CartPole-v1", "training_config:lr=1"), "SA-DQN's layout"),
        (({"training_config": {}}, "dqn", "CartPole-v1", "training:lr=1"), "written like"),
        (({"Acrobot-v1": {"n_timesteps": 1}}, "dqn", "CartPole-v1"), "Unknown entry"),
    ]:
        with pytest.raises(stalwart.InputError, match=message):
            read(*args)


@needs_samples
@pytest.mark.parametrize("agent", ["a2c", "ddpg", "dqn", "ppo", "sac", "td3"])
def test_every_public_zoo_entry_resolves(read, agent):
    entries = yaml.safe_load((SAMPLES / f"zoo/{agent}.yml").read_text())
    for name, entry in entries.items():
        got = read(entry, agent, "PongNoFrameskip-v4" if name == "atari" else "Pendulum-v1")
        assert got.run.steps == entry["n_timesteps"]
    for saved in SAMPLES.glob(f"sb3/{agent}/*/*/config.yml"):
        assert Read(saved, agent, saved.parent.name).run.steps >= 20_000


def test_sa_dqn_with_overrides(read):
    training = {
        "robust": True,
        "adam_eps": 1e-4,
        "num_frames": 3e6,
        "buffer_params": {"alpha": 0.7},
    }
    config = {"env_id": "Pong-v0", "training_config": training, "test_config": {"attack": True}}
    overrides = ["env_id=PongNoFrameskip-v4", "training_config:robust=false", "gamma=0.9"]
    overrides += [
        f"training_config:env_params:{x}" for x in ("crop_shift=10", "restrict_actions=4")
    ]
    got = read(config, "dqn", "PongNoFrameskip-v4", *overrides)
    agent, atari = got.agent, got.run.atari
    assert (got.run.steps, got.run.seed, agent.gamma, agent.lr) == (3e6, 8, 0.9, 6.25e-5)
    assert (agent.dueling, agent.double, agent.prioritized, agent.priority.alpha) == (1, 0, 1, 0.7)
    assert (agent.explore.schedule, agent.explore.fraction) == ("two_stage", 0.5)
    assert (atari.stack, atari.actions, atari.crop) == (1, 4, (31, 199, -4, 164))
    assert (agent.optimizer_eps, got.idle) == (1e-4, "test_config")


def test_sa_dqns_threat_is_in_grey_levels_or_deviations():
    def robust(env, *overrides):
        return settings_from(None, "dqn", env, [f"training_config:{x}" for x in overrides])[
            "robust"
        ]

    pixels = robust("PongNoFrameskip-v4", "epsilon=0.00392")
    assert (pixels["eps"], pixels["scale"], pixels["method"]) == (1, "raw", "convex")
    assert (pixels["start"], pixels["end"], pixels["weight"]) == (0.25, 5.5 / 6, 0.005)
    vector = robust("Acrobot-v1", "epsilon=0.2", "adv_train=true")
    assert (vector["eps"], len(vector["scale"]), vector["method"]) == (0.2, 6, "adversarial")


def test_the_upper_case_layout(read):
    got = read(UPPER_CASE, "dqn", "stalwart/Hypercube-v0")
    agent = got.agent
    assert got.run.env == {"n_dimensions": 1, "continuous": False}
    assert (got.run.episodes, got.run.steps, got.run.max_episode_steps) == (4, None, 20)
    assert (agent.buffer, agent.batch, agent.tau, agent.target_every) == (1000, 16, 0.5, 1)
    assert (agent.explore.fraction, agent.double, got.idle) == (0.5, True, "TARGET_UPDATE")
    rates = {"GAME": "Pendulum-v0", "LEARNING_RATE_ACTOR": 1e-4, "LEARNING_RATE_CRITIC": 1e-3}
    got = read(rates, "td3", "Pendulum-v1")
    assert (got.agent.lr, got.agent.critic_lr, got.idle) == (1e-4, 1e-3, "GAME's name Pendulum-v0")
    widths = {"HIDDEN_PI_LAYERS": [3], "HIDDEN_Q_LAYERS": [5], "SOFTQ_LR": 0.1}
    agent = read({"GAME": "Pendulum", **widths}, "sac", "Pendulum-v1").agent
    assert (agent.hidden, agent.critic_hidden, agent.critic_lr) == ((3,), (5,), 0.1)
    got = read({"GAME": "Pendulum", "AUTO_ALPHA": False}, "sac", "Pendulum-v1")
    assert (got.agent.temperature, got.agent.learn_temperature, got.said) == (0.2, False, "")


@pytest.mark.parametrize(
    ("content", "agent", "env", "limit"),
    [
        (ZOO, "a2c", "CartPole-v1", ["--steps", 40]),
        (UPPER_CASE, "dqn", "stalwart/Hypercube-v0", []),
    ],
    ids=["zoo", "upper case"],
)
def test_a_foreign_config_trains(cli, content, agent, env, limit):
    (cli.folder / "theirs.yml").write_text(content)
    with pytest.warns(UserWarning, match="theirs.yml|no entry"):
        result = cli.here(
            "train", agent, env, "--config", "theirs.yml", "eval.every=0", *limit, "--json"
        )
    assert result.json["updates"] > 0
