"""Putting one environment into the state of another, for attacks that try things out.

The state is pickled whole, so that what two attributes share stays shared. No proof rests on this:
an attack that plans on a copy is still scored in the original.
"""

import copy
import io
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import closing
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence

from stalwart.auditing.randomness import SharedGenerators, has_sticky_actions
from stalwart.envs.conforming import Conforming
from stalwart.envs.factory import Env
from stalwart.envs.fmu.ports import Inputs
from stalwart.envs.fmu.simulation import Simulation, StepError
from stalwart.envs.fmu.variables import Variables
from stalwart.envs.readings import as_reward
from stalwart.errors import EnvError, InputError, NonFiniteError
from stalwart.evaluation.arena import Arena, open_arena
from stalwart.evaluation.victims import RandomActions, Victim
from stalwart.scenarios.conditions import Condition
from stalwart.scenarios.flat import Flat
from stalwart.scenarios.limits import Limit
from stalwart.scenarios.parameters import Parameter
from stalwart.scenarios.scenario import Scenario
from stalwart.scenarios.signals import Signals

TRIAL_STEPS = 60

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_PLAIN = {str, int, float, bool, type(None), tuple, bytes}
_UNCHANGING = (
    type,
    CodeType,
    ModuleType,
    EnvSpec,
    jax.Array,
    Scenario,
    Condition,
    Parameter,
    Limit,
    Flat,
    Signals,
    Inputs,
    Variables,
)
_FOR_RENDERING = ("Surface", "Clock", "MujocoRenderer")  # By name: their packages are optional.


def copy_state(source: Env, target: Env, noise: np.random.Generator | None = None) -> None:
    """`source` may have more wrappers than `target`, such as one that records it.

    With `noise`, the copy's generators are seeded from that, so that it does not foresee the luck
    of the original.
    """
    sources = dict(_layers(source))
    # A `Conforming` has no state, and an environment that the user made lacks it.
    targets = {key: layer for key, layer in _layers(target) if not isinstance(layer, Conforming)}
    if missing := [name for name, _ in targets.keys() - sources.keys()]:
        raise InputError(
            f"The copies have a {missing[0]} that the environment lacks. Give copies= a function "
            "that makes the same environment."
        )
    stand_ins, inner = {}, target.unwrapped
    for key, layer in sources.items():
        stand_ins[id(layer)] = inner = targets.get(key, inner)
    stand_ins |= _copied_simulator(source.unwrapped, target.unwrapped)
    file = io.BytesIO()
    _Pickler(file, stand_ins, noise).dump([vars(sources[key]) for key in targets])
    file.seek(0)
    for layer, state in zip(targets.values(), _Unpickler(file, stand_ins).load(), strict=True):
        if "render_mode" in state:
            state["render_mode"] = layer.render_mode
        layer.__dict__ = state | {name: v for name, v in vars(layer).items() if _renders(v)}


def copy_episode(
    source: Arena, index: int, target: Arena, row: int, noise: np.random.Generator
) -> None:
    """`copy_state`, with all that an arena holds of the episode but its return."""
    copy_state(source.envs[index], target.envs[row], noise)
    target.memories[row] = source.victim.copy_memory(source.memories[index])
    target.lengths[row] = source.lengths[index]
    pairs = (target.observation, source.observation), (target.exact or {}, source.exact or {})
    for ours, theirs in pairs:
        for key in ours:
            ours[key][row] = theirs[key][index]


def obstacle_in_fmu(victim: Victim) -> str | None:
    """Why an FMU's state cannot be copied: it says so, or it says otherwise and fails the trial."""
    if victim.factory.is_built_in:
        return None
    with closing(victim.factory()) as env:
        parts = vars(env.unwrapped).values()
        models = [part.model for part in parts if isinstance(part, Simulation)]
    return (models[0].obstacle_to_copies or obstacle(victim)) if models else None


def obstacle(victim: Victim) -> str | None:
    """Why copies of the environment cannot stand for it, if a short trial shows that."""
    victim = RandomActions(victim.factory, seed=0)
    with open_arena(victim, 1) as arena, closing(victim.factory()) as other:
        [env] = arena.envs
        other.reset(seed=1)
        shared, is_sticky = SharedGenerators(), has_sticky_actions(env)
        for step in range(TRIAL_STEPS):
            if not arena.live:
                arena.reset(0, step)
            [action] = arena.act(arena.observation)
            before, outcomes = shared.states(), []
            try:
                for _ in range(2):  # Twice, so that whatever is not copied falls out of step.
                    copy_state(env, other)
                    outcomes.append(copy.deepcopy(other.step(copy.deepcopy(action))[:4]))
            except StepError:
                pass  # No obstacle, as long as the original fails too.
            except Exception as error:
                return f"its state cannot be copied ({error!r:.80})"
            is_noisy = is_sticky or shared.states() != before
            if not (_steps_alike(arena, action, outcomes) or is_noisy):
                return "a copy of its state does not step as the original does"
    return None


