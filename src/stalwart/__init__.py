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
    from stalwart.auditing.attacking import Attacked as Attacked
    from stalwart.auditing.attacking import attack as attack
    from stalwart.auditing.audit import audit as audit
    from stalwart.auditing.certifying import Certificate as Certificate
    from stalwart.auditing.certifying import certify as certify
    from stalwart.auditing.certifying import is_certified as is_certified
    from stalwart.auditing.findings import Audit as Audit
    from stalwart.auditing.perturbing import AttackWrapper as AttackWrapper
    from stalwart.auditing.perturbing import perturb as perturb
    from stalwart.distributed.worker import work as work
    from stalwart.errors import InputError as InputError
    from stalwart.errors import RunError as RunError
    from stalwart.evaluation.episodes import Evaluation as Evaluation
    from stalwart.evaluation.episodes import evaluate as evaluate
    from stalwart.experiment.check import Findings as Findings
    from stalwart.experiment.check import check as check
    from stalwart.interop.loading import load as load
    from stalwart.interop.loading import save as save
    from stalwart.interop.onnx.exporting import export as export
    from stalwart.launch.api import resume as resume
    from stalwart.launch.api import train as train
    from stalwart.launch.playback import record as record
    from stalwart.launch.playback import watch as watch
    from stalwart.launch.seeds import Runs as Runs
    from stalwart.launch.seeds import resume_seeds as resume_seeds
    from stalwart.launch.seeds import train_seeds as train_seeds
    from stalwart.policy.policy import Policy as Policy
    from stalwart.threats.threat import Threat as Threat
    from stalwart.training.run import Interrupted as Interrupted
    from stalwart.training.run import Run as Run
    from stalwart.views.landscape import landscape as landscape
    from stalwart.views.plot import plot as plot

_HOMES = {
    "AttackWrapper": "auditing.perturbing",
    "Attacked": "auditing.attacking",
    "Audit": "auditing.findings",
    "Certificate": "auditing.certifying",
    "Evaluation": "evaluation.episodes",
    "Findings": "experiment.check",
    "InputError": "errors",
    "Interrupted": "training.run",
    "Policy": "policy.policy",
    "Run": "training.run",
    "RunError": "errors",
    "Runs": "launch.seeds",
    "Threat": "threats.threat",
    "attack": "auditing.attacking",
    "audit": "auditing.audit",
    "certify": "auditing.certifying",
    "check": "experiment.check",
    "evaluate": "evaluation.episodes",
    "export": "interop.onnx.exporting",
    "is_certified": "auditing.certifying",
    "landscape": "views.landscape",
    "load": "interop.loading",
    "perturb": "auditing.perturbing",
    "plot": "views.plot",
    "record": "launch.playback",
    "resume": "launch.api",
    "resume_seeds": "launch.seeds",
    "save": "interop.loading",
    "train": "launch.api",
    "train_seeds": "launch.seeds",
    "work": "distributed.worker",
    "watch": "launch.playback",
}

__all__ = list(_HOMES)

# A program can make `stalwart/Hypercube-v0` once it has imported this package. Our own command
# leaves the registration until it needs Gymnasium, which would double the time that help takes.
if not next((word for word in sys.orig_argv[1:] if word != "-m"), "").endswith("stalwart"):
    importlib.import_module("stalwart.envs")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("stalwart")
    if name not in _HOMES:
        raise AttributeError(f"module 'stalwart' has no attribute {name!r}")
    return getattr(importlib.import_module(f"stalwart.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
