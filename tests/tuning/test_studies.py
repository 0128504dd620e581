"""Whole studies. Each starts worker processes, so each test looks at several things."""

import json
import shutil
import signal
import statistics

import psutil
import pytest
import yaml

import stalwart
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.sources import Sources
from stalwart.runners import device
from stalwart.storage.config import nest
from stalwart.tuning import api
from stalwart.tuning.task import Ready, Task
from stalwart.tuning.training import Trainer
from stalwart.tuning.trials import Trial
from stalwart.views.progress import Display
from tests.support import runs
from tests.support.browser import MARKUP, Page, needs_chromium
from tests.support.cli import REPOSITORY, finish, wait_until
from tests.support.dials import DIALS

TINY = runs.TINY["ppo"] | {"steps": 120}
THERMOSTAT = f"{REPOSITORY}/examples/own_jax_env.py:Thermostat"
ARGUMENTS = "tune", "ppo", DIALS, *(f"{key}={value}" for key, value in TINY.items())


class InProcess:
    """One worker, which spares a test the seconds that a process takes to start."""

    description = "here"

    def __init__(self, count, trainer):
        self._trainer, self._news = api.payload.unwrap(trainer), [Ready()]

    def start(self, worker, task):
        self._news.append(self._trainer.perform(task, Display()))

    def news(self):
        yield 0, self._news.pop()

    def close(self):
        pass


@pytest.fixture
def tune(monkeypatch, tmp_path):
    def run(search, env=DIALS, config=None, **options):
        config = {key: x for key, x in TINY.items() if key not in search} | (config or {})
        options = {"seeds": 1, "out": tmp_path / "study", "progress": False} | options
        return stalwart.tune("ppo", env, search=search, config=config, **options)

    monkeypatch.setattr(api, "LocalWorkers", InProcess)
    return run


def test_the_winner_is_scored_on_fresh_seeds_beside_the_defaults(tune):
    result = tune({"env.x": (0.0, 4.0)}, config={"env.luck": 1}, trials=12, seeds=3, seed=5)
    miss = -3 * (result.best["env.x"] - 3) ** 2
    assert result.best["env.x"] == min(
        (t.settings["env.x"] for t in result.trials), key=lambda x: abs(x - 3)
    )
    assert result.winner.score == pytest.approx(miss + 3 * (1_000_005 % 7))
    luck = [
        3 * statistics.fmean((1_000_000 + 30 * s + i) % 7 for i in range(30)) for s in (6, 7, 8)
    ]
    assert result.seeds == [6, 7, 8]
    assert result.tuned.scores == pytest.approx([miss + each for each in luck])
    assert result.ci95[0] < result.score < result.ci95[1]
    assert result.defaults.scores == pytest.approx([-27 + each for each in luck])
    assert result.gain_ci95 == pytest.approx((miss + 27, miss + 27))

    for index, trial in enumerate(result.trials):
        earlier = [each.marks[0].score for each in result.trials[:index]]
        is_behind = index >= 5 and trial.marks[0].score < statistics.median_low(earlier)
        assert (trial.steps == 40) == is_behind
        assert (trial.state == "pruned") == (trial.steps < 120)
    assert any(trial.state == "pruned" for trial in result.trials)
    assert not [*result.path.glob("trials/*/checkpoint"), *result.path.glob("*/*/report.html")]


@pytest.mark.parametrize("as_file", [False, True])
def test_the_gain_is_over_what_the_config_says_of_a_searched_setting(tune, tmp_path, as_file):
    config, file = TINY | {"env.x": 3}, tmp_path / "mine.yaml"
    file.write_text(yaml.safe_dump(config))
    options = {"config": file if as_file else config, "out": tmp_path / "study", "seeds": 1}
    result = stalwart.tune("ppo", DIALS, search={"env.x": [1, 2]}, progress=False, **options)
    assert (result.best, result.defaults.score, result.gain) == ({"env.x": 2}, 0, -3)


def test_a_part_of_an_environments_argument_is_searched_alone(tune):
    result = tune({"env.idle.a": [1, 2]}, config={"env.idle.b": 5})
    stored = yaml.safe_load((result.path / "trials/trial-1/config.yaml").read_text())
    assert stored["env"]["idle"] == {"a": result.trials[1].settings["env.idle.a"], "b": 5}


