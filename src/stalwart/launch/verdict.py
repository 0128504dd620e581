"""What a finished run must not leave unsaid: that it broke its limits, or ended below its start."""

import warnings

from stalwart.errors import InputError, RunError
from stalwart.experiment.cloning import Cloning
from stalwart.experiment.experiment import Experiment
from stalwart.interop.loading import load_trained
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
            f"The last policy crossed a limit, or diverged, in {ledger.violations} of "
            f"{settings.eval.episodes} episodes. That is more than risk={settings.risk:g} allows.",
            stacklevel=5,
        )
    # Runs of format 1 did not keep their start.
    if experiment.warm_start is None or not folder.start.is_file():
        return None
    from stalwart.auditing.comparison import compare_with_start  # Few runs need the attacks.

    def load(name: str) -> Policy:
        return load_trained(folder.path / name, network=experiment.agent.network, trust=True)

    display.say("Comparing the last policy with the start.")
    try:
        source = experiment.warm_start
        start = (
            source.controller(experiment.factory)
            if isinstance(source, Cloning)
            else load(folder.start.name)
        )
        comparison = compare_with_start(experiment, start, load(folder.policy.name))
    except (InputError, RunError) as error:  # The run itself is finished, and saved.
        warnings.warn(f"The run could not be compared with its start. {error}", stacklevel=5)
        return None
    if worse := comparison.warning:
        warnings.warn(
            f"{worse} {folder.best.name} holds the best policy that it evaluated, which may be its "
            "start.",
            stacklevel=5,
        )
    return comparison
