"""An audit's proofs over time, for the limits that nothing was seen to break."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from stalwart.auditing.audit.commands import scenario_options
from stalwart.auditing.audit.findings import Level, Proof, Verdict
from stalwart.auditing.audit.sizes import Threats
from stalwart.auditing.verifying import on_the_cpu, radii_of
from stalwart.errors import InputError, RunError
from stalwart.evaluation.victims import PolicyVictim, Victim
from stalwart.scenarios.limits import Limit
from stalwart.scenarios.scenario import Scenario
from stalwart.threats.threat import Threat
from stalwart.verification.controller import Controller
from stalwart.verification.findings import Verification
from stalwart.verification.loop import Claim, ClosedLoop
from stalwart.verification.over_time import Search
from stalwart.verification.pieces import Box
from stalwart.verification.plant import Plant
from stalwart.verification.starts import start_box

# For each attempt. Counted work ends it at the same point in every audit. The time is a backstop.
_WORK, _SECONDS = 100_000, 60.0


class Attempt(NamedTuple):
    search: Search
    result: Verification


@dataclass
class LoopProver:
    """From all of the environment's starts, for its time limit, and for the stated parameters.

    Attributes:
        command: Gives the one that repeats a proof, from its options.
        shown: The attempts that are worth a picture.
    """

    victim: Victim
    scenario: Scenario
    threats: Threats | None
    budget: float
    command: Callable[[dict[str, Any]], str]
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.shown: list[Attempt] = []
        self._options = scenario_options(self.scenario, self.scenario.conditions)
        self._has_faults = bool(self._options.pop("faults"))

    def with_proof(self, verdict: Verdict, levels: list[Level]) -> Verdict:
        """The same, unless it is of a limit that held, in a loop that can be bounded."""
        index = verdict.criterion.index
        if index is None or verdict.verdict != "held" or not isinstance(self.victim, PolicyVictim):
            return verdict
        limit, eps = self.scenario.limits[index], 0.0
        try:
            best = self._attempt(limit, None)
            for level in levels if self.threats and best.result.verdict == "safe" else ():
                assert self.threats is not None
                attempt = self._attempt(limit, replace(self.threats.unit, eps=level.eps))
                if attempt.result.verdict != "safe":
                    break
                best, eps = attempt, level.eps
        except (InputError, RunError):  # `verify` says why it does not apply.
            return verdict
        if best.result.verdict != "unknown":
            self.shown.append(best)
        options = self._options | {"limits": [limit.text]}
        if eps and self.threats:
            options |= {"eps": eps, "scale": _plain(self.threats.unit.scale)}
        is_found = best.result.verdict == "unsafe" and not self._has_faults
        proof = Proof(best.result, eps, not self._has_faults, self.command(options))
        return replace(verdict, verdict="found" if is_found else verdict.verdict, proof=proof)

    @cached_property
    def _plant(self) -> Plant:
        return Plant(self.victim.factory, self.victim.task.actions, self._options["vary"])

    @cached_property
    def _starts(self) -> Box:
        return start_box(None, self._plant)

    def _attempt(self, limit: Limit, threat: Threat | None) -> Attempt:
        victim, signals = self.victim, self.scenario.signals
        assert isinstance(victim, PolicyVictim)
        with on_the_cpu():
            plant, radii = self._plant, radii_of(threat, victim, signals)
            claim = Claim.of([limit], self._starts, plant.time_limit, 0, radii)
            deadline = time.monotonic() + _SECONDS * max(self.budget, 1)
            loop = ClosedLoop(Controller(victim.policy), plant, claim, deadline)
            self.say(f"proving {limit.text}" + (f" at ε = {threat.eps:g}" if threat else ""))
            search = Search(loop, signals, _WORK * self.budget)
            return Attempt(search, search.run())


def _plain(scale: Any) -> Any:
    return scale if isinstance(scale, str) else list(scale)
