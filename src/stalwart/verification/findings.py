"""What `verify` finds."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from stalwart.formatting import count, down, reading
from stalwart.scenarios.limits import Limit

OUT_OF_TIME = "the time ran out"
TOO_WIDE = "the bounds stay too wide, however the rest is split"


@dataclass(frozen=True)
class Counterexample:
    """A failure that was played again, by `Policy.act` and any real environment.

    Attributes:
        limit: The one that is crossed, and `value` its left side, or None if that is not finite.
        observation: Over a region, the one that the policy fails at, and `action` what it does.
        mask: And the action mask, and `memory` the history, if the policy has those.
        start: Over time, the first state, flattened.
        step: After how many steps the limit is crossed.
        vary: The size of each parameter that was given, as `vary` takes it.
        errors: With sensor error: for each step, what is added to the flattened observation.
        keys: With noise: for each step, the seed of the `jax.random.key` that `step` is given.
    """

    limit: str
    value: float | None
    observation: Any = None
    action: Any = None
    mask: list[float] | None = None
    memory: list[float] | None = None
    start: list[float] | None = None
    step: int | None = None
    vary: dict[str, str] = field(default_factory=dict)
    errors: list[list[float]] | None = field(default=None, repr=False)
    keys: list[int] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        reaches = "is not finite" if self.value is None else f"reaches {reading(self.value)}"
        if self.start is None:
            parts = {"observation": self.observation, "mask": self.mask, "history": self.memory}
            inputs = (f"the {name} {_short(x)}" for name, x in parts.items() if x is not None)
            return (
                f"At {' and '.join(inputs)}, the action is {_short(self.action)}, and the left "
                f"side of {self.limit} {reaches}."
            )
        causes = [f"{name}={size}" for name, size in self.vary.items()]
        causes += ["the sensor errors"] * bool(self.errors) + ["the random keys"] * bool(self.keys)
        given = f", with {' and '.join(causes)}" * bool(causes)
        given += " that --json lists" * bool(self.errors or self.keys)
        return (
            f"From the start {','.join(map(repr, self.start))}{given}, the left side of "
            f"{self.limit} {reaches} after {count(self.step or 0, 'step')}."
        )


@dataclass(frozen=True)
class Verification:
    """Printing it gives the answer in plain words.

    Attributes:
        verdict: `safe` if the `claim` is proven, and `unsafe` if there is a `counterexample`.
        claim: What was to be proven, as a sentence.
        proven_share: Of the set's volume. It is 1 only if the verdict is `safe`.
        pieces: How many the proven share is in.
        unknown_because: Why there is no other verdict.
        worst: If it is safe: for each limit of each step, a value that its left side never passes.
        return_floor: If it is safe over time, a return that no episode goes below.
        fewest_steps: And how long each episode lasts at least. Limits apply only until one ends.
    """

    verdict: Literal["safe", "unsafe", "unknown"]
    claim: str
    proven_share: float
    pieces: int
    counterexample: Counterexample | None = None
    unknown_because: str | None = None
    worst: dict[str, float] = field(default_factory=dict)
    steps: int | None = None
    return_floor: float | None = None
    fewest_steps: int | None = None
    seconds: float = 0.0

    @classmethod
    def of(
        cls, claim: str, share: float, pieces: int, found: Counterexample | None, doubt: str | None
    ) -> "Verification":
        if not (found or doubt):
            return cls("safe", claim, 1.0, int(pieces))
        share = min(float(share), math.nextafter(1, 0))
        if found:
            return cls("unsafe", claim, share, int(pieces), found)
        return cls("unknown", claim, share, int(pieces), unknown_because=doubt)

    def __str__(self) -> str:
        return "\n".join([f"{self.verdict.upper()}. {self.headline}", *self.details()])

    @property
    def headline(self) -> str:
        opening = {"safe": "proven that", "unsafe": "false that", "unknown": "undecided whether"}
        return f"It is {opening[self.verdict]} {self.claim}."

    def details(self) -> Iterator[str]:
        if self.counterexample:
            yield str(self.counterexample)
        if self.unknown_because:
            share = f"{min(down(self.proven_share, 4), 0.9999):.2%}"
            yield (
                f"It is proven for {share} of the set, and no failure was found: "
                f"{self.unknown_because}."
            )
        for limit, value in self.worst.items():
            yield f"The left side of {limit} never passes {reading(value)}."
        if self.fewest_steps != self.steps and self.fewest_steps is not None:
            yield (
                f"An episode may end after as few as {count(self.fewest_steps, 'step')}, and the "
                "limits apply only until it does. To rule that out, add a limit on length."
            )
        if self.return_floor is not None:
            yield f"The return over those steps is at least {down(self.return_floor, 2):,.2f}."


def holding(limits: Sequence[Limit]) -> str:
    return f"{' and '.join(each.text for each in limits)} hold{'s' * (len(limits) == 1)}"


def _short(numbers: Any) -> str:
    text = re.sub(r"[\d.]{10,}", lambda match: f"{float(match[0]):.9g}", str(numbers))
    return text if len(text) <= 400 else "that --json lists"
