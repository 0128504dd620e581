"""From another tool's ONNX file to a policy for an environment."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.envs.imports import missing_extra
from stalwart.errors import InputError
from stalwart.interop.refusals import errors_naming
from stalwart.policy.layers import Flatten, Network
from stalwart.policy.policy import Policy
from stalwart.policy.task import Task

try:
    from stalwart.interop.onnx.reading.acting import actor
    from stalwart.interop.onnx.reading.file import read_model
    from stalwart.interop.onnx.reading.limits import budget
    from stalwart.interop.onnx.reading.nodes import read_program
    from stalwart.interop.onnx.reading.observing import observed
    from stalwart.interop.onnx.reading.tracing import trace
except ImportError as error:
    raise missing_extra("Reading an ONNX file", "onnx") from error


def import_onnx(path: Path, env: EnvLike) -> Policy:
    with errors_naming(path):
        model = read_model(path)
    if env is None:
        raise InputError(f"{path} does not know its environment. Give it as --env, or env=.")
    factory = EnvFactory.of(env)
    with closing(factory()) as made:
        task = Task.of(made.observation_space, made.action_space)
    with errors_naming(path), _pointing_to_source(model.producer_name), budget():
        program = read_program(model)
        traced = trace(program, observed(task.observations, program.shape, factory.name))
        layers, rule = actor(traced, task.actions, program.constants, factory.name)
    return Policy(
        task=task,
        normalizer=None,
        network=Network(((Flatten(),),) * len(task.observations.images), None, layers),
        rule=rule,
        agent="onnx",
        steps=0,
        recipe=factory.recipe,
        trusted=True,  # The environment is the caller's choice, and the file names nothing.
    )


@contextmanager
def _pointing_to_source(producer: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if producer != "stalwart":
            raise
        raise InputError(f"{error}. Give the policy that stalwart exported it from") from None
