"""The settings of a run that do not belong to its agent, and the order in which all apply."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from stalwart.agents.base import Agent
from stalwart.agents.config import AgentConfig
from stalwart.agents.offline import OfflineAgent
from stalwart.agents.registry import AGENTS, presets
from stalwart.envs.atari.making import is_game
from stalwart.envs.atari.protocol import Atari
from stalwart.envs.factory import find_spec
from stalwart.envs.imports import absolute, names_code
from stalwart.envs.suites import is_game_in_suite, suite_of
from stalwart.errors import InputError, unknown
from stalwart.interop.datasets.location import path_of
from stalwart.interop.loading import names_controller
from stalwart.policy.task import Recipe, Task
from stalwart.settings import (
    Count,
    Listed,
    Positive,
    PositiveCount,
    Seed,
    Settings,
    as_list,
    unknown_setting,
)
from stalwart.storage.config import Tree, merge, nest
from stalwart.storage.run_config import is_python_object

DEFAULT_STEPS = 200_000
# Far from the seeds that people evaluate with, so that `best` is not chosen on their episodes.
EVALUATION_SEED = 1_000_000
ANY_GAME = "atari"  # The name of the preset for games that have none of their own.
ANY_PLANT = "plant"  # And of that for environments with continuous actions and no images,
VARIED_PLANT = "varied_plant"  # and of its counterpart under `limits`, `vary` or `faults`.


def _wrapper(value: Any) -> Any:
    """A wrapper is its name, or a mapping from its name to its arguments."""
    if isinstance(value, str):
        value = {value: {}}
    if not isinstance(value, dict):
        raise ValueError("should hold names, or mappings such as {Name: {argument: value}}")
    return {absolute(str(name)): args or {} for name, args in value.items()}


def _storable(value: Any) -> Any:
    try:
        json.dumps(value)
    except (TypeError, ValueError):
        raise ValueError(
            "should be plain data (pass a function that makes the environment)"
        ) from None
    return value


def _device(value: str) -> str:
    name = value.lower().replace("cuda", "gpu")
    if not re.fullmatch(r"auto|cpu|gpu(:\d+)?", name):
        raise ValueError("should be auto, cpu or gpu:N")
    return name


def _reference(value: str) -> str:
    if ":" not in value and not is_python_object(value):
        raise ValueError("should be file.py:function or module:function")
    return absolute(value)


def _path(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    if names_controller(value):
        return absolute(str(value))
    # Else a config could name code in a form that the check of trust does not see.
    if names_code(path := str(Path(value).expanduser().resolve())):
        raise ValueError(f"should be a policy, or a controller as file.py:Name, but it is {value}")
    return path


def _datasets(value: Any) -> Any:
    """A name with a comma in it is one name, if there is such a folder."""
    is_one = isinstance(value, str) and os.path.exists(value)  # noqa: PTH110
    names = [] if value is None else [value] if is_one else as_list(value)
    if not all(isinstance(name, str | os.PathLike | int) and str(name) for name in names):
        raise ValueError("should be the folder or the id of a Minari dataset, or a list of them")
    return [str(path_of(str(name))) for name in names]


def _limits(value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip()
        listed = as_list(text[1:-1] if text.startswith("[") and text.endswith("]") else text)
        return [item.strip("'\"") for item in listed]
    return value or ()


def _auto(value: Any) -> Any:
    return None if isinstance(value, str) and value.lower() == "auto" else value


Auto = BeforeValidator(_auto)
Maxima = Annotated[tuple[Positive, ...], Listed]
Arguments = Annotated[dict[str, Any], AfterValidator(_storable)]
Sizes = Annotated[Arguments, BeforeValidator(lambda value: {} if value is None else value)]
Wrapper = Annotated[dict[str, Arguments], BeforeValidator(_wrapper)]


class Eval(Settings):
    every: Annotated[Count | None, Auto] = None
    """Steps between evaluations: by default a tenth of the run. With 0, only the final one."""
    episodes: PositiveCount = 10
    """Episodes in each evaluation."""
    stochastic: bool = False
    """Sample the actions of evaluations, as in training, in place of taking the likeliest."""


class Checkpoints(Settings):
    every: Annotated[Count | None, Auto] = None
    """Steps between checkpoints: by default a tenth of the run. With 0, only on stopping."""


class Log(Settings):
    every: Annotated[PositiveCount | None, Auto] = None
    """Steps between rows of `progress.csv`: by default a hundredth of the run."""
    info: Annotated[tuple[str, ...], Listed] = ()
    """Fields of each episode's last `info` to record, such as `is_success`."""