def test_a_trial_that_was_only_lucky_does_not_win(tune):
    # A step pays the bonus `luck` times 1 with the trials' seed, and -5 and -4 with the repeats'.
    search, config = {"env.luck": [*range(-1, 15)]}, {"env.x": 3, "env.par": 5, "eval.every": 0}
    result = tune(search, config=config | {"steps": 20}, seed=5)
    assert [each.trial.settings["env.luck"] for each in result.finalists] == [13, 14]
    assert (result.best, result.winner.score) == ({"env.luck": 13}, 39)


def test_trials_share_a_program_and_the_winner_can_be_repeated(tune, tmp_path):
    runs.train(tmp_path / "first")
    compiled = device._compile.cache_info().misses
    result = tune({"lr": (1e-4, 0.1), "gamma": (0.5, 0.99)}, runs.WALK, trials=3, seed=2)
    assert device._compile.cache_info().misses == compiled
    assert result.trials[0].settings == {"lr": 1e-3, "gamma": 0.99}
    folder = result.path / f"trials/trial-{result.winner.number}"
    for config in (result.path / "best.yaml", folder / "config.yaml"):
        again = stalwart.train("ppo", runs.WALK, config=config, out=tmp_path / config.stem)
        assert (again.return_mean, again.seed) == (result.winner.score, 2)
        assert runs.weights(again.path) == runs.weights(folder)
    assert stalwart.resume(result.path / "best/seed-3", steps=140).steps == 140


def test_a_users_jax_environment_is_compiled_once_for_each_of_its_variants(tmp_path):
    trainer, twins = Trainer(Sources("ppo", THERMOSTAT), None, False), []
    for given in ({"lr": 0.1}, {"lr": 0.2}, {"max_episode_steps": 7}):
        experiment = Experiment.prepare(trainer.sources, given)
        twins.append(trainer._with_earlier_twin(experiment).runner.twin)
    assert twins[0] == twins[1] != twins[2]


def test_a_study_grows_as_if_it_had_been_asked_for_whole(tune, tmp_path):
    search = {"env.x": (-6.0, 3.0)}
    first = tune(search, trials=1, seeds=2)
    grown, whole = tune(search, trials=4), tune(search, trials=4, out=tmp_path / "whole")
    assert grown.trials[0] == first.trials[0]
    assert [t.settings for t in grown.trials] == [t.settings for t in whole.trials]
    assert (grown.best, grown.score) == (whole.best, whole.score)
    assert grown.best != first.best
    assert [path.name for path in grown.path.glob("best/*")] == ["seed-1"]


def test_a_trial_that_breaks_a_limit_loses_to_any_that_keeps_it(tune, tmp_path):
    result = tune({"env.x": [0, 1, 3]}, config={"limits": "info.cost<=2"})
    assert (result.best, result.score, result.tuned.violations) == ({"env.x": 1}, -12, 0)
    result = tune({"env.x": [3, 4]}, config={"limits": "info.cost<=2"}, out=tmp_path / "none")
    assert "No trial kept the limits" in result.lines()[-1]
    assert (result.tuned.violations, result.tuned.feasible) == (30, False)


def test_a_threat_lowers_the_score_to_the_attacked_return(tmp_path):
    def score(name, threat, **config):
        settings = nest(TINY | {"eval.episodes": 4, "eval.every": 0, "lr": 0.03} | config)
        task = Task(Trial(number=0, settings={}), tmp_path / name, settings, [])
        return Trainer(Sources("ppo", runs.WALK), threat, False).perform(task, Display()).score

    natural, attacked = score("natural", None), score("attacked", stalwart.Threat(3, [1, 0]))
    assert attacked < natural == runs.column(tmp_path / "attacked/evals.csv", "return_mean")[-1]
    robust = score("robust", None, **{"robust.eps": 1})
    assert [robust] == runs.column(tmp_path / "robust/evals.csv", "attacked_return")


def test_if_every_trial_fails_the_causes_are_given(tune):
    with pytest.raises(stalwart.RunError, match=r"Every trial failed.*gearbox") as caught:
        tune({"env.fault": ["nan", "gearbox"]})
    assert "NaN" in str(caught.value)


