"""Fast, exactly resumable deep reinforcement learning on any Gymnasium environment.

    run = stalwart.train("ppo", "CartPole-v1")
    stalwart.evaluate(run.policy).return_mean

The names here are the public interface. Each is imported at first use, so that loading a policy
or asking for help does not wait for JAX.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stalwart.distributed.worker import work as work
    from stalwart.envs.evaluation import Evaluation as Evaluation
    from stalwart.envs.evaluation import evaluate as evaluate
    from stalwart.errors import InputError as InputError
    from stalwart.errors import RunError as RunError
    from stalwart.formats.loading import load as load
    from stalwart.formats.loading import save as save
    from stalwart.formats.onnx.exporting import export as export
    from stalwart.launch.api import resume as resume
    from stalwart.launch.api import train as train
    from stalwart.launch.seeds import Runs as Runs
    from stalwart.launch.seeds import train_seeds as train_seeds
    from stalwart.policy.policy import Policy as Policy
    from stalwart.training.checking import Findings as Findings
    from stalwart.training.checking import check as check
    from stalwart.training.run import Interrupted as Interrupted
    from stalwart.training.run import Run as Run
    from stalwart.views.landscape import landscape as landscape
    from stalwart.views.playback.recording import record as record
    from stalwart.views.playback.watching import watch as watch
    from stalwart.views.plot import plot as plot

_HOMES = {
    "Evaluation": "envs.evaluation",
    "Findings": "training.checking",
    "InputError": "errors",
    "Interrupted": "training.run",
    "Policy": "policy.policy",
    "Run": "training.run",
    "RunError": "errors",
    "Runs": "launch.seeds",
    "check": "training.checking",
    "evaluate": "envs.evaluation",
    "export": "formats.onnx.exporting",
    "landscape": "views.landscape",
    "load": "formats.loading",
    "plot": "views.plot",
    "record": "views.playback.recording",
    "resume": "launch.api",
    "save": "formats.loading",
    "train": "launch.api",
    "train_seeds": "launch.seeds",
    "watch": "views.playback.watching",
    "work": "distributed.worker",
}

__all__ = list(_HOMES)

# A program can make `stalwart/Hypercube-v0` once it has imported this package. Our own command
# leaves the registration until it needs Gymnasium, which would double the time that help takes.
if not any(argument.endswith("stalwart") for argument in sys.orig_argv[1:3]):
    importlib.import_module("stalwart.envs")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("stalwart")
    if name not in _HOMES:
        raise AttributeError(f"module 'stalwart' has no attribute {name!r}")
    return getattr(importlib.import_module(f"stalwart.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
