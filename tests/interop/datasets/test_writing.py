"""What `save_episodes` writes, as Minari itself reads it."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import stalwart
from stalwart.errors import InputError, RunError
from stalwart.policy.task import Recipe
from tests.support.envs import Counter, Faulty, Strict
from tests.support.policies import linear_policy

minari = pytest.importorskip("minari")


def read(path):
    return minari.MinariDataset(path / "data")


def test_episodes_replay_in_the_environment_that_minari_recovers(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    recipe = Recipe("Pendulum-v1", {"g": 4.0}, max_episode_steps=9)
    policy = linear_policy(gymnasium.make("Pendulum-v1"), recipe)
    result = stalwart.evaluate(policy, 40, seed=5, save_episodes=tmp_path / "swing/linear-v0")
    assert result == stalwart.evaluate(policy, 40, seed=5)
    assert not any(outcome.recording for outcome in result.outcomes)

    assert list(minari.list_local_datasets()) == ["swing/linear-v0"]
    dataset = minari.load_dataset("swing/linear-v0")
    assert (dataset.total_episodes, dataset.total_steps, dataset.spec.version) == (40, 360, 0)
    assert [each.rewards.sum() for each in dataset] == pytest.approx(result.returns)
    env, episode = dataset.recover_environment(), dataset[37]
    assert next(dataset.storage.get_episode_metadata([37]))["seed"] == 42
    assert (env.reset(seed=42)[0] == episode.observations[0]).all()
    for step, action in enumerate(episode.actions):
        observation, *rest, _ = env.step(action)
        assert (observation == episode.observations[step + 1]).all()
        assert rest == [episode.rewards[step], False, episode.truncations[step]]


@pytest.mark.parametrize("end", ["terminated", "truncated", "both"])
def test_each_kind_of_end_is_kept(tmp_path, end):
    stalwart.evaluate(lambda _: 1, 2, env=lambda: Counter(end=end), save_episodes=tmp_path)
    episode = read(tmp_path)[1]
    assert episode.observations[:, 0].tolist() == [0, 1, 2, 3]
    assert episode.terminations.tolist() == [False, False, end != "truncated"]
    assert episode.truncations.tolist() == [False, False, end != "terminated"]


def test_nested_spaces_and_images_are_exact(tmp_path):
    seen = Dict({"eye": Box(0, 255, (32, 32, 3), np.uint8), "on": Tuple([MultiBinary(3)])})
    chosen = Tuple(
        [MultiDiscrete([2, 3]), Dict({"x": Box(-1, 1, (2,)), "k": Discrete(3, start=4)})]
    )
    env = Strict(seen, chosen)
    stalwart.evaluate(linear_policy(env), 2, env=lambda: env, save_episodes=tmp_path)
    dataset = read(tmp_path)
    assert (dataset.observation_space, dataset.action_space) == (seen, chosen)
    assert (dataset[1].observations["eye"][0] == env.reset(seed=1)[0]["eye"]).all()
    assert dataset[1].observations["on"][0].shape == (6, 3)
    assert set(dataset[1].actions[1]["k"]) <= {4, 5, 6}


class Reusing(Counter):
    """Writes over its own arrays, and allows one action at a time."""

    def reset(self, **options):
        self.shown, self.mask = super().reset(**options)[0], np.array([1, 0])
        return self.shown, {"action_mask": self.mask}

    def step(self, action):
        self.shown[:], *rest, _ = super().step(action)
        self.mask[:] = 1 - self.mask
        return self.shown, *rest, {"action_mask": self.mask}


def test_masks_are_kept_and_arrays_copied(tmp_path):
    stalwart.evaluate(lambda seen: int(seen[0]) % 2, 1, env=Reusing, save_episodes=tmp_path)
    episode = read(tmp_path)[0]
    assert episode.observations[:, 0].tolist() == [0, 1, 2, 3]
    assert episode.infos["action_mask"].tolist() == [[1, 0], [0, 1], [1, 0], [0, 1]]


def test_a_controllers_actions_are_saved_within_the_space(tmp_path):
    with pytest.warns(UserWarning, match="saved as its bounds"):
        stalwart.evaluate(lambda _: [5.0], 1, env="Pendulum-v1", save_episodes=tmp_path)
    assert (read(tmp_path)[0].actions == 2).all()


def test_no_secret_is_stored(tmp_path):
    recipe = Recipe("CartPole-v1", {"render_mode": "mqtt://ann:hunter2pass@broker"})
    policy = linear_policy(gymnasium.make("CartPole-v1"), recipe, trusted=True)
    with pytest.warns(UserWarning, match="render_mode"):
        stalwart.evaluate(policy, 1, save_episodes=tmp_path)
    assert read(tmp_path).total_episodes == 1
    assert not any(b"hunter2" in file.read_bytes() for file in (tmp_path / "data").iterdir())


def test_a_failure_leaves_nothing(tmp_path):
    with pytest.raises(RunError, match="gearbox"):
        stalwart.evaluate(lambda _: 0, 5, env=lambda: Faulty("raise"), save_episodes=tmp_path / "d")
    assert not list(tmp_path.iterdir())


def test_nothing_is_replaced(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match="already exists"):
            stalwart.evaluate(lambda _: 0, env=Counter, save_episodes=path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    with pytest.raises(InputError, match="named as a Minari id"):
        stalwart.evaluate(lambda _: 0, env=Counter, save_episodes=tmp_path / "unversioned")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_the_command_saves_a_trace_too(cli, tmp_path):
    (tmp_path / "push.py").write_text("def right(_): return 1")
    flags = "--env", "CartPole-v1", "--save-episodes", "my pushes", "--trace", "t.csv", "--json"
    steps = sum(cli.here("eval", "push.py:right", *flags).json["lengths"])
    assert read(tmp_path / "my pushes").spec.dataset_id == "my_pushes-v0"
    assert read(tmp_path / "my pushes").total_steps == steps
    assert len((tmp_path / "t.csv").read_text().splitlines()) == steps + 1
