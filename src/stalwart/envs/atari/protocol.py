"""How a game is played and shown: the `atari.*` settings, and what each id implies."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field

from stalwart.settings import Count, Listed, PositiveCount, Settings, Share, as_list

SCREEN_WIDTH = 160
MOST_PADDING = 32
MOST_SKIPPED = 60


def _pair(value: Any) -> Any:
    """One number stands for two that are equal."""
    items = as_list(value)
    return [*items, *items] if len(items) == 1 else items


def _rising(pair: tuple[int, ...]) -> tuple[int, ...]:
    if pair[0] > pair[1]:
        raise ValueError("should give the smaller number first")
    return pair


def _window(edges: tuple[int, ...]) -> tuple[int, ...]:
    top, bottom, left, right = edges
    if not (0 <= top < bottom and max(left, 0) < min(right, SCREEN_WIDTH)):
        raise ValueError("should be [top, bottom, left, right], around a part of the screen")
    if left < -MOST_PADDING or right > SCREEN_WIDTH + MOST_PADDING:
        raise ValueError(f"should reach at most {MOST_PADDING} columns past the screen's sides")
    return edges


def _actions(value: Any) -> Any:
    if value is None or (type(value) is int and value > 0):
        return value
    names = as_list(value)
    if not (0 < len(names) <= 18 and all(isinstance(name, str) for name in names)):
        raise ValueError("should be a number above 0, or names such as [NOOP, RIGHT, LEFT]")
    return tuple(name.upper() for name in names)


Two = Field(min_length=2, max_length=2)
Size = Annotated[
    tuple[Annotated[PositiveCount, Field(ge=20, le=256)], ...], Two, BeforeValidator(_pair)
]
Skip = Annotated[
    tuple[Annotated[PositiveCount, Field(le=MOST_SKIPPED)], ...],
    Two,
    BeforeValidator(_pair),
    AfterValidator(_rising),
]
Window = Annotated[
    tuple[int, ...], Field(min_length=4, max_length=4), Listed, AfterValidator(_window)
]


class Atari(Settings):
    """Every number has a limit, since these may come from a stranger's policy file."""

    preprocess: bool = True
    """With false, the game is ale-py's own environment, and no other `atari` setting applies."""
    sb3: bool = False
    """Play as SB3's `AtariWrapper` does: on top of the id's own frame skip and sticky actions."""
    noops: Annotated[Count, Field(le=1_000)] | None = None
    """A game starts after 1 to this many idle frames. By default 30, or 1 under a sticky id."""
    fire: bool | None = None
    """Press FIRE at the start and after each `terminal`. By default, unless the id is sticky."""
    frame_skip: Skip | None = None
    """Frames for each action, or `[least, most]`. By default the id's, and 4 for `NoFrameskip`."""
    max_pool: bool = True
    """Show the brighter of an action's last two frames, since sprites flicker."""
    sticky: Share | None = None
    """The chance that a frame repeats the last one's action. By default, the id's."""
    terminal: Literal["game", "life", "score"] | None = None
    """What ends an episode for learning. By default `life`, or `game` under a sticky id."""
    clip_rewards: bool = True
    """Learn from the sign of each reward."""
    rgb: bool = False
    """Keep the colours."""
    black_level: Annotated[Count, Field(le=254)] = 0
    """Subtracted from each pixel, down to 0. Learning is quicker on a black background."""
    size: Size = (84, 84)
    """A frame's height and width, or one number for both."""
    crop: Window | None = None
    """`[top, bottom, left, right]` of the screen to keep. Columns past its sides are black."""
    actions: Annotated[int | tuple[str, ...] | None, BeforeValidator(_actions)] = None
    """Keep only this many of the game's first actions, or those named: `[NOOP, RIGHT, LEFT]`."""
    stack: Annotated[PositiveCount, Field(le=16)] = 4
    """Frames in an observation."""

    @classmethod
    def read(cls, values: Mapping[str, Any]) -> "Atari":
        """Like `parse`, with errors that give each key its group."""
        return _Group.parse({"atari": values}).atari

    def under(self, game_args: Mapping[str, Any]) -> Self:
        """These settings, with what they leave open decided by ale-py's arguments for an id.

        Sticky ids follow Machado et al. 2018, and the others Mnih et al. 2015. SB3 treats every id
        as the latter.
        """
        game_args = {} if self.sb3 else game_args
        sticky, skip = game_args.get("repeat_action_probability"), game_args.get("frameskip")
        if isinstance(skip, tuple | list) and len(skip) == 2 and isinstance(skip[1], int):
            skip = skip[0], skip[1] - 1  # ale-py leaves the upper end out.
        implied = {
            "noops": 1 if sticky else 30,
            "fire": not sticky,
            "frame_skip": 4 if skip in (None, 1) else skip,
            "sticky": sticky or 0.0,
            "terminal": "game" if sticky else "life",
        }
        return self.model_copy(update=vars(self.read(implied | self.model_dump(exclude_none=True))))


class _Group(Settings):
    atari: Atari
