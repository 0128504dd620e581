"""What there is to show at one step, as plain data that can be sent to a window."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np


class Bar(NamedTuple):
    """A bar that covers `start` to `stop` of its track, whose ends are 0 and 1."""

    label: str
    value: str
    start: float
    stop: float
    chosen: bool


class Decision(NamedTuple):
    action: str
    heading: str  # What the bars measure.
    bars: list[Bar]


@dataclass(frozen=True)
class Snapshot:
    """A state, and what the agent decides there.

    Attributes:
        frame: The environment's own picture, as RGB bytes.
        insets: Smaller pictures by their captions, such as the frames that the agent sees.
        episode: Counted from 1.
        step: The steps taken so far in the episode, and `total` what they paid.
    """

    frame: np.ndarray
    insets: dict[str, np.ndarray]
    title: str
    subtitle: str
    episode: int
    step: int
    total: float
    lives: int | None
    decision: Decision


class EpisodeEnd(NamedTuple):
    episode: int
    total: float


class Outcomes(NamedTuple):
    """Rewards and episode ends. They add up while frames are dropped, so that none goes unseen.

    Gains and losses are kept apart, or they could cancel.
    """

    gain: float = 0.0
    loss: float = 0.0
    ends: tuple[EpisodeEnd, ...] = ()

    def then(self, later: "Outcomes") -> "Outcomes":
        return Outcomes(self.gain + later.gain, self.loss + later.loss, self.ends + later.ends)


class WindowEvent(Enum):
    """What the window tells the process that plays."""

    NO_DISPLAY = auto()
    READY = auto()  # For another snapshot.
    PAUSE = auto()
    PLAY = auto()
    STEP = auto()
    QUIT = auto()