@needs_chromium
def test_users_text_stays_text_on_the_page(tune):
    result = tune({"env.fault": ["", MARKUP]}, config={"env.idle": MARKUP})
    page = Page(result.path / "study.html")
    assert (page.console, {"script", "a"} & set(page.tags)) == ([], set())
    assert page.texts.count(MARKUP) == 2
    assert any(text.startswith("failed: ") and text.endswith(MARKUP) for text in page.texts)


def test_a_folder_is_continued_only_by_its_own_study(tune, tmp_path):
    search = {"env.x": [1, 2]}
    home = tune(search, config={"env.idle": "https://ann:hunter22@host"}).path
    before = runs.files(home)
    assert not any(b"hunter22" in content for content in before.values())
    same = {"config": {"env.idle": "https://ann:hunter22@host"}}
    for changed, options, message in [
        ({"env.x": [1, 3]}, same, "--search env.x is 1,2, and here it is 1,3"),
        (search, same | {"steps": 140}, "steps is 120, and here it is 140"),
        (search, same | {"seed": 1}, "seed is 0"),
        (search, same | {"threat": stalwart.Threat(0.1)}, "--eps is not given"),
        (search, {}, "env.idle is"),
    ]:
        with pytest.raises(stalwart.InputError, match=message):
            tune(changed, **options)
    assert tune(search, **same, steps="1.2e2").best == {"env.x": 2}
    assert runs.files(home) == before
    with pytest.raises(stalwart.InputError, match="holds a study"):
        stalwart.resume(home)

    stored = json.loads((home / "study.json").read_text())
    first, second = stored["runs"]["trials"]
    for content in (
        "",
        "[" * 100_000,
        "9" * 5_000,
        json.dumps(stored | {"runs": {"trials": [second]}}),
        json.dumps(stored | {"runs": {"trials": [first | {"marks": []}]}}),
        json.dumps(stored | {"runs": {"trials": [first | {"settings": {"env.x": "other"}}]}}),
        json.dumps(
            stored | {"runs": {"trials": [first | {"settings": {"network": "code.py:run"}}]}}
        ),
    ):
        (home / "study.json").write_text(content)
        with pytest.raises(stalwart.InputError, match="damaged"):
            tune(search, **same)
    (home / "study.json").unlink()
    with pytest.raises(stalwart.InputError, match="already exists"):
        tune(search, **same)
    shutil.rmtree(home)
    with pytest.raises(stalwart.InputError, match="already holds a run"):
        tune(search, out=runs.train(home).path)


def test_a_stored_value_of_a_range_must_be_a_finite_number(tune):
    file = tune({"env.x": (0.0, 4.0)}, trials=1).path / "study.json"
    stored = json.loads(file.read_text())
    for value in (float("nan"), float("inf"), 10**400, "1", None):
        stored["runs"]["trials"][0]["settings"]["env.x"] = value
        file.write_text(json.dumps(stored))
        with pytest.raises(stalwart.InputError, match="damaged"):
            tune({"env.x": (0.0, 4.0)}, trials=1)


def test_a_study_outlives_ctrl_c_a_kill_and_its_own_trials(cli, tmp_path):
    gate, noted, file = tmp_path / "gate", tmp_path / "gate.pid", tmp_path / "study/study.json"
    arguments = *ARGUMENTS, f"env.gate={gate}", "--seeds", "1", "--out", "study"
    arguments += "--search", "env.x=1,3,5", "--json"
    gate.touch()
    for number, status in (signal.SIGINT, 130), (signal.SIGKILL, -9):
        noted.write_text("")
        process = cli.start(*arguments)
        wait_until(lambda: noted.read_text().endswith("\n"), process)
        workers = psutil.Process(process.pid).children()
        process.send_signal(number)
        assert finish(process).status == status  # Its workers hold its output open until they end.
        wait_until(lambda workers=workers: not any(map(is_alive, workers)))
        trials = json.loads(file.read_text())["runs"]["trials"]
        assert "running" in [trial["state"] for trial in trials]
    gate.unlink()
    result = cli(*arguments).json
    endings = sorted((trial["settings"]["env.x"], trial["error"]) for trial in result["trials"])
    assert endings == [(1, None), (3, None), (5, "Its process died (exit status 3).")]
    assert (result["best"], result["score"]) == ({"env.x": 3}, 0)
    assert yaml.safe_load((tmp_path / "study/best.yaml").read_text())["env"]["x"] == 3


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