def _steps_alike(arena: Arena, action: Any, outcomes: list[Any]) -> bool:
    """Steps the original. `outcomes` are those of two copies, less any whose solver failed."""
    try:
        [reward] = arena.step([action])
    except (NonFiniteError, EnvError) as error:
        is_solver = isinstance(error.__cause__, StepError)
        if isinstance(error, EnvError) and not is_solver:
            raise
        arena.live = []  # Random actions may well make a plant diverge, or its solver fail.
        return not (is_solver and outcomes)
    if len(outcomes) < 2 or not data_equivalence(outcomes[0], outcomes[1], exact=True):
        return False
    observation, paid, *_ = outcomes[0]
    seen = arena.victim.task.observations.gather(observation)
    is_alike = all(np.array_equal(seen[key], arena.observation[key][0]) for key in seen)
    return is_alike and reward == as_reward(paid)


def _layers(env: Env) -> Iterator[tuple[tuple[str, int], Env]]:
    """Innermost first, each by its class and how many of that class are within it."""
    inner = list(_layers(env.env)) if isinstance(env, gymnasium.Wrapper) else []
    yield from inner
    kind = type(env).__name__
    yield (kind, sum(name == kind for (name, _), _ in inner)), env


def _copied_simulator(source: Env, target: Env) -> dict[int, Any]:
    """MuJoCo, ALE and FMUs take the state in place, which is far quicker than making them anew."""
    stand_ins = {}
    for name, theirs in vars(source).items():
        kind, ours = type(theirs).__name__, vars(target).get(name, ())
        if isinstance(theirs, Simulation):
            ours.take_state(theirs)
        elif kind == "ALEInterface":
            ours.restoreState(theirs.cloneState())
        elif kind == "MjData":
            # All of it: rewards read positions that a step leaves behind, and a forward pass moves.
            sys.modules["mujoco"].mj_copyData(ours, theirs.model, theirs)
        elif kind == "MjModel" and not type(source).__module__.startswith("gymnasium."):
            ours = copy.copy(theirs)  # Only Gymnasium's own tasks are known to leave it as it is.
        elif kind != "MjModel":
            continue
        stand_ins[id(theirs)] = ours
    return stand_ins


def _renders(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ in _FOR_RENDERING and kind.__module__.startswith(("pygame", "gymnasium"))


class _Pickler(pickle.Pickler):
    """`stand_ins` are the objects, by id, to put in place of others. It adds to them."""

    def __init__(
        self, file: io.BytesIO, stand_ins: dict[int, Any], noise: np.random.Generator | None
    ) -> None:
        super().__init__(file)
        self._stand_ins, self._noise = stand_ins, noise

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in _PLAIN:  # Most of a state, so they are let through first.
            return None
        if id(value) not in self._stand_ins:
            if self._noise is not None and type(value) in _GENERATORS:
                is_new_style = type(value) is np.random.Generator
                make = np.random.default_rng if is_new_style else type(value)
                self._stand_ins[id(value)] = make(int(self._noise.integers(2**31)))
            elif _is_unchanging(value):
                self._stand_ins[id(value)] = value
            else:
                return None
        return id(value)

    def reducer_override(self, value: Any) -> Any:
        if _is_view(value):
            offset = value.ctypes.data - value.base.ctypes.data
            return np.ndarray, (value.shape, value.dtype, value.base, offset, value.strides)
        if isinstance(value, EzPickle):  # It would pickle only the arguments that made it.
            return object.__new__, (type(value),), vars(value), None, None, _set_attributes
        if type(value) is FunctionType:
            self._stand_ins.setdefault(id(value.__globals__), value.__globals__)
            parts = value.__code__, value.__globals__, value.__name__, value.__defaults__
            slots = {"__kwdefaults__": value.__kwdefaults__}
            return FunctionType, (*parts, value.__closure__), (vars(value), slots)
        if type(value) is CellType:  # Filled afterwards, since it may hold its own function.
            return CellType, (), [value.cell_contents], None, None, _fill_cell
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, stand_ins: dict[int, Any]) -> None:
        super().__init__(file)
        self._stand_ins = stand_ins

    def persistent_load(self, key: int) -> Any:
        return self._stand_ins[key]


def _is_unchanging(value: Any) -> bool:
    if type(value) is FunctionType:
        return value.__closure__ is None
    if isinstance(value, gymnasium.Space):  # Slow to copy, and only a generator would change.
        return getattr(value, "_np_random", None) is None
    is_compiled = type(value).__name__ == "PjitFunction"
    return is_compiled or isinstance(value, _UNCHANGING) or _renders(value)


def _is_view(value: Any) -> bool:
    if type(value) is not np.ndarray or type(value.base) is not np.ndarray:
        return False
    return value.base.flags.forc and value.size > 0 and not value.dtype.hasobject


def _set_attributes(value: object, attributes: dict[str, Any]) -> None:
    vars(value).update(attributes)


def _fill_cell(cell: CellType, contents: list[Any]) -> None:
    [cell.cell_contents] = contents
