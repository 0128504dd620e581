import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from scipy import stats

import stalwart
from stalwart import InputError
from tests.support import sb3
from tests.support.levers import LONG, SHORT, half, write_run, write_seeds

HALF = "tests.support.levers:half"


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compare(*paths, **options):
    return stalwart.compare(*paths, **{"episodes": 2, "processes": 0} | options)


def table(found):
    return [(row.label, row.env, row.runs) for row in found.rows]


def test_the_command_gives_each_runs_score_and_the_figures_over_them(cli):
    write_seeds(Path("runs/ppo"), [1, 2, 3, 8])
    write_seeds(Path("runs/sac"), [3, 5, 7], agent="sac")
    found = cli.here("compare", "runs/ppo", "runs/sac", HALF, "random", "--json").json
    ppo, sac, controller, random = found["rows"]
    assert (ppo["label"], ppo["env"], ppo["runs"], ppo["iqm"]) == ("ppo", SHORT, 4, 3)
    assert (ppo["scores"], ppo["paths"][3]) == ([1.5, 2.5, 3.5, 8.5], "runs/ppo/seed-3")
    luck = stats.t.ppf(0.975, 29) * stats.sem([0, 1] * 15)
    margin = np.hypot(stats.t.ppf(0.975, 2) * stats.sem([3, 5, 7]), luck)
    assert sac["ci95"] == pytest.approx([5.5 - margin, 5.5 + margin])
    assert (controller["label"], controller["ci95"][0]) == ("half", pytest.approx(4.5 - luck))
    assert random["ci95"][0] < 0.5 < random["ci95"][1]
    pairs = {(each["label"], each["other"]): each for each in found["improvement"]}
    assert len(pairs) == 6
    assert pairs["sac", "ppo"]["probability"] == pytest.approx(8.5 / 12)
    assert pairs["sac", "ppo"]["difference"]["value"] == pytest.approx(2.5)


def test_scores_are_those_that_eval_gives():
    run = Path(__file__).parents[1] / "stored/format-1/rainbow"
    [row] = compare(run, episodes=3, seed=7).rows
    assert row.scores == [stalwart.evaluate(run, 3, seed=7).return_mean]


def test_one_run_has_no_interval_for_its_method_and_the_text_says_so():
    found = compare(write_run(Path("a"), 1), write_run(Path("b"), 2, seed=1), episodes=4)
    assert table(found) == [("a", SHORT, 1), ("b", SHORT, 1)]
    assert found.rows[0].ci95 is None
    assert found.improvement[0].ci95[0] < 0.5
    assert "†" in str(found).splitlines()[3]
    assert "says nothing of the method with another seed" in " ".join(str(found).split())


def test_environments_are_normalised_and_weigh_the_same():
    for task, name in (SHORT, "short"), (LONG, "long"):
        write_seeds(Path(f"runs/ppo-{name}"), [2, 4, 6], task=task)
        write_seeds(Path(f"runs/sac-{name}"), [7, 8, 8], task=task, agent="sac")
    measured = compare("runs", "random")
    assert [row.iqm for row in measured.overall[1:]] == pytest.approx([1, 0], abs=0.03)
    chance, best = (measured.rows[index].iqm for index in (2, 1))
    assert measured.environments[0].scale == (chance, best)
    given = compare("runs", normalize={SHORT: (0.5, 8.5), LONG: "0.5:80.5"})
    assert given.overall[0].scores == [0.25, 0.5, 0.75] * 2
    assert [row.iqm for row in given.overall] == pytest.approx([0.5, 31 / 32])
    profile = given.profiles[0]
    assert profile.shares[profile.thresholds.index(0.5)] == pytest.approx(1 / 3)


def test_methods_that_all_score_the_same_as_chance_still_normalise():
    for task in SHORT, LONG:
        write_seeds(Path(f"ppo-{task}"), [1, 2], task=task, env={"gain": 0})
    assert [row.iqm for row in compare("ppo-*", "random").overall] == [0, 0]


