import os
import sys
import tracemalloc

import av
import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence

import stalwart
from stalwart.policy.file import write_policy
from stalwart.policy.task import Recipe
from stalwart.views.playback.overlay import ACCENT, GAIN, LOSS
from stalwart.views.playback.writers import write_video
from tests.support.arcade import ARCADE, Arcade, arcade_policy, decode, holds, step_shown
from tests.support.envs import Counter
from tests.support.policies import linear_policy
from tests.support.screens import NO_DISPLAY


def gif_frames(path):
    with Image.open(path) as gif:
        frames = [(f.convert("RGB"), f.info["duration"]) for f in ImageSequence.Iterator(gif)]
    return [np.asarray(frame) for frame, _ in frames], [delay for _, delay in frames]


@pytest.mark.parametrize("overlay", [True, False])
@pytest.mark.parametrize("name", ["a.mp4", "new/12:30 ü.AVI", "a.gif"])
def test_a_video_holds_every_state_in_order(tmp_path, monkeypatch, name, overlay):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "")  # No ffmpeg.
    score = stalwart.record(arcade_policy(length=2), name, 2, seed=1, overlay=overlay)
    frames, fps = decode(tmp_path / name)
    assert score.lengths == [3, 4]
    assert [step_shown(frame) for frame in frames] == [0, 1, 2, 3, 0, 1, 2, 3, 4]
    assert fps == 20
    assert (frames[0].shape[1] > 45 * 12) == overlay


def test_frames_are_lossless_in_a_folder_for_each_episode(tmp_path):
    stalwart.record(arcade_policy(), tmp_path / "frames", 2)
    folders, env = sorted((tmp_path / "frames").iterdir()), Arcade()
    assert [folder.name for folder in folders] == ["episode-0001", "episode-0002"]
    for seed, folder in enumerate(folders):
        env.reset(seed=seed)
        files = sorted(folder.iterdir())
        assert len(files) == env.last + 1
        for file in files:
            np.testing.assert_array_equal(Image.open(file), env.render())
            env.step(0)


def test_rewards_and_ends_flash_and_fade(tmp_path):
    # At half a frame a second, each flash is over by the next frame.
    stalwart.record(arcade_policy(), tmp_path / "a.gif", 2, fps=0.5)
    frames = gif_frames(tmp_path / "a.gif")[0][:7]
    assert [holds(frame[:, 540:], GAIN) for frame in frames] == [0, 0, 1, 0, 0, 1, 0]
    assert [holds(frame[:, 540:], LOSS) for frame in frames] == [0, 0, 0, 1, 0, 0, 0]
    assert [holds(frame[:30, :500], ACCENT, 25) for frame in frames] == [0, 0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize(("fps", "milliseconds"), [(30, 1000), (125, 600)])
def test_a_gif_keeps_equal_frames_exact_colours_and_time(tmp_path, fps, milliseconds):
    random = np.random.default_rng(0)
    distinct = random.integers(0, 256, (11, 9, 13, 3), np.uint8)
    distinct[:, :4] = distinct[0, :4]
    pictures = distinct.repeat(3, axis=0)[:31]
    write_video(tmp_path / "a.gif", map(Image.fromarray, pictures), fps)
    frames, delays = gif_frames(tmp_path / "a.gif")
    np.testing.assert_array_equal(frames, pictures)
    assert sum(delays[:-1]) == milliseconds


@pytest.mark.parametrize("suffix", [".mp4", ".avi"])
def test_a_video_of_odd_size_keeps_its_colours(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_video(path, [Image.new("RGB", (33, 17), (200, 40, 90))] * 3, 66.67)
    frames, fps = decode(path)
    np.testing.assert_allclose(frames, np.broadcast_to((200, 40, 90), (3, 18, 34, 3)), atol=5)
    assert fps == pytest.approx(66.67, rel=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.gif", "frames"])
def test_memory_does_not_grow_with_length(tmp_path, name):
    class Large(Arcade):
        def render(self):
            return np.full((330, 400, 3), self.steps, np.uint8)

    tracemalloc.start()
    try:
        stalwart.record(arcade_policy(), tmp_path / name, env=lambda: Large(length=36))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 22 * 330 * 400 * 3


def test_the_episodes_are_those_of_eval_and_the_output_is_one_object(cli, tmp_path):
    policy = linear_policy(gymnasium.make("CartPole-v1"), Recipe("CartPole-v1", {}, 12))
    write_policy(policy, tmp_path / "p.safetensors")
    options = "--episodes", 2, "--seed", 4, "--stochastic", "--json"
    result = cli("record", "p.safetensors", "12:30.mp4", "--no-overlay", *options, env=NO_DISPLAY)
    assert result.json["returns"] == cli.here("eval", "p.safetensors", *options).json["returns"]
    frames, fps = decode(tmp_path / "12:30.mp4")
    assert (len(frames), fps, frames[0].shape) == (result.json["frames"], 50, (400, 600, 3))
    assert result.err == ""


def test_a_function_need_not_take_a_render_mode(tmp_path):
    policy, before = linear_policy(gymnasium.make("Pendulum-v1")), dict(os.environ)
    out = tmp_path / "a.avi"
    stalwart.record(policy, out, env=lambda: gymnasium.make("Pendulum-v1", max_episode_steps=2))
    assert len(decode(out)[0]) == 3
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    "picture", [np.full((4, 6), 0.2), np.full((4, 6, 4), 51), np.full((4, 6, 1), 51.0).tolist()]
)
def test_pictures_come_in_many_forms(tmp_path, picture):
    kind = type("Odd", (Arcade,), {"render": lambda self: picture})
    stalwart.record(arcade_policy(), tmp_path / "f", env=kind)
    saved = Image.open(tmp_path / "f/episode-0001/000000.png")
    np.testing.assert_array_equal(saved, np.full((4, 6, 3), 51))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"out": "a.mkv"}, r"\.mkv file\. Name an \.mp4"),
        ({"out": "full"}, "full is not empty"),
        ({"out": "full/notes/"}, "notes is a file"),
        ({"out": "full/notes/a.mp4"}, "notes is a file"),
        ({"episodes": 0}, "episodes should be"),
        ({"episodes": None}, "episodes should be"),
        ({"fps": 0}, "fps should be"),
        ({"fps": float("nan")}, "fps should be"),
        ({"policy": "missing"}, "no policy file"),
        ({"policy": 3}, "not of type int"),
        ({"env": "CartPole-v1"}, "does not fit"),
        ({"policy": linear_policy(Counter()), "env": Counter}, "Counter cannot render"),
        ({"policy": arcade_policy(breaks_at=0)}, "cannot render: the lens cracked"),
        ({"env": type("Blank", (Arcade,), {"render": lambda _: None})}, "gave None"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "full").mkdir()
    (tmp_path / "full/notes").touch()
    with pytest.raises(stalwart.InputError, match=cause):
        stalwart.record(**{"policy": arcade_policy(), "out": "new/a.mp4", **options})
    assert [path.name for path in tmp_path.rglob("*")] == ["full", "notes"]


