"""One process's work on a run: from opening its folder to its last checkpoint."""

import signal
from contextlib import ExitStack, closing, suppress
from typing import NamedTuple

import jax
from threadpoolctl import threadpool_limits

from stalwart.distributed.cluster import Cluster
from stalwart.distributed.runner import DistributedRunner
from stalwart.distributed.server import Server
from stalwart.envs.global_randomness import global_randomness_kept
from stalwart.experiment.experiment import Experiment
from stalwart.experiment.request import secrets_of
from stalwart.experiment.robust import describe_threat
from stalwart.launch.verdict import verdict
from stalwart.runners.base import Runner
from stalwart.runners.compilation_cache import repair_cache
from stalwart.runners.signals import Stop, StopSignals, Terminated
from stalwart.storage.checkpoints import Checkpoint
from stalwart.storage.folder import RunFolder
from stalwart.training.callbacks import Callback
from stalwart.training.comparison import Comparison
from stalwart.training.loop import Loop
from stalwart.training.observers.landscapes import LandscapeSeries
from stalwart.training.observers.live import live_views
from stalwart.training.observers.reporting import NotebookCurves, ReportPage, TensorBoardEvents
from stalwart.training.records import Ledger, Records
from stalwart.training.run import Interrupted, Run
from stalwart.views.progress import Display

OBSERVERS = ReportPage, TensorBoardEvents, NotebookCurves, LandscapeSeries


class Viewers(NamedTuple):
    """Who follows a run as it trains."""

    display: Display
    callback: Callback | None = None
    render: bool = False
    reports: bool = True  # Whether to write the report and the events, and give a verdict.


def run_session(
    experiment: Experiment,
    folder: RunFolder,
    checkpoint: Checkpoint | None,
    viewers: Viewers,
    began: float,
    cluster: Cluster | None,
    trust: bool,
) -> Run:
    """Train in `folder`, which the caller has locked, from `checkpoint` or from the start."""
    settings, ledger = experiment.settings, Ledger.of(checkpoint)
    (display, callback, render, reports), comparison = viewers, None
    repair_cache(jax.config.values["jax_compilation_cache_dir"])
    with ExitStack() as stack:
        # NumPy's threads would compete with JAX's, and its sums too depend on their number.
        stack.enter_context(threadpool_limits(1, user_api="blas"))
        with StopSignals() as signals, live_views(render) as views, suppress(Stop):
            runner: Runner
            if settings.runner == "distributed":
                server = Server(experiment, folder, display, signals, cluster)
                runner = DistributedRunner(experiment, server)
            else:
                runner = experiment.make_runner(signals, callback is not None)
            stack.callback(_close, runner, signals)
            display.say(
                f"Training {experiment.agent.name} on {experiment.factory.name} in {folder.path}: "
                f"{runner.description}; {runner.device}."
            )
            if threat := describe_threat(experiment.agent):
                display.say(threat)
            warm_start = signals.interruptible(experiment.started_warm)
            runner.start(settings.seed, checkpoint and checkpoint.arrays, warm_start)
            records = stack.enter_context(closing(Records(folder, experiment, checkpoint, began)))
            ledger = records.ledger
            if checkpoint is not None:
                checkpoint.arrays.clear()  # They may be most of the process's memory.
            with display.live(ledger.steps):
                loop = Loop(experiment, runner, records, signals, display, callback)
                loop.run([*OBSERVERS, *views] if reports else [])
            if loop.is_finished() and reports:
                _close(runner, signals)  # The environment may allow only one copy.
                with signals.interruptible, global_randomness_kept():
                    comparison = verdict(experiment, folder, ledger, display)
    run = _summarise(experiment, folder, ledger, comparison, trust)
    if signals.received is not None:
        raise Interrupted(run.path, signals.received, run)
    return run


def _close(runner: Runner, signals: StopSignals) -> None:
    """The run is saved by now, so a signal gives up on environments that block in `close`."""
    try:
        runner.close()
    except KeyboardInterrupt:
        signals.received = signals.received or signal.SIGINT
    except Terminated:
        signals.received = signals.received or signal.SIGTERM


def _summarise(
    experiment: Experiment,
    folder: RunFolder,
    ledger: Ledger,
    comparison: Comparison | None,
    trust: bool,
) -> Run:
    settings = experiment.settings
    mean, std = ledger.evaluation or (None, None)
    return Run(
        path=folder.path,
        agent=experiment.agent.name,
        env=experiment.factory.name,
        seed=settings.seed,
        runner=settings.runner,
        device=settings.device,
        steps=ledger.steps,
        episodes=ledger.episodes,
        updates=experiment.agent.source().gradient_steps(ledger.steps),
        seconds=ledger.seconds,
        steps_per_second=ledger.steps_per_second,
        return_mean=mean,
        return_std=std,
        violations=ledger.violations,
        comparison=comparison,
        _network=experiment.agent.network,
        _secrets=secrets_of(experiment),
        _trust=trust,
    )
