"""What a finished run must not leave unsaid: that it broke its limits, or ended below its start."""

import warnings

from stalwart.errors import InputError
from stalwart.experiment.cloning import Cloning
from stalwart.experiment.experiment import Experiment
from stalwart.interop.loading import load_trained
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.policy import Policy
from stalwart.storage.folder import RunFolder
from stalwart.training.comparison import Comparison
from stalwart.training.records import Ledger
from stalwart.views.progress import Display


def verdict(
    experiment: Experiment, folder: RunFolder, ledger: Ledger, display: Display
) -> Comparison | None:
    """Warns of either. A run from `init` also gives its comparison."""
    settings = experiment.settings
    if (ledger.violations or 0) > settings.risk * settings.eval.episodes:
        warnings.warn(
            f"The last policy crossed a limit in {ledger.violations} of {settings.eval.episodes} "
            f"episodes, which is more than risk={settings.risk:g} allows. More steps may help.",
            stacklevel=4,
        )
    # Runs of format 1 did not keep their start.
    if experiment.warm_start is None or not folder.start.is_file():
        return None
    from stalwart.auditing.comparison import compare_with_start  # Few runs need the attacks.

    def load(name: str) -> Policy:
        return load_trained(folder.path / name, network=experiment.agent.network, trust=True)

    start: AnyPolicy = load(folder.start.name)
    if isinstance(experiment.warm_start, Cloning):
        try:
            start = experiment.warm_start.original(experiment.factory)
        except InputError as error:
            warnings.warn(f"The run's start is taken to be its clone. {error}", stacklevel=4)
    display.say("Comparing the last policy with the start.")
    comparison = compare_with_start(experiment, start, load(folder.policy.name))
    if worse := list(comparison.lines(only_worse=True)):
        warnings.warn(
            f"The run ended worse than it began. {' '.join(worse)} {folder.best.name} holds the "
            "best policy that it evaluated, which may be its start.",
            stacklevel=4,
        )
    return comparison
