"""Sets in which a discrete action is in doubt: they branch, or their options are joined."""

from dataclasses import dataclass

import numpy as np

from stalwart.affine.form import Form, Symbols, blend, joined, under_guard, where

# A set branches on its options only if they land it this many of its own widths apart.
_FAR_APART = 2.0
# Where options are joined: how many times over the choice may be taken to undo its guard in a step,
# which at 2 would oscillate for ever, and how much error the guard's own doubt may add.
_FEEDBACK, _ADDED_ERROR = 1.6, 0.35


@dataclass
class Options:
    """What each option makes of a batch of sets.

    Attributes:
        state: The sets, and `guards` those of the controller's decision in them.
        possible: For each row and option, whether it may be taken.
        cases: For each option that may be in any row, a vector that begins with the next state.
    """

    state: Form
    guards: Form
    possible: np.ndarray
    cases: dict[int, Form]

    def resolved(self, owners: np.ndarray, most: int, symbols: Symbols) -> tuple[Form, np.ndarray]:
        """Up to `most` rows for each of the `owners`, and which of the old rows each comes from."""
        result, rows = self._joined(symbols), np.arange(len(owners))
        if len(self.cases) == 1 or most == 1:
            return result, rows
        is_apart = self._is_apart()
        after = np.bincount(owners, np.where(is_apart, self.possible.sum(axis=1), 1))
        branches = is_apart & (after[owners] <= most)
        parts = [(result, ~branches)]
        parts += [(case, branches & self.possible[:, key]) for key, case in self.cases.items()]
        forms, sources = zip(*((x.of_rows(flags), rows[flags]) for x, flags in parts), strict=True)
        return joined(forms, axis=0), np.concatenate(sources)

    def _joined(self, symbols: Symbols) -> Form:
        """One form for all the options that may be taken, in which the choice is still feedback."""
        (first, result), *others = self.cases.items()
        is_begun = self.possible[:, first]
        for option, case in others:
            is_possible = self.possible[:, option]
            if (is_open := is_possible & is_begun).any():
                guard = self.guards[option - 1 : option]
                pushback = self._pushback(guard, case.centre - result.centre)
                flags = symbols.name(_relaxed(guard, pushback))[np.zeros(case.shape, int)]
                either = under_guard(blend(flags, case, result), guard, case, result)
                case = where(is_open[:, None], either.tight(), case)
            result, is_begun = where(is_possible[:, None], case, result), is_begun | is_possible
        return result

    def _is_apart(self) -> np.ndarray:
        size, is_taken = self.state.shape[0], self.possible[:, list(self.cases)].T[..., None]
        low = np.where(is_taken, [case.low[:, :size] for case in self.cases.values()], np.nan)
        high = np.where(is_taken, [case.high[:, :size] for case in self.cases.values()], np.nan)
        gap = np.fmax.reduce(low) - np.fmin.reduce(high)
        return (gap > _FAR_APART * np.fmax.reduce(high - low)).any(axis=1)

    def _pushback(self, guard: Form, jump: np.ndarray) -> np.ndarray:
        """How far the next guard is lowered, if the next state is moved by `jump`."""
        count = min(len(self.state.generators), len(guard.generators))
        states, guards = (x.generators[:count].swapaxes(0, 1) for x in (self.state, guard))
        units = np.abs(states).sum(axis=1, keepdims=True) + 1e-300
        gradient = np.linalg.pinv(np.nan_to_num(states / units), 1e-9) @ guards
        return -(jump[:, None, : self.state.shape[0]] / units @ gradient)[:, 0]


def _relaxed(guard: Form, pushback: np.ndarray) -> Form:
    """1 where `guard` is above 0, and else 0, between two parallel lines.

    Up to a steepness, no slope adds any error. But the slope is what shows the choice to be
    feedback, so it is the one that would undo the guard within about a step.
    """
    line, doubt = guard.bare(), guard.radius
    shared = np.abs(line.generators).sum(axis=0)
    most_slopes = (
        1 / np.maximum(line.magnitude - doubt, 0),
        _FEEDBACK / np.maximum(pushback, 0),
        _ADDED_ERROR * np.minimum(shared / doubt, 1) / doubt,
    )
    slope = np.nan_to_num(np.fmin.reduce(most_slopes), posinf=0)
    least = np.minimum(-slope * doubt, 1 - slope * line.high)
    most = np.maximum(1 + slope * doubt, -slope * line.low)
    return line.along(slope, least, most, np.zeros_like(slope), np.ones_like(slope))
