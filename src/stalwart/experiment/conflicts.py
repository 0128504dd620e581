"""What a run must do if copies of its environment cannot be open at once."""

from collections.abc import Callable

from gymnasium.vector import VectorEnv

from stalwart.envs.copies import can_coexist, find_conflict, find_conflict_within
from stalwart.envs.factory import EnvFactory
from stalwart.envs.survey import Survey
from stalwart.experiment.settings import RunSettings


def keeps_copies_apart(
    factory: EnvFactory,
    seen: Survey,
    envs: int,
    settings: RunSettings,
    refuse: Callable[[str], None],
) -> bool:
    """Whether copies conflict, in a run that keeps them apart. One that cannot is refused."""
    is_distributed = settings.runner == "distributed"
    if isinstance(seen.source, VectorEnv):
        if cause := find_conflict_within(factory, seen):
            refuse(f"In this vector, {cause}. Pass a single one, with envs=1.")
            return False
        return not can_coexist(factory, seen)
    if envs == 1 and not is_distributed:
        return not can_coexist(factory, seen)
    if (cause := find_conflict(factory, seen)) is None:
        return False
    has_process_each = envs == 1 if is_distributed else (settings.processes or 0) >= envs
    if not has_process_each:
        more = f", or processes={envs} if each process has its own simulator"
        refuse(f"envs is {envs}, but {cause}. Set envs=1{'' if is_distributed else more}.")
        return False
    if cause := find_conflict(factory, seen, across_processes=True):
        cure = "Train a2c with envs=1" if is_distributed else "Set envs=1"
        refuse(f"Even in separate processes, {cause}. {cure}.")
        return False
    return True
