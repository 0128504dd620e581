"""A study's folder, and `study.json`, which holds everything that is needed to continue it."""

import json
import shutil
import sys
from pathlib import Path
from typing import Any, Literal, get_args

from stalwart.errors import InputError
from stalwart.experiment.request import keep_start
from stalwart.files import NewerFormatError, write_text, writing
from stalwart.settings import Settings
from stalwart.storage.folder import STUDY_FILE, RunFolder
from stalwart.storage.outputs import require_outside_runs
from stalwart.storage.run_config import RunConfig, installed_versions, write_run_config
from stalwart.storage.text import read_text
from stalwart.tuning.finals import Finalist, leaders
from stalwart.tuning.plan import Plan
from stalwart.tuning.space import Range, Space, as_typed, is_number
from stalwart.tuning.trials import Trial

FORMAT = 1
BEST, PAGE = "best.yaml", "study.html"
_MOST_BYTES = 20 * 10**6

Group = Literal["trials", "repeats-1", "repeats-2", "best", "defaults"]
"""The trials, the finalists on other seeds, and the winner and the defaults on fresh ones."""
GROUPS: tuple[Group, ...] = get_args(Group)
REPEATS, FRESH = GROUPS[1:3], GROUPS[3:]


class _Stored(Settings):
    format: int
    request: dict[str, Any]
    runs: dict[Group, list[Trial]]

    @property
    def trials(self) -> list[Trial]:
        return self.runs.get("trials", [])


class Study:
    """The runs of a `plan`, in a `home` that the caller has locked. Every change is saved."""

    def __init__(self, home: RunFolder, plan: Plan) -> None:
        self.home, self.plan = home, plan
        self._request = json.loads(json.dumps(plan.describe(), default=str))
        self._runs: dict[Group, dict[int, Trial]] = {group: {} for group in GROUPS}
        if (file := home.path / STUDY_FILE).exists():
            stored = _read(file)
            _require_same_request(home.path, stored.request, self._request)
            _require_sound(file, stored, plan.space)
            # Failures that left the study without a result may have been mended since.
            if any(trial.state != "failed" for trial in stored.trials):
                for group, runs in stored.runs.items():
                    kept = (run for run in runs if group not in FRESH or run.state != "failed")
                    self._runs[group] = {run.number: run for run in kept}

    def runs(self, group: Group = "trials") -> list[Trial]:
        return [trial for _, trial in sorted(self._runs[group].items())]

    def find(self, group: Group, number: int) -> Trial | None:
        return self._runs[group].get(number)

    def finalists(self) -> list[Finalist]:
        """Best first. Until all their repeats are done, that order is not final."""

        def repeats_of(trial: Trial) -> list[Trial]:
            runs = (self.find(group, trial.number) for group in REPEATS)
            return [run for run in runs if run and run.state != "running"]

        found = [Finalist(trial, repeats_of(trial)) for trial in leaders(self.runs())]
        return sorted(found, key=lambda finalist: finalist.standing, reverse=True)

    def folder(self, group: Group, number: int) -> Path:
        return self.home.path / group / f"{'seed' if group in FRESH else 'trial'}-{number}"

    def record(self, group: Group, trial: Trial) -> None:
        self._runs[group][trial.number] = trial
        runs = {name: [each.model_dump() for each in self.runs(name)] for name in GROUPS}
        text = json.dumps({"format": FORMAT, "request": self._request, "runs": runs})
        self.home.write(lambda: write_text(self.home.path / STUDY_FILE, text + "\n"))

    def forget(self, group: Group, number: int) -> None:
        """Remove a run and its folder, if it has them."""
        self._runs[group].pop(number, None)
        if (folder := self.folder(group, number)).exists():
            with writing(folder):
                shutil.rmtree(folder)

    def write_best(self, trial: Trial) -> None:
        example = self.plan.example
        names = example.agent_name, example.factory.recipe.id
        settings = self.plan.settings_of(trial.settings) | keep_start(self.home, example)
        config = RunConfig(settings, *names, installed_versions())
        self.home.write(lambda: write_run_config(self.home.path / BEST, config))


def require_usable(home: RunFolder) -> None:
    """A study replaces files and folders of these names, so they must be a study's."""
    path = home.path
    if (path / STUDY_FILE).is_file():
        for link in filter(Path.is_symlink, (path / group for group in GROUPS)):
            raise InputError(f"{link} is a link. To continue, put the folder itself there.")
        return
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. A study needs a folder.")
    if home.holds_run() or home.seeds:
        raise InputError(f"{path} already holds a run. Choose another folder for the study.")
    require_outside_runs(path)
    for name in (STUDY_FILE, BEST, PAGE, home.start.name, *GROUPS):
        if (path / name).exists() or (path / name).is_symlink():
            raise InputError(f"{path / name} already exists. Choose another folder for the study.")


def _read(file: Path) -> _Stored:
    text = read_text(file, _MOST_BYTES)
    try:
        content = json.loads(text)
        if isinstance(version := content["format"], int) and version > FORMAT:
            raise NewerFormatError(file, version, FORMAT)
        return _Stored.model_validate(content)
    except NewerFormatError:
        raise
    except (ValueError, RecursionError, KeyError, TypeError):
        raise _damaged(file) from None


def _require_same_request(home: Path, stored: dict[str, Any], asked: dict[str, Any]) -> None:
    for name in stored | asked:
        if name not in stored or name not in asked or stored[name] != asked[name]:
            was, now = (as_typed(each.get(name, "not given"))[:80] for each in (stored, asked))
            raise InputError(
                f"{home} holds a different study: there {name} is {was}, and here it is {now}. "
                "Repeat its command to continue it, or choose another folder."
            )


def _require_sound(file: Path, stored: _Stored, space: Space) -> None:
    """Stored settings are run, so they may be only what this request could have chosen."""
    for trial in stored.trials:
        is_inside = trial.settings.keys() == space.keys() and all(
            is_number(value) and abs(value) <= sys.float_info.max
            if isinstance(space[key], Range)
            else space[key].holds(value)
            for key, value in trial.settings.items()
        )
        if not is_inside:
            raise _damaged(file)
    runs = [run for group in stored.runs.values() for run in group]
    lacks_marks = any(run.state in ("complete", "pruned") and not run.marks for run in runs)
    if lacks_marks or [trial.number for trial in stored.trials] != list(range(len(stored.trials))):
        raise _damaged(file)


def _damaged(file: Path) -> InputError:
    return InputError(f"{file} is damaged, or is not a study's. Choose another folder.")
