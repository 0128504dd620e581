from .auditing.attacking import Attacked as Attacked, attack as attack
from .auditing.audit.api import audit as audit
from .auditing.audit.findings import Audit as Audit
from .auditing.certifying import (
    Certificate as Certificate,
    certify as certify,
    is_certified as is_certified,
)
from .auditing.evaluating import evaluate as evaluate
from .auditing.perturbing import AttackWrapper as AttackWrapper, perturb as perturb
from .auditing.seeds import OverRuns as OverRuns
from .auditing.verifying import verify as verify
from .comparing.api import Compared as Compared, compare as compare
from .distributed.worker import work as work
from .errors import InputError as InputError, RunError as RunError
from .evaluation.episodes import Evaluation as Evaluation
from .experiment.check import Findings as Findings, check as check
from .interop.exporting import export as export
from .interop.loading import load as load, save as save
from .launch.api import resume as resume, train as train
from .launch.playback import record as record, watch as watch
from .launch.seeds import Runs as Runs, resume_seeds as resume_seeds, train_seeds as train_seeds
from .policy.policy import Policy as Policy
from .threats.threat import Threat as Threat
from .training.callbacks import Snapshot as Snapshot
from .training.run import Interrupted as Interrupted, Run as Run
from .tuning.api import Tuned as Tuned, tune as tune
from .verification.findings import Counterexample as Counterexample, Verification as Verification
from .views.landscape import landscape as landscape
from .views.plot import plot as plot

__version__: str
