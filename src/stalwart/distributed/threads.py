"""Workers in the learner's own process, which can then share its few connections to a simulator."""

import math
import threading
from contextlib import closing, suppress

from stalwart.distributed.link import Link
from stalwart.distributed.worker import Worker
from stalwart.envs import payload
from stalwart.envs.tcp.simulators import Simulators
from stalwart.runners.signals import StopSignals
from stalwart.views.progress import Display


class ThreadLauncher:
    place, is_prompt = "local", True

    def __init__(
        self, address: str, payload: bytes, simulators: Simulators, signals: StopSignals
    ) -> None:
        self._address, self._payload = address, payload
        self._simulators, self._signals = simulators, signals
        self._workers: dict[str, tuple[threading.Thread, Link]] = {}

    def start(self, name: str) -> None:
        link = Link(self._address, None, patience=math.inf)
        thread = threading.Thread(target=self._work, args=(link, name), name=name, daemon=True)
        self._workers[name] = thread, link
        thread.start()

    def kill(self, name: str) -> None:
        self._workers[name][1].call_off()

    def take_deaths(self) -> dict[str, str]:
        return {}  # A thread ends only after telling the learner why.

    def close(self) -> None:
        """A wait for the simulator ends at its timeout, or at a signal."""
        for name in self._workers:
            self.kill(name)
        for thread, _ in self._workers.values():
            while thread.is_alive():
                thread.join(0.2)
                if self._signals.received is not None:
                    self._simulators.cut_off()

    def _work(self, link: Link, name: str) -> None:
        with closing(link), suppress(Exception):  # The learner has been told of any error.
            objects = payload.unwrap(self._payload)
            Worker(link, name, objects, is_trusting=True, display=Display()).run()
