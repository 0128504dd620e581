"""Training on images. Each shape of run takes seconds to compile, so each tests a lot."""

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import stalwart
from stalwart.agents.experience import Rollout
from stalwart.agents.policy_gradient import advantages
from stalwart.agents.registry import AGENTS
from stalwart.experiment.images import require_fit
from stalwart.experiment.settings import Layers
from stalwart.policy.layers import LayerNorm
from stalwart.policy.observations import Preprocessor
from stalwart.policy.task import Task
from stalwart.replay.transition import TransitionPacking
from stalwart.runners.learner import Learner
from stalwart.runners.trees import to_numpy
from tests.support import runs
from tests.support.batches import transitions

IMAGE = Box(0, 255, (2, 10, 10), np.uint8)
SHARED = {
    "preset": "none",
    "hidden": [],
    "processes": 0,
    "threads": 1,
    "eval.every": 0,
    "checkpoint.every": 160,
    "log.every": 160,
}


class Drift(gymnasium.Env):
    """A bar moves left or right. Naming its direction pays 1, and needs two frames."""

    observation_space, action_space = Box(0, 255, (10, 10), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.direction = self.np_random.integers(4, 6), self.np_random.integers(2)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        reward = float(self.steps > 0 and action == self.direction)
        self.place, self.steps = self.place + 2 * self.direction - 1, self.steps + 1
        return self.draw(), reward, False, self.steps == 4, {}

    def draw(self):
        return np.tile(np.arange(10) == self.place, (10, 1)).astype(np.uint8) * 255


def drift():
    return gymnasium.wrappers.FrameStackObservation(Drift(), 2)


def whole_and_resumed(folder, agent, env, config, steps, stop):
    """An unbroken run, once one that was stopped and resumed has been seen to equal it."""
    options = {"config": SHARED | config, "steps": steps, "progress": False}
    whole = stalwart.train(agent, env, out=folder / "whole", **options)
    broken = stalwart.train(
        agent, env, out=folder / "broken", callback=runs.stop_at(stop), **options
    )
    assert broken.steps == stop
    stalwart.resume(broken.path, env=None if isinstance(env, str) else env, progress=False)
    runs.assert_same_run(broken.path, whole.path)
    return whole


def test_overlapped_dqn_learns_from_stored_frames_and_resumes_exactly(tmp_path):
    replay = {"buffer": 300, "warmup": 100, "batch": 16, "n_step": 2, "prioritized": True}
    config = {"overlap": True, "envs": 2, "rollout": 5, "gamma": 0.3, "double": False, **replay}
    run = whole_and_resumed(tmp_path, "dqn", drift, config, steps=1_000, stop=480)
    assert run.return_mean == 3
    # Whole transitions would take four frames each, in each of the two checkpoints.
    assert 300 < sum(p.stat().st_size for p in run.path.glob("checkpoint/piece-*")) / 100 < 1_300


def test_pqn_learns_from_images_and_its_layer_norms_export(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the onnx extra")
    config = {"envs": 4, "rollout": 10, "batch": 20, "epochs": 2, "gamma": 0.3}
    run = stalwart.train("pqn", drift, out=tmp_path / "run", steps=800, config=SHARED | config)
    assert run.return_mean == 3
    assert sum(isinstance(layer, LayerNorm) for layer in run.policy.network.encoders[0]) == 2

    stalwart.export(run.policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    images = np.random.default_rng(0).integers(256, size=(20, *IMAGE.shape), dtype=np.uint8)
    actions = session.run(None, {session.get_inputs()[0].name: images})[0]
    assert actions.tolist() == [run.policy.act(image) for image in images]


def test_a_flat_encoder_hands_the_pixels_to_the_hidden_layers(tmp_path):
    config = {"encoder": "flat", "hidden": [16], "envs": 4, "rollout": 10, "gamma": 0.3, "lr": 0.01}
    run = stalwart.train("ppo", drift, out=tmp_path / "run", steps=800, config=SHARED | config)
    assert run.return_mean == 3
    network = stalwart.load(run.path).network
    assert network.layers[0].weight.shape == (np.prod(IMAGE.shape), 16)


def test_a_flat_encoder_refuses_a_large_image():
    config = AGENTS["ppo"].Config.parse({"encoder": "flat"})
    agent = AGENTS["ppo"](config, Task.of(Box(0, 255, (4, 84, 84), np.uint8), Discrete(2)))
    with pytest.raises(stalwart.InputError, match="at most 8,192 values, but one has 28,224"):
        require_fit(agent)


def test_sticky_pong_trains_with_memory_and_resumes_exactly(tmp_path):
    pytest.importorskip("ale_py", reason="needs the atari extra")
    game = {
        "atari.size": 20,
        "encoder": "small",
        "atari.terminal": "score",
        "max_episode_steps": 130,
    }
    agent = {"recurrent": True, "memory": 8, "envs": 2, "rollout": 20, "precision": "bfloat16"}
    config = {**game, **agent, "overlap": True, "eval.episodes": 1}
    run = whole_and_resumed(tmp_path, "a2c", "ALE/Pong-v5", config, steps=400, stop=160)
    assert runs.column(run.path / "monitor.csv", "l") == [130, 130]
    assert max(runs.column(run.path / "monitor.csv", "r")) <= 0 > run.return_mean
    policy = stalwart.load(run.path / "policy.safetensors")
    assert policy.network.encoders[0][0].weight.dtype == np.float32
    assert stalwart.evaluate(policy, 1, seed=1_000_000).returns == [run.return_mean]


def new_agent(name, **settings):
    actions = Box(-1, 1, (1,)) if name == "sac" else Discrete(2)
    config = AGENTS[name].Config.parse({"hidden": [4], "envs": 2, **settings})
    return AGENTS[name](config, Task.of(IMAGE, actions))


@pytest.mark.parametrize("name", ["ppo", "acktr", "rainbow", "sac"])
def test_bfloat16_reaches_the_products_but_never_the_state(name):
    agent = new_agent(name, encoder="small", precision="bfloat16", rollout=2)
    learner, packing = Learner.of(agent, 0, 100, None), TransitionPacking(agent.task)
    state, rollout = to_numpy(learner.init(0)), packing.unpack(packing.allocate(2, 2))
    traced = jax.jit(Learner.learn).trace(to_numpy(learner), state, rollout, np.zeros((2, 0)))
    assert "bf16" in str(traced.jaxpr)
    dtypes = [[leaf.dtype for leaf in jax.tree.leaves(tree)] for tree in (state, traced.out_info)]
    assert dtypes[0] == dtypes[1]


def test_a_rollout_of_images_is_assessed_as_if_in_one_pass():
    agent, rng = new_agent("ppo", recurrent=True, rollout=6, batch=4), np.random.default_rng(0)
    model, preprocess = agent.init(rng).model, Preprocessor(agent.task.observations)
    terminated, truncated = np.zeros((2, 6, 2))
    terminated[1, 0] = truncated[3, 1] = 1
    shown = rng.integers(256, size=(7, 2, *IMAGE.shape), dtype=np.uint8)
    after = shown[1:].copy()
    after[1, 0] = after[3, 1] = 255
    steps = transitions(rng.normal(size=(6, 2)), terminated=terminated, truncated=truncated)
    steps = steps._replace(observation={"image0": shown[:-1]}, next_observation={"image0": after})

    @jax.jit
    def both_ways(model, steps, memory):
        _, value, memories = model.unroll(preprocess(steps.observation), memory, steps.ended)
        following = model.value(preprocess(steps.next_observation), memories)
        expected = advantages(steps, value, following, 0.99, 0.95)
        return agent.assess(model, Rollout(steps, preprocess, memory)).advantage, expected

    np.testing.assert_allclose(*both_ways(model, steps, rng.normal(size=(2, 128))), atol=1e-5)


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        (drift, {"buffer": "2e9"}, r"buffer = 2,000,000,000 needs 3\d\d\.\d GB"),
        (drift, {"encoder": "nature"}, "at least 36×36, but one is 10×10"),
        ("CartPole-v1", {"encoder": "small"}, "encoder is for images"),
        ("CartPole-v1", {"precision": "bfloat16"}, "precision is for images"),
        ("CartPole-v1", {"overlap": True, "runner": "compiled"}, "cannot overlap"),
    ],
)
def test_what_cannot_work_is_named_before_anything_is_written(tmp_path, env, config, message):
    with pytest.raises(stalwart.InputError, match=message):
        stalwart.train("dqn", env, out=tmp_path / "run", config=config)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("name", ["ppo", "a2c", "acktr", "dqn", "rainbow"])
def test_every_game_gets_a_preset_and_other_tasks_can_borrow_it(name):
    pytest.importorskip("ale_py", reason="needs the atari extra")
    for env in ("ALE/Boxing-v5", "ALE/Pong-v5", "PongNoFrameskip-v4"):
        settings, config = Layers.of(AGENTS[name], env, {}).resolve()
        assert config.encoder != "auto"
        assert (settings.atari.crop is not None) == ("Pong" in env and name != "rainbow")
    settings, config = Layers.of(AGENTS[name], None, {"preset": "atari"}).resolve()
    assert (settings.recipe(None).atari, config.normalize.rewards) == ({}, False)