def test_a_stray_run_is_left_out_of_the_overall_figures_and_named():
    for name, task in ("ppo-short", SHORT), ("ppo-long", LONG), ("new-short", SHORT):
        write_seeds(Path(name), [1, 2], task=task)
    found = compare(".")
    assert [row.label for row in found.overall] == ["ppo"]
    assert found.improvement[0].envs == [SHORT]
    assert "no overall figure for new" in found.notes[0]


@pytest.mark.parametrize(
    "layout",
    [
        "runs/{agent}-{short}/seed-{seed}",
        "results/{agent}/{task}/seed-{seed}",
        "results/{task}/{agent}/{seed}",
        "runs/{agent}-{task}-{count}",
        "out/seed{seed}/{short}_lever_{agent}",
        "runs/{task}__{agent}__{seed}__17000{count}",
        "runs/{agent}-{short[0]}x/seed-{seed}",
    ],
)
def test_seeds_and_methods_are_found_in_any_layout(layout):
    cases = [(a, t, s) for t in (LONG, SHORT) for a in ("ppo", "sac") for s in range(3)]
    for count, (agent, task, seed) in enumerate(cases):
        short = task.removesuffix("Lever-v0").lower()
        path = layout.format(agent=agent, task=task, short=short, seed=seed, count=count)
        write_run(Path(path), seed, seed, task, agent)
    expected = [(agent, task, 3) for task in (LONG, SHORT) for agent in ("ppo", "sac")]
    assert table(compare(layout.partition("/")[0])) == expected


def test_a_word_that_is_only_inside_the_environments_name_stays_in_the_label():
    for name in "dqn-eve-short", "dqn-eve-long", "dqn-short", "dqn-long":
        write_run(Path(name), 1, task=LONG if "long" in name else SHORT)
    assert {row.label for row in compare("dqn-*").rows} == {"dqn-eve", "dqn"}


def test_a_shells_glob_is_its_folder_and_a_run_named_twice_counts_once():
    seeds = sorted(write_seeds(Path("runs/ppo"), [1, 2, 3]).iterdir())
    Path("runs/latest").symlink_to("ppo/seed-2")
    assert compare(*seeds) == compare("runs/ppo") == compare("runs/ppo/seed-*")
    assert table(compare("runs", seeds[0] / "policy.safetensors")) == [("ppo", SHORT, 3)]


def test_a_link_to_a_file_that_is_found_anyway_is_left_out():
    Path("files").mkdir()
    for run in write_seeds(Path("runs"), [1, 2]).iterdir():
        shutil.copy(run / "policy.safetensors", f"files/a2c-{run.name}.safetensors")
    Path("files/latest.safetensors").symlink_to("a2c-seed-1.safetensors")
    assert table(compare("files")) == table(compare("files/*")) == [("a2c", SHORT, 2)]


def test_best_policies_are_a_method_of_their_own():
    for run in write_seeds(Path("ppo"), [1, 2]).iterdir():
        shutil.copy(run / "policy.safetensors", run / "best.safetensors")
    found = compare("ppo", "ppo/*/best.safetensors")
    assert table(found) == [("ppo", SHORT, 2), ("ppo/best", SHORT, 2)]
    with pytest.raises(InputError, match="same settings and seed, so they are not two runs"):
        compare({"both": ["ppo", "ppo/*/best.safetensors"]})


