"""An Atari game as Stable-Baselines3 plays it, under `AtariWrapper` and `VecFrameStack`."""

from typing import Any

import gymnasium
import numpy as np

from stalwart.envs.atari.game import AtariGame
from stalwart.envs.atari.protocol import Atari

_NOOP, _OPENING = 0, (1, 2)


class SB3Game(AtariGame):
    """Steps ale-py's environment as its id made it, so a seed gives the game that it does in SB3.

    Whatever the id skips or repeats, the protocol's own skipping and stickiness come on top. An
    action of `ALE/Pong-v5` therefore lasts 16 frames.
    """

    def __init__(self, env: gymnasium.Env[Any, Any], protocol: Atari) -> None:
        super().__init__(env, protocol)
        inner: Any = env.unwrapped
        meanings = inner.get_action_meanings()
        self._buttons = [meanings.index(name) for name in self._meanings]
        self._opening = list(_OPENING) if protocol.fire and "FIRE" in meanings else []
        self._idle, self._last_ends = _NOOP, (False, False)
        self.metadata["render_fps"] /= np.mean(inner._frameskip)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self.env.reset(seed=seed, options=options)
        self._random, self._held, self._last_ends = self.np_random, _NOOP, (False, False)
        noops = self._random.integers(1, self.protocol.noops + 1) if self.protocol.noops else 0
        self._points = sum(self._act(_NOOP) for _ in range(noops))
        self._screen.capture(0)
        self._screen.capture(1)
        self._points += self._begin()
        return self._frames, {"lives": self._lives}

    def _ends(self) -> tuple[bool, bool]:
        return self._last_ends

    def _begin(self) -> int:
        points, self._lives = 0, self._ale.lives()
        self._show(older=0)
        for button in self._opening:
            points += self._press(button)
            self._show(older=0)
            if self._has_lost_a_life():  # SB3 idles once more, and does not look at the screen.
                points += self._press(_NOOP)
                self._lives = self._ale.lives()
        return points

    def _act(self, button: int) -> int:
        """One step of ale-py's environment, unless the game is over."""
        if any(self._last_ends):
            return 0
        _, reward, terminated, truncated, _ = self.env.step(self._stick(button))
        self._last_ends = terminated, truncated
        return int(float(reward))