class Record(Settings):
    every: Count = 0
    """Steps between videos of an evaluation episode, saved in `videos/`. With 0, none."""


class Landscape(Settings):
    every: Count = 0
    """Steps between pictures of the policy's actions and values, in `landscapes/`. 0 for none."""


class RunSettings(Settings):
    seed: Seed = 0
    """Everything random follows from it."""
    steps: PositiveCount | None = None
    """The run's total of steps over all environments, rounded up to a whole rollout."""
    episodes: PositiveCount | None = None
    """Stop with the rollout in which this many episodes have ended."""
    preset: str | None = "auto"
    """Whose tuned settings to start from: this environment's, another's by id, or `none`."""
    env: Arguments = Field(default_factory=dict)
    """`env.NAME` is an argument of the environment."""
    max_episode_steps: PositiveCount | None = None
    """Truncate episodes here, in place of the environment's own time limit."""
    wrappers: Annotated[list[Wrapper], Listed] = Field(default_factory=list)
    """Gymnasium wrappers to apply, innermost first."""
    network: Annotated[str, AfterValidator(_reference)] | None = None
    """`file.py:function` or `module:function`: your own network, in place of the hidden layers."""
    init: Annotated[str, BeforeValidator(_path)] | None = None
    """A policy to start from, or a plain controller to clone, as `file.py:Name`."""
    data: Annotated[tuple[str, ...], BeforeValidator(_datasets)] = ()
    """Minari datasets, by folder or id. bc and iql learn from them, and others fill replay."""
    limits: Annotated[tuple[str, ...], BeforeValidator(_limits)] = ()
    """Limits to keep, each written as for `--limit`."""
    risk: Annotated[Positive, Field(lt=1)] = 0.01
    """The share of episodes that may cross one of the `limits`."""
    vary: Sizes = Field(default_factory=dict)
    """`vary.NAME` is a parameter that each episode draws, as for `--vary`."""
    faults: Sizes = Field(default_factory=dict)
    """`faults.NAME` is a fault that each episode draws, as for `--fault`."""
    masks: bool = True
    """Obey the environment's action masks, if it gives any."""
    image_max: Annotated[Maxima | None, Auto] = None
    """What each image is divided by: by default its bound, or about 1 for a grid of symbols."""
    runner: Literal["auto", "compiled", "host", "distributed", "offline"] = "auto"
    """`auto` is `compiled` if the environment has an exact twin in JAX. a3c is `distributed`."""
    processes: Annotated[Count | None, Auto] = None
    """Worker processes for host environments, or 0 for none. By default, as many as save time."""
    overlap: bool = False
    """Step host environments while learning, with an actor that is one rollout behind."""
    device: Annotated[str, AfterValidator(_device)] = "auto"
    """`auto`, `cpu` or `gpu:N`. `auto` takes a GPU if JAX has one."""
    threads: Annotated[Annotated[PositiveCount, Field(le=1024)] | None, Auto] = None
    """CPU threads for learning. Sums depend on it. By default 1, or more for large networks."""
    atari: Atari = Atari()
    eval: Eval = Eval()
    checkpoint: Checkpoints = Checkpoints()
    log: Log = Log()
    landscape: Landscape = Landscape()
    record: Record = Record()

    @property
    def evaluation_seeds(self) -> range:
        """Each seed's run has its own, so that the spread between runs includes their noise."""
        first = EVALUATION_SEED + self.seed * self.eval.episodes % 10**9
        return range(first, first + self.eval.episodes)

    def recipe(self, env_id: str | None) -> Recipe:
        atari = self.atari.model_dump(mode="json") if is_atari(env_id) else {}
        if not atari and self.atari != Atari():
            name = env_id or "an environment that a function makes"
            raise InputError(f"atari.* is for the ids of Atari games, not for {name}.")
        return Recipe(env_id, self.env, self.max_episode_steps, self.wrappers, atari)