def test_other_settings_a_repeated_seed_or_another_folder_of_seeds_are_not_pooled():
    for index, (seed, lr) in enumerate([(0, 0.1), (1, 0.1), (2, 0.5), (3, 0.5)]):
        write_run(Path(f"runs/ppo-{index}"), 1, seed, lr=lr)
    assert table(compare("runs")) == [("ppo lr=0.1", SHORT, 2), ("ppo lr=0.5", SHORT, 2)]
    assert compare("all=runs").notes == [f"For all on {SHORT}, the runs differ in lr."]
    assert len(compare(write_run(Path("v1"), 1), write_run(Path("v2"), 1)).rows) == 2
    apart = [write_run(Path(f"try{seed}/seed-{seed}"), 1, seed) for seed in range(2)]
    assert len(compare(apart).rows) == 2


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"env": {"gain": 4}}, "env.gain=4"),
        ({"max_episode_steps": 3}, "max_episode_steps=3"),
        ({"wrappers": [{"ClipReward": {"max_reward": 1}}]}, "wrappers=ClipReward(max_reward=1)"),
    ],
)
def test_variants_of_an_environment_are_kept_apart_even_under_one_label(change, name):
    runs = write_run(Path("a"), 4), write_run(Path("b"), 4, 1, **change)
    found = compare({"ppo": runs}, half)
    assert [row.runs for row in found.rows] == [1] * 4
    assert found.rows[2].env == f"{SHORT} ({name})"
    assert found.rows[2].scores == found.rows[3].scores  # The controller plays that variant too.
    assert "play different tasks" in found.notes[0]
    assert compare(runs).improvement == []


def test_one_runs_environment_can_be_given_to_all():
    write_seeds(Path("a"), [4, 4]), write_seeds(Path("b"), [4, 4], env={"gain": 4})
    assert [row.iqm for row in compare("a", "b", HALF, env="b").rows] == [2.5] * 3
    assert compare(HALF, "random", env="b").rows[0].iqm == 2.5
    assert compare(HALF, "random", env=LONG).rows[0].iqm == 40.5


def test_a_default_spelt_out_and_a_wrapper_of_observations_leave_the_task_alone():
    write_run(Path("a"), 1, env={"gain": 8.0}, max_episode_steps=5, steps=5000)
    write_run(Path("b"), 2, wrappers=["tests.support.levers:Doubled"])
    found = compare("a", "b", trust=True)
    assert table(found) == [("a", SHORT, 1), ("b", SHORT, 1)]
    assert "1 of 1 had not finished" in found.notes[0]
    assert "Doubled counts as part of the method" in found.notes[1]
    with pytest.raises(InputError, match=r"^b: .* --trust"):
        compare("a", "b")


@pytest.mark.parametrize("change", [{"steps": 1100}, {"a_later_setting": 1}, {"runner": "host"}])
def test_a_folder_of_seeds_stays_whole_as_for_eval_and_what_differs_is_named(change):
    write_run(write_seeds(Path("ppo"), [1, 2]) / "seed-2", 6, seed=2, **change)
    found = compare("ppo")
    assert table(found) == [("ppo", SHORT, 3)]
    assert found.rows[0].ci95 == stalwart.evaluate("ppo", 2).ci95
    assert found.notes == [f"For ppo on {SHORT}, the runs differ in {next(iter(change))}."]


@pytest.mark.parametrize("paths", [("runs/ppo", "logs/ppo"), ("model", "policy")])
def test_a_common_word_stays_in_labels_that_only_it_tells_apart(paths):
    found = compare([write_seeds(Path(path), [1, 2]) for path in paths])
    assert tuple(row.label for row in found.rows) == paths


def test_of_two_that_win_equally_often_the_one_that_scores_more_comes_first():
    steady, wild = write_seeds(Path("steady"), [2, 2]), write_seeds(Path("wild"), [1, 8])
    for order in (steady, wild), (wild, steady):
        [pair] = compare(*order).improvement
        assert (pair.label, pair.probability, pair.difference.value) == ("wild", 0.5, 2.5)


def test_random_actions_are_no_baseline_where_divergence_spares_them_costs():
    write_run(Path("ppo-short"), 4, env={"least": 0.4})
    write_run(Path("ppo-long"), 4, task=LONG)
    for paths in ["ppo-short", "random"], ["ppo-*"]:
        with pytest.raises(InputError, match=f"Random actions make {SHORT} diverge in"):
            compare(paths, episodes=10)
    assert compare("ppo-*", normalize={SHORT: (0.5, 8.5)}).overall[0].scores == [1, 0.5]


