"""One Atari game as a Gymnasium environment, whose episodes are whole games with raw rewards."""

from typing import Any

import gymnasium
import numpy as np

from stalwart.envs.atari.protocol import Atari
from stalwart.envs.atari.screen import Screen
from stalwart.errors import InputError, unknown

TERMINAL = "terminal_for_learning"
"""The field of `info` that says that the game goes on, but as if in a new episode."""

_FRAMES_A_SECOND = 60


class AtariGame(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Drives the emulator of ale-py's environment, which must not skip or repeat actions itself.

    Seeding that emulator means loading its ROM again, which takes as long as 300 steps. So a reset
    restores its first state, and all that is random is drawn here.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], protocol: Atari) -> None:
        super().__init__(env)
        inner: Any = env.unwrapped
        self.protocol, self.stack_size, self._ale = protocol, protocol.stack, inner.ale
        buttons = dict(zip(inner.get_action_meanings(), inner._action_set, strict=True))
        self._meanings = _kept_actions(list(buttons), protocol.actions)
        self._buttons = [buttons[name] for name in self._meanings]
        self._idle = self._ale.getLegalActionSet()[0]  # NOOP, which a few games' own sets lack.
        others = [button for button in buttons.values() if button != self._idle]
        # Some games wait for FIRE, and some for the action after it.
        self._opening = others[:2] if protocol.fire and "FIRE" in buttons else []
        self._skip = protocol.frame_skip or (1, 1)
        self._lives = self._points = 0  # Points scored before the first step count toward it.

        self._ale.reset_game()
        self._first_state = self._ale.cloneState()
        self._screen = Screen(self._ale, protocol)
        self._frames = np.zeros((protocol.stack, *self._screen.shape), np.uint8)
        self.observation_space = gymnasium.spaces.Box(0, 255, self._frames.shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(len(self._buttons))
        self.metadata = {**env.metadata, "render_fps": 2 * _FRAMES_A_SECOND / sum(self._skip)}

    def get_action_meanings(self) -> list[str]:
        return list(self._meanings)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            self.np_random = np.random.default_rng(seed)
        self._random, self._held = self.np_random, self._idle
        self._ale.restoreState(self._first_state)
        # At least one frame, because a state does not hold its screen.
        idle = int(self._random.integers(max(self.protocol.noops or 0, 1))) + 1
        self._points = self._hold(self._idle, idle)
        self._points += self._begin()
        return self._frames, {"lives": self._lives}

    def step(self, action: Any) -> Any:
        if not 0 <= action < len(self._buttons):
            raise InputError(f"The action {action} is outside {self.action_space}.")
        reward = self._press(self._buttons[action])
        is_cut = self._has_lost_a_life() or (self.protocol.terminal == "score" and reward != 0)
        if is_terminal := is_cut and not any(self._ends()):
            reward += self._press(self._idle) + self._begin()
        else:
            self._show(older=self._frames[1:])
        reward, self._points = reward + self._points, 0
        info = {"lives": self._lives, TERMINAL: is_terminal}
        return self._frames, float(reward), *self._ends(), info

    def _ends(self) -> tuple[bool, bool]:
        """Whether the game has terminated, and whether it was truncated."""
        return self._ale.game_over(with_truncation=False), self._ale.game_truncated()

    def _has_lost_a_life(self) -> bool:
        before, self._lives = self._lives, self._ale.lives()
        # Some games count 0 lives for a few frames before they end.
        return self.protocol.terminal != "game" and 0 < self._lives < before

    def _begin(self) -> int:
        """Start play, with nothing older in the stack. Returns the points scored meanwhile."""
        points = sum(map(self._press, self._opening))
        self._lives = self._ale.lives()
        self._show(older=0)
        return points

    def _show(self, older: np.ndarray | int) -> None:
        self._frames = np.empty_like(self._frames)
        self._frames[:-1] = older
        self._screen.draw(self._frames[-1])

    def _press(self, button: Any) -> int:
        least, most = self._skip
        frames = least if least == most else self._random.integers(least, most + 1)
        return self._hold(button, frames)

    def _hold(self, button: Any, frames: Any) -> int:
        points, earlier = 0, min(frames - 1, self.protocol.max_pool)
        for left in reversed(range(frames)):
            points += self._act(button)
            if left == earlier:
                self._screen.capture(0)
        self._screen.capture(1)
        return points

    def _act(self, button: Any) -> int:
        """One frame."""
        return self._ale.act(self._stick(button))

    def _stick(self, button: Any) -> Any:
        if not self.protocol.sticky or self._random.random() >= self.protocol.sticky:
            self._held = button
        return self._held


def _kept_actions(names: list[str], kept: int | tuple[str, ...] | None) -> list[str]:
    if isinstance(kept, tuple):
        for name in kept:
            if name not in names:
                raise unknown("action in atari.actions", name, names)
        return list(kept)
    if kept is not None and kept > len(names):
        raise InputError(f"atari.actions is {kept}, but the game has only {', '.join(names)}.")
    return names[:kept]
