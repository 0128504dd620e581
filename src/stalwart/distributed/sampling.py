"""An `Evaluator`'s helpers, on a Ray cluster."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from stalwart.distributed.addresses import ray_address
from stalwart.distributed.cluster import Cluster, joined, ray_cause
from stalwart.evaluation.episodes import Evaluation
from stalwart.evaluation.player import HelpingPlayer
from stalwart.evaluation.sampler import Remote
from stalwart.processes import ChildDiedError

_SECONDS_BETWEEN_LOOKS = 0.1


@contextmanager
def ray_helpers(address: str | None, most: int | None) -> Iterator[Remote | None]:
    """By default, one for each of the cluster's cores."""
    with joined(ray_address(address)) as cluster:
        if cluster is None:
            yield None
        else:
            cores = int(cluster.ray.cluster_resources().get("CPU", 0))
            yield Remote(cores if most is None else most, partial(_RayHelper, cluster))


class _RayHelper:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._actor = cluster, cluster.place(_RayPlayer)

    def ask(self, question: bytes, is_called_off: Callable[[], bool]) -> Evaluation | None:
        try:
            call = self._actor.answer.remote(question)
            while not is_called_off():
                if self._cluster.finished([call], _SECONDS_BETWEEN_LOOKS):
                    return self._cluster.ray.get(call)
        except Exception as error:
            raise ChildDiedError(ray_cause(error)) from error
        raise InterruptedError

    def close(self) -> None:
        self._cluster.kill(self._actor)


class _RayPlayer(HelpingPlayer):
    def __init__(self) -> None:
        # Ray's handler raises `SystemExit`, which would be taken for the environment's failure.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