@pytest.mark.parametrize("step", [3, 5])
def test_a_failure_keeps_the_earlier_video(tmp_path, step):
    (tmp_path / "a.mp4").write_bytes(earlier := b"\0\0\0\x20ftypisom, and so on")
    with pytest.raises(stalwart.RunError, match="the lens cracked"):
        stalwart.record(arcade_policy(breaks_at=step), tmp_path / "a.mp4")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_a_full_disk_is_named(tmp_path, monkeypatch):
    real = av.open
    monkeypatch.setattr(av, "open", lambda _, *a, **k: real("/dev/full", *a, format="avi", **k))
    with pytest.raises(stalwart.RunError, match="No space left"):
        stalwart.record(arcade_policy(), tmp_path / "a.avi")


def test_without_pyav_a_video_is_refused_at_once_but_gifs_and_frames_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for name in ("new/a.mp4", "a.AVI"):
        with pytest.raises(stalwart.InputError, match=r"video extra.*pip install '\.\[video\]'"):
            stalwart.record("not even read", tmp_path / name)
    assert not any(tmp_path.iterdir())
    stalwart.record(arcade_policy(), tmp_path / "a.gif")
    stalwart.record(arcade_policy(), tmp_path / "frames")
    assert list(map(step_shown, gif_frames(tmp_path / "a.gif")[0])) == [0, 1, 2, 3, 4, 5]
    assert len(list(tmp_path.glob("frames/*/*.png"))) == 6


def test_a_policy_file_may_not_name_code(cli, tmp_path):
    write_policy(arcade_policy(), tmp_path / "p.safetensors")
    refused = cli.here("record", "p.safetensors", "frames/")
    assert (refused.status, "--env" in refused.err) == (2, True)
    assert "6 frames" in cli.here("record", "p.safetensors", "frames/", "--env", ARCADE).out


def test_a_recording_under_attack_shows_what_the_attack_does(tmp_path, capsys):
    # On a black screen the policy fires, and one grey level everywhere makes it jump.
    policy, threat = arcade_policy([0, 1, -1]), stalwart.Threat("1/255", "range")
    policy.network.layers[0].weight[:, 2] = 10
    stalwart.record(policy, tmp_path / "clean.gif")
    stalwart.record(policy, tmp_path / "attacked.gif", attack="pgd", threat=threat)
    assert "Radii, in the environment's units: 1 in image0" in capsys.readouterr().err
    clean, attacked = (gif_frames(tmp_path / f"{name}.gif")[0] for name in ("clean", "attacked"))
    assert list(map(step_shown, attacked)) == list(map(step_shown, clean))
    # The magnified difference is a white inset.
    assert (attacked[0] == 255).all(axis=-1).sum() > (clean[0] == 255).all(axis=-1).sum() + 1000
    with pytest.raises(stalwart.InputError, match="both a name and a size"):
        stalwart.record(policy, tmp_path / "b.gif", attack="pgd")
