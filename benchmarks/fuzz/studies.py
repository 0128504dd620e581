"""The texts of `--search`, and `study.json`. Each study is run to its end, with no training."""

import functools
import json
import random
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import stalwart
from benchmarks.fuzz.changes import changed_json, typed, written
from benchmarks.fuzz.scenarios import NUMBERS
from stalwart.tuning import api
from stalwart.tuning.space import read_search
from stalwart.tuning.task import Ready
from stalwart.tuning.trials import Mark

SEARCHES = ("lr=1e-5:1e-2", "gamma=0.9:0.999", "batch=16:1k", "hidden=[8],[8,8]", "clip=-0:0.5")
SEARCHES += ("activation=tanh,relu", "target_kl=none,0.1", "normalize.rewards=true,false")
SEARCH = {"lr": (1e-5, 1e-2), "epochs": (1, 9), "hidden": [[8], [8, 8]]}


class Workers:
    """One, which makes up how each run went."""

    description = "no training"

    def __init__(self, *_: object) -> None:
        self._news = [Ready()]

    def start(self, _: int, task) -> None:
        number = task.trial.number
        state = {3: "failed", 5: "pruned"}.get(number, "complete")
        marks = (Mark(number % 7 / 2), Mark(number % 4 * 1.5, 1))[: 1 + (state == "complete")]
        error = "It diverged." if state == "failed" else None
        self._news.append(task.trial.with_changes(state=state, marks=marks, steps=8, error=error))

    def news(self):
        yield 0, self._news.pop()

    def close(self) -> None:
        pass


def tune(search: dict, trials: int, folder: Path) -> None:
    options = {"steps": 8, "seeds": 2, "config": {"device": "cpu"}, "progress": False}
    with mock.patch.object(api, "LocalWorkers", Workers):
        stalwart.tune("ppo", "CartPole-v1", search=search, trials=trials, out=folder, **options)


def searches(rng: random.Random, home: Path) -> None:
    shutil.rmtree(folder := home / "search", ignore_errors=True)
    tune(read_search([typed(rng.choice(SEARCHES), rng, [*NUMBERS, *":,[]k"])]), 3, folder)


@functools.cache
def sound_study() -> dict:
    with tempfile.TemporaryDirectory() as folder:
        tune(SEARCH, 16, Path(folder))
        return json.loads(Path(folder, "study.json").read_text())


def studies(rng: random.Random, home: Path) -> None:
    shutil.rmtree(folder := home / "study", ignore_errors=True)
    folder.mkdir()
    written(folder / "study.json", changed_json(sound_study(), rng))
    tune(SEARCH, rng.choice([16, 17]), folder)