def test_a_label_with_no_policy_is_refused():
    with pytest.raises(InputError, match="no policy under the label 'SB3'"):
        compare(write_run(Path("ppo"), 1), {"SB3": Path().glob("*.zip")})


def test_labels_and_paths_may_hold_equals_signs():
    write_run(Path("lr=0.1"), 1), write_run(Path("b"), 2, 1)
    labels = [row.label for row in compare("lr=0.1", "γ=0.9=b", f"PID={HALF}", "none=random").rows]
    assert labels == ["lr=0.1", "γ=0.9", "PID", "none"]
    assert compare("x=1=lr=0.1").rows[0].label == "x=1"


def test_zips_of_the_zoo_are_pooled_without_their_checkpoints():
    env = gymnasium.make("CartPole-v1")
    model = "ppo", env.observation_space, env.action_space, sb3.linear_actor_critic(4, 2)
    for number in 1, 2:
        (folder := Path(f"logs/ppo/CartPole-v1_{number}")).mkdir(parents=True)
        for name in "CartPole-v1", "best_model":
            sb3.write_model(folder / f"{name}.zip", *model)
        sb3.zoo_folder(folder / "CartPole-v1.zip", "{}")
    Path("logs/code.zip").write_bytes(sb3.zipped({"main.py": b""}))
    assert table(compare("logs")) == [("ppo", "CartPole-v1", 2)]
    Path("logs/cut.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"cut\.zip"):
        compare("logs")


def test_a_study_stands_for_its_fresh_seeds_and_not_its_trials():
    for name in "best", "defaults", "trials":
        write_seeds(Path("runs/study", name), [1, 2])
    Path("runs/study/study.json").write_text("{}")
    assert [row.label for row in compare("runs").rows] == ["study/best", "study/defaults"]


def test_loaded_policies_are_pooled_only_under_a_label():
    policies = [stalwart.load(run) for run in write_seeds(Path("ppo"), [1, 2]).iterdir()]
    assert [row.label for row in compare(policies).rows] == ["ppo (1)", "ppo (2)"]
    assert table(compare({"mine": policies})) == [("mine", SHORT, 2)]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("runs/pop", "no file or folder at 'runs/pop'. Did you mean 'runs/ppo'"),
        ("runs/ppo randon", "Did you mean 'random'"),
        ("runs/lr=0.1", "no file or folder at 'runs/lr=0.1'"),
        ("x=runs/none-*", "no file or folder at 'runs/none-*'"),
        ("runs/ppo empty", "empty holds no run"),
        ("random", "Give one as --env"),
        ("=runs/ppo", "A label is empty"),
        ("x=runs/ppo x=random", "Only trained runs can share a label"),
        ("runs/ppo --episodes 0", "episodes should be"),
        ("runs/ppo --env CartPole-v1", "runs/ppo/seed-0: The policy does not fit CartPole-v1"),
        (f"runs/ppo --normalize {SHORT}=0:1", "is for several environments"),
        (f"runs --normalize {SHORT}=1:0", "the lower first"),
        (f"runs --normalize {SHORT}=nan:1", "the lower first"),
        ("runs --normalize ShortLever=0:1", f"Did you mean '{SHORT}'"),
        ("runs --out a.xlsx", "ends in .md, .tex, .csv, .html"),
        ("runs --out paper.tex", "paper.tex already exists"),
        ("runs --out paper.tex/a.md", "is not a folder"),
        ("runs --out runs/ppo/seed-0/evals.csv", "belongs to the run"),
    ],
)
def test_bad_input_is_refused_before_anything_is_played_or_written(cli, words, message):
    write_seeds(Path("runs/ppo"), [1]), write_run(Path("runs/long"), 1, task=LONG)
    Path("empty").mkdir(), Path("paper.tex").write_text(r"\documentclass{article}")
    result = cli.here("compare", *words.split(), "--out", "new/table.md")
    assert (result.status, message in result.err) == (2, True), result.err
    assert "Playing" not in result.err
    assert not Path("new").exists()
