"""An audit's summary over the runs of each folder of seeds."""

from collections.abc import Mapping, Sequence

from stalwart.auditing.audit.assessing import Assessed
from stalwart.auditing.audit.findings import Experiment
from stalwart.auditing.audit.lineup import Entrant
from stalwart.evaluation.aggregates import Sample
from stalwart.policy.controller import Controller


def experiments_of(
    entrants: Mapping[str, Entrant], assessed: Sequence[Assessed]
) -> list[Experiment]:
    """One for each policy or folder that was named, if any of them is a folder."""
    if not any(each.folder for each in entrants.values()):
        return []
    groups: dict[str, list[Assessed]] = {}
    for (label, entrant), each in zip(entrants.items(), assessed, strict=True):
        groups.setdefault(entrant.folder or label, []).append(each)
    samples = {
        label: Sample.of(
            [[outcome.total for outcome in run.outcomes] for run in runs],
            not isinstance(entrants[runs[0].assessment.label].victim.policy, Controller),
        )
        for label, runs in groups.items()
    }
    first, experiments = next(iter(groups)), []
    for label, runs in groups.items():
        found = [run.assessment for run in runs]
        # Divergence cuts an episode's costs short.
        is_whole = not any(run.assessment.score.diverged for run in (*runs, *groups[first]))
        difference = samples[label].less(samples[first]) if is_whole and label != first else None
        held = sum(bool(p.verdicts) and all(v.verdict == "held" for v in p.verdicts) for p in found)
        labels, sizes = [each.label for each in found], [each.breaks_at for each in found]
        experiments.append(Experiment(label, labels, samples[label].iqm(), difference, held, sizes))
    return experiments
