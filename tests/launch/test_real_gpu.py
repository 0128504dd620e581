"""What only a GPU can show. Many other tests train on one too, since `device` is `auto`."""

import zlib

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import stalwart
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.request import settings_from
from stalwart.experiment.sources import Sources
from stalwart.runners.gpus import gpus
from tests.support import runs
from tests.support.cli import finish

pytestmark = pytest.mark.skipif(not gpus(), reason="needs a GPU, and the cuda extra")

SNOW = "tests.launch.test_real_gpu:Snow"
UNCACHED = {"JAX_ENABLE_COMPILATION_CACHE": "false"}  # So that each chooses its own kernels.
IMAGES = {"device": "gpu", "encoder": "nature", "hidden": [], "eval.every": 0}
IMAGES |= {"log.every": 128, "checkpoint.every": 128}


class Snow(gymnasium.Env):
    """Random images, of Atari's size."""

    observation_space, action_space = Box(0, 255, (4, 84, 84), np.uint8), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}

    def step(self, action):
        self.steps += 1
        return self.draw(), float(action == self.steps % 3), False, self.steps == 20, {}

    def draw(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)


def attacked(run):
    images = np.random.default_rng(0).integers(256, size=(32, 4, 84, 84), dtype=np.uint8)
    moved = stalwart.perturb(run, images, stalwart.Threat(8))
    assert (moved != images).any()
    return zlib.crc32(moved.tobytes())


@pytest.mark.parametrize(
    ("agent", "env", "config"),
    [
        ("ppo", "CartPole-v1", IMAGES | {"encoder": "auto", "hidden": [256, 256], "envs": 32}),
        ("ppo", SNOW, IMAGES | {"envs": 8, "batch": 64}),
        # So large a buffer stays on the GPU, and is saved from there in pieces.
        ("dqn", SNOW, IMAGES | {"envs": 8, "buffer": 8_000, "batch": 32, "prioritized": True}),
    ],
    ids=["compiled", "images sent ahead", "frames on the GPU"],
)
def test_a_run_repeats_and_resumes_in_processes_that_each_compile_for_themselves(
    cli, tmp_path, agent, env, config
):
    config = config | ({"rollout": 4, "batch": 64} if env != SNOW else {"rollout": 16})
    command = *runs.arguments(agent, env, config), "--steps", 512, "--out", "whole", "--json"
    whole = cli.start(*command, env=UNCACHED)
    runs.train(tmp_path / "broken", agent, env, config, steps=512, callback=runs.stop_at(256))
    resumed = cli("resume", "broken", "--json", env=UNCACHED)
    assert finish(whole).json["device"] == resumed.json["device"] == "gpu:0"
    runs.assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_program_from_the_cache_gives_the_same_run(cli, tmp_path):
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
    command = *runs.arguments(env="CartPole-v1", config={"device": "gpu"}), "--steps", 200
    first, again = (cli(*command, "--out", out, env=cache) for out in ("first", "again"))
    assert ["Compiling jit(_train" in result.err for result in (first, again)] == [True, False]
    runs.assert_same_run(tmp_path / "again", tmp_path / "first")


def test_seeds_that_share_a_gpu_are_the_runs_that_they_would_be_alone(cli, tmp_path):
    config = {"device": "gpu"}
    many = cli.start(*runs.arguments(config=config), "--steps", 200, "--seeds", 2, "--out", "many")
    alone = runs.train(tmp_path / "alone", config=config, seed=1)
    assert finish(many).status == 0
    assert runs.weights(tmp_path / "many/seed-1") == runs.weights(alone.path)


def test_a_run_from_a_gpu_goes_on_without_one(cli, tmp_path):
    runs.train(tmp_path / "run", "dqn", config={"device": "gpu"}, callback=runs.stop_at(80))
    result = cli("resume", "run", "--json", env={"JAX_PLATFORMS": "cpu"})
    assert "goes on with the cpu" in result.err
    assert result.json["steps"] == 200


def test_a_buffer_that_the_gpu_cannot_hold_is_refused():
    given = settings_from(runs.TINY["dqn"] | IMAGES | {"buffer": 10**8}, "dqn")
    with pytest.raises(stalwart.InputError, match="GB is free on the gpu:0"):
        Experiment.prepare(Sources("dqn", SNOW), given)


def test_an_attack_on_images_repeats_in_another_process(cli, tmp_path):
    config = IMAGES | {"device": "cpu", "batch": 20, "epochs": 1}
    runs.train(tmp_path / "run", env=SNOW, config=config, steps=20)
    script = "from tests.launch.test_real_gpu import attacked; print(attacked('run'))"
    others = [cli.python("-c", script, env=UNCACHED) for _ in range(2)]
    assert [finish(other).out for other in others] == [f"{attacked(tmp_path / 'run')}\n"] * 2
