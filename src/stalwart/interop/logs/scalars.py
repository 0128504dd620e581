"""Logs of values by step, rather than of episodes, and what other tools call those values."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stalwart.errors import InputError

EVAL = "eval."
# RLlib has moved its results from one group to another over the years.
_RLLIB_GROUPS = ("env_runners/", "env_runner_results/", "", "sampler_results/")


def _rllib(*names: str, under: tuple[str, ...] = ("",)) -> list[str]:
    return [top + group + name for top in under for group in _RLLIB_GROUPS for name in names]


_RLLIB_EVAL = ("evaluation/", "evaluation_results/")
_RLLIB_RETURNS = ("episode_return_mean", "episode_reward_mean")
# For each of our names: SB3's, CleanRL's, RLlib's, and that in our own event files.
_ALIASES = {
    "return": [
        "rollout/ep_rew_mean",
        "charts/episodic_return",
        *_rllib(*_RLLIB_RETURNS),
        "train/return_mean",
    ],
    "length": [
        "rollout/ep_len_mean",
        "charts/episodic_length",
        *_rllib("episode_len_mean"),
        "train/length_mean",
    ],
    f"{EVAL}return_mean": [
        "eval/mean_reward",
        *_rllib(*_RLLIB_RETURNS, under=_RLLIB_EVAL),
        "eval/return_mean",
    ],
    f"{EVAL}length_mean": [
        "eval/mean_ep_length",
        *_rllib("episode_len_mean", under=_RLLIB_EVAL),
        "eval/length_mean",
    ],
    "episodes": [
        "time/episodes",
        *_rllib("num_episodes_lifetime"),
        "episodes_total",
        "train/episodes",
    ],
}
_PER_EPISODE = ("charts/episodic_return", "charts/episodic_length")
RLLIB_STEPS = (*_rllib("num_env_steps_sampled_lifetime"), "timesteps_total")


class Points(NamedTuple):
    steps: np.ndarray
    values: np.ndarray
    seconds: np.ndarray | None

    def only(self, rows: np.ndarray) -> "Points":
        seconds = None if self.seconds is None else self.seconds[rows]
        return Points(self.steps[rows], self.values[rows], seconds)


@dataclass(frozen=True)
class ScalarLog:
    """A reader for each column, by its name in lower case. One of text fails only if it is read."""

    path: Path
    columns: Mapping[str, Callable[[], Points]]

    def names(self) -> list[str]:
        return [*(name for name in _ALIASES if self._own_name(name)), *self.columns]

    def is_per_episode(self, name: str) -> bool:
        return self._own_name(name) in _PER_EPISODE

    def column(self, name: str, against: str) -> tuple[np.ndarray, np.ndarray]:
        """The steps, episodes or seconds at which `name` has a value, and those values."""
        steps, values, seconds = self._points(name)
        if against == "steps" or not len(steps):
            return steps, values
        if against == "time" and seconds is not None:
            return seconds, values
        if against == "episodes" and (counts := self.episodes()) is not None:
            if self.is_per_episode(name):
                return np.arange(1.0, len(values) + 1), values
            return np.interp(steps, np.r_[0, counts[0]], np.r_[0, counts[1]]), values
        raise InputError(f"{self.path} does not log its {against}. Plot it with --x steps.")

    def episodes(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Some steps, and how many episodes had ended by each, if that was logged."""
        if self.is_per_episode("return"):
            steps = self._points("return").steps
            return steps, np.arange(1.0, len(steps) + 1)
        counts = self._points("episodes") if self._own_name("episodes") else None
        return counts[:2] if counts and len(counts.steps) else None

    def _own_name(self, name: str) -> str | None:
        return next((own for own in (*_ALIASES.get(name, ()), name) if own in self.columns), None)

    def _points(self, name: str) -> Points:
        points = self.columns[self._own_name(name) or name]()
        points = points.only(np.isfinite(points.values))
        # A run that resumes from a checkpoint logs some steps again, and the later points hold.
        restarts = np.where(np.diff(points.steps) < 0, points.steps[1:], np.inf)
        is_kept = points.steps < np.minimum.accumulate(np.r_[np.inf, restarts[::-1]])[::-1]
        if not is_kept.all():
            warnings.warn(
                f"{self.path} goes back to step {restarts.min():,.0f}, as a restarted run does. "
                "What it logs again replaces what it had logged.",
                stacklevel=1,
            )
        return points.only(is_kept)
