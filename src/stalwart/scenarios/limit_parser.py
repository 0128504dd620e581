"""From the text of a limit to a `Limit`. Nothing in the text is ever evaluated."""

import math
import re
from dataclasses import replace
from typing import NoReturn, TypeAlias

import numpy as np

from stalwart.errors import InputError, nearest
from stalwart.scenarios.limits import Limit
from stalwart.scenarios.signals import Signal, Signals

MOST_CHARACTERS = 1_000
MOST_NESTED = 20

Linear: TypeAlias = dict[Signal | None, float]
"""The coefficient of each signal, and under None the constant."""

_NUMBER = r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_INFO = r"""info(?:\.(\w+(?:\.\w+|\[\d+\])*)|\[["']([^"']+)["']\])"""
_WORD = r"[^\W\d][\w.]*(\[[^\]]*\])*"


def parse_limit(text: str, signals: Signals) -> Limit:
    if not isinstance(text, str):
        raise InputError(f"A limit must be text, such as 'obs[1]<=357', not {text!r:.60}.")
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"A limit may have {MOST_CHARACTERS:,} characters, not {len(text):,}.")
    return _with_reachable_bound(_Parser(text.strip(), signals).limit(), signals)


def _with_reachable_bound(limit: Limit, signals: Signals) -> Limit:
    """The float32 nearest to 0.4 is above it, yet an action clipped to 0.4 has crossed nothing."""
    (signal, coefficient), *others = limit.terms
    flat = {"obs": signals.observations, "action": signals.actions}.get(signal.source)
    is_plain = not others and not limit.offset and abs(coefficient) == 1
    if not (is_plain and flat and flat.is_float32[signal.entry] and abs(limit.bound) < 1e38):
        return limit
    bounds = limit.bound, float(np.float32(limit.bound))
    return replace(limit, bound=max(bounds) if limit.is_upper else min(bounds))


class _Parser:
    """Recursive descent. Each method reads the part that it is named for."""

    def __init__(self, text: str, signals: Signals) -> None:
        self._text, self._known, self._at, self._depth = text, signals.by_name, 0, 0
        self._signals = signals

    def limit(self) -> Limit:
        is_absolute = bool(self._take(r"abs\s*\("))
        linear = self._sum()
        if is_absolute:
            self._expect(r"\)", ")")
        left = self._text[: self._at].strip()
        is_upper = self._expect("<=|>=|≤|≥", "<= or >=") in ("<=", "≤")
        sign = -1 if self._take(r"[-−]") else 1
        bound = sign * float(self._expect(rf"\+?{_NUMBER}", "a number"))
        self._expect("$", "the end")
        offset = linear.pop(None, 0.0)
        terms = tuple((signal, size) for signal, size in linear.items() if signal and size)
        limit = Limit(self._text, left, terms, offset, is_absolute, is_upper, bound)
        if not all(map(math.isfinite, (bound, offset, *linear.values()))):
            self._fail("holds a number that is too large", 0)
        if not terms:
            self._fail("depends on no signal", 0)
        if not limit.is_of_episode and limit.sources & {"return", "length", "sum"}:
            self._fail("mixes signals of one step with those of the whole episode", 0)
        return limit

    def _sum(self) -> Linear:
        total = self._product()
        while operator := self._take(r"[-+−]"):
            for signal, size in _scaled(self._product(), 1 if operator == "+" else -1).items():
                total[signal] = total.get(signal, 0) + size
        return total

    def _product(self) -> Linear:
        product = self._factor()
        while operator := self._take(r"[*/×]"):
            at, factor = self._at - 1, self._factor()
            if operator != "/" and product.keys() == {None}:
                product, factor = factor, product
            if factor.keys() != {None}:
                self._fail("is not linear: a signal may only be scaled by a number", at)
            if operator == "/" and not factor[None]:
                self._fail("divides by 0", at)
            product = _scaled(product, 1 / factor[None] if operator == "/" else factor[None])
        return product

    def _factor(self) -> Linear:
        if signal := self._named():
            return {signal: 1.0}
        if number := self._take(_NUMBER):
            return {None: float(number)}
        if not (opening := self._take(r"[-+−(]")):
            return {self._from_info(): 1.0}
        self._depth += 1
        if self._depth > MOST_NESTED:
            self._fail(f"is nested more than {MOST_NESTED} deep", self._at - 1)
        inner = self._sum() if opening == "(" else self._factor()
        if opening == "(":
            self._expect(r"\)", ")")
        self._depth -= 1
        return _scaled(inner, -1 if opening in "-−" else 1)

    def _named(self) -> Signal | None:
        """The longest name that fits, since names may hold spaces and signs."""
        self._take("")
        for end in range(len(self._text), self._at, -1):
            signal = self._known.get(self._text[self._at : end])
            if signal and not re.match(r"[\w.\[]", self._text[end:]):
                is_total = signal.source in ("return", "length")
                if is_total and (feature := self._signals.feature_named(signal.source)):
                    self._fail(f"may mean the episode's total or the feature {feature}", self._at)
                self._at = end
                return signal
        return None

    def _from_info(self) -> Signal:
        is_sum = bool(self._take(r"sum\s*\("))
        if match := re.fullmatch(_INFO, self._take(_INFO)):
            if is_sum:
                self._expect(r"\)", ")")
            return Signal("sum" if is_sum else "info", key=match[1] or match[2])
        at = self._at
        if is_sum:
            self._fail("needs info.KEY", at)
        if self._take(r"abs\s*\("):
            self._fail("may have abs() only around the whole left side", at)
        word = self._expect(_WORD, "a signal or a number")
        guess = nearest(word, self._known)
        examples = ", ".join(
            [*self._signals.names[:8], "action[0]", "info.KEY", "return", "length"]
        )
        cure = f"Did you mean {guess!r}?" if guess else f"Signals include {examples}."
        raise InputError(f"The limit {self._text!r} names no signal with {word!r}. {cure}")

    def _take(self, pattern: str) -> str:
        """Skip any spaces. Then read what matches, or give nothing."""
        self._at = len(self._text) - len(self._text[self._at :].lstrip())
        match = re.compile(pattern).match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _expect(self, pattern: str, wanted: str) -> str:
        self._take("")
        if not re.compile(pattern).match(self._text, self._at):
            self._fail(f"needs {wanted}", self._at)
        return self._take(pattern)

    def _fail(self, problem: str, at: int) -> NoReturn:
        raise InputError(
            f"The limit {problem}, at character {at + 1}:\n  {self._text}\n  {' ' * at}^"
        )


def _scaled(linear: Linear, factor: float) -> Linear:
    return {signal: factor * size for signal, size in linear.items()}
