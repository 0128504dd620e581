"""Progress on standard error: a live bar at a terminal, and occasional plain lines elsewhere."""

import datetime
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

SECONDS_BETWEEN_LINES = 10


class Status(NamedTuple):
    steps: int
    share_done: float
    recent_return: float | None
    earlier_steps: int = 0  # Those of `steps` that were done before, but not known to `live`.


class Display:
    """Shows nothing."""

    def say(self, message: str) -> None:
        pass

    @contextmanager
    def live(self, steps: int) -> Iterator[None]:
        """Show each `update` until the block ends. The run has already done `steps`."""
        yield

    def update(self, status: Status) -> None:
        pass


class _Forecast:
    """The rate and the time left, by the clock, from this process's progress so far.

    The clock starts once there are new steps, since starting and compiling are not repeated.
    """

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._began: float | None = None

    def describe(self, status: Status) -> str:
        now, steps = time.monotonic(), status.steps - status.earlier_steps
        if self._began is None and steps > self._steps:
            self._began, self._steps = now, steps
        seconds = 0 if self._began is None else now - self._began
        rate = (steps - self._steps) / seconds if seconds else 0
        parts = [f"{status.steps:,} steps"]
        if status.recent_return is not None:
            parts.append(
                f"return {status.recent_return:,.{1 if abs(status.recent_return) >= 10 else 3}f}"
            )
        if rate:
            parts.append(f"{rate:,.0f} steps/s")
        if rate and status.share_done:
            left = status.steps * (1 / status.share_done - 1) / rate
            parts.append(f"{clock_time(left)} left")
        return " · ".join(parts)


class Lines(Display):
    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)

    @contextmanager
    def live(self, steps: int) -> Iterator[None]:
        self._forecast, self._shown_at = _Forecast(steps), time.monotonic()
        yield

    def update(self, status: Status) -> None:
        text = self._forecast.describe(status)
        if time.monotonic() - self._shown_at >= SECONDS_BETWEEN_LINES:
            self._shown_at = time.monotonic()
            self.say(f"{status.share_done:4.0%} · {text}")


class Bar(Display):
    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

        self._bar = Progress(
            BarColumn(bar_width=None),
            TaskProgressColumn(),
            TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            redirect_stdout=False,
            refresh_per_second=4,
        )

    def say(self, message: str) -> None:
        self._bar.console.print(message, markup=False, highlight=False, soft_wrap=True)

    @contextmanager
    def live(self, steps: int) -> Iterator[None]:
        self._forecast, self._task = _Forecast(steps), self._bar.add_task("", total=1)
        with self._bar:
            yield

    def update(self, status: Status) -> None:
        text = self._forecast.describe(status)
        self._bar.update(self._task, completed=status.share_done, description=text)


def choose_display(wanted: bool) -> Display:
    if not wanted:
        return Display()
    return Bar() if sys.stderr.isatty() else Lines()


def clock_time(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e9))))