class Layers(NamedTuple):
    """Where settings come from. Each lies over those before it, and all over the defaults."""

    agent: type[Agent]
    env_id: str | None
    preset: Tree
    implied: Tree  # By the environment, by `init`, or by `robust.scale`.
    given: Tree

    @classmethod
    def of(cls, agent: type[Agent], env_id: str | None, given: Tree) -> "Layers":
        preset = _preset(agent, env_id, given.get("preset", "auto"))
        known = RunSettings.model_fields.keys() | agent.Config.model_fields.keys()
        for key in given.keys() - known:
            raise _unknown(agent, key, given[key])
        return cls(agent, env_id, {}, {}, given)._with_preset(preset)

    def fitted_to(self, task: Task, method: str | None) -> "Layers":
        """With the presets that depend on the spaces, and on the `method` of robust training."""
        choice, has_images = self.given.get("preset", "auto"), bool(task.observations.images)
        preset, general = _preset(self.agent, self.env_id, choice), {}
        if _is_auto(choice) and not (preset or has_images or task.actions.choices):
            has_scenario = any(self.given.get(key) for key in ("limits", "vary", "faults"))
            general = nest(presets(self.agent).get(VARIED_PLANT if has_scenario else ANY_PLANT, {}))
        if method and not (has_images or _is_none(choice)):
            known = presets(self.agent, "robust")
            name = f"{method} {_preset_name(self.env_id) if _is_auto(choice) else choice}"
            hardened = nest(known.get(name, known.get(method, {})))
            steps = (preset | general).get("steps", DEFAULT_STEPS) * hardened.pop("longer", 1)
            general = merge(general | {"steps": round(steps)}, hardened)
        if "gamma" in self.given:
            general.pop("gamma_final", None)
        return self._with_preset(merge(preset, general))

    def _with_preset(self, preset: Tree) -> "Layers":
        config, given = self.agent.Config, self.given
        if issubclass(self.agent, OfflineAgent):
            preset.setdefault("steps", self.agent.default_steps)
        if not is_atari(self.env_id):
            preset.pop("atari", None)
        if given.get("episodes") is not None:
            preset.pop("steps", None)
        # A subclass's own defaults are often its point, so they count as chosen, over the preset.
        own = config.own_defaults()
        preset = {key: value for key, value in preset.items() if key not in own}
        own = {key: value for key, value in own.items() if not isinstance(value, Settings)}
        return self._replace(preset=config.adapt_preset(preset, own | given) | own)

    def implying(self, settings: Tree) -> "Layers":
        return self._replace(implied=merge(self.implied, settings))

    def resolve(self) -> tuple[RunSettings, AgentConfig]:
        return _with_periods(RunSettings.parse(self._values_for(RunSettings))), self.config()

    def config(self) -> AgentConfig:
        return self.agent.Config.parse(self._values_for(self.agent.Config))

    def _values_for(self, group: type[Settings]) -> Tree:
        values = merge(merge(self.preset, self.implied), self.given | {"preset": None})
        return {key: value for key, value in values.items() if key in group.model_fields}


def _preset(agent: type[Agent], env_id: str | None, choice: Any) -> Tree:
    known = presets(agent) | presets(agent, "atari")
    if _is_auto(choice):
        general = known.get(ANY_GAME, {}) if is_atari(env_id) else {}
        return nest(known.get(str(env_id), known.get(_preset_name(env_id), general)))
    if _is_none(choice):
        return {}
    if str(choice) not in known:
        raise unknown(f"{agent.name} preset", str(choice), known)
    return nest(known[choice])


def _is_auto(choice: Any) -> bool:
    return choice is True or str(choice).lower() == "auto"


def _is_none(choice: Any) -> bool:
    return not choice or str(choice).lower() == "none"


def _preset_name(env_id: str | None) -> str:
    """A suite's port of one of Gymnasium's tasks takes that task's preset."""
    return str(env_id).removeprefix(f"{suite_of(env_id) or 'ale_py'}:")


def is_atari(env_id: str | None) -> bool:
    try:
        if env_id and suite_of(env_id):
            return is_game_in_suite(env_id)
        return env_id is not None and is_game(find_spec(env_id))
    except InputError:  # Making the environment will say what is wrong with its id.
        return False


def _unknown(agent: type[Agent], key: str, value: Any) -> InputError:
    if owners := [name for name, other in AGENTS.items() if key in other.Config.model_fields]:
        return InputError(f"{key} is a setting of {', '.join(owners)}, but not of {agent.name}.")
    dotted = f"{key}.{next(iter(value))}" if isinstance(value, dict) else key
    return unknown_setting(dotted, [*RunSettings.dotted_keys(), *agent.Config.dotted_keys()])


def _with_periods(settings: RunSettings) -> RunSettings:
    steps = settings.steps or (None if settings.episodes else DEFAULT_STEPS)
    # For a run counted in episodes this is a guess, which only sets how often things are saved.
    length = steps or min(200 * (settings.episodes or 0), 10**9)
    periods = {
        name: group.with_changes(every=-(-length // parts))
        for name, parts in (("eval", 10), ("checkpoint", 10), ("log", 100))
        if (group := getattr(settings, name)).every is None
    }
    return settings.with_changes(steps=steps, **periods)
