"""The window's own process: it draws what it is sent, and reports keys.

In a separate process, a slow display cannot hold up acting, the window has the main thread that
macOS demands, and an environment that shuts pygame down as it closes cannot take the window along.
"""

import time
from collections import deque
from contextlib import suppress

import pygame

from stalwart.processes import Line, line_to_parent
from stalwart.views.playback.headless import quiet_if_headless
from stalwart.views.playback.overlay import Overlay, natural_size
from stalwart.views.playback.snapshot import Outcomes, Snapshot, WindowEvent

ENLARGEMENT = 1.5
_IDLE_SECONDS = 1 / 30


class Window:
    def __init__(self, line: Line) -> None:
        self._line, self._overlay = line, Overlay()
        self._is_paused = self._is_stale = False
        self._rate = "-"
        self._arrivals: deque[float] = deque(maxlen=30)

    def run(self) -> None:
        self._line.send(WindowEvent.READY)
        self._take(*self._line.recv())
        self._open()
        is_fresh = True
        while True:
            for event in pygame.event.get():
                self._handle(event)
            if is_fresh or self._is_stale:
                self._draw()
            if is_fresh:
                self._line.send(WindowEvent.READY)
            if is_fresh := self._line.poll(_IDLE_SECONDS):
                self._take(*self._line.recv())

    def _take(self, snapshot: Snapshot, outcomes: Outcomes) -> None:
        self._snapshot = snapshot
        self._arrivals.append(time.monotonic())
        self._overlay.add_outcomes(outcomes, time.monotonic())
        if outcomes.ends:
            self._arrivals.clear()  # The rest between episodes is no slowness.

    def _open(self) -> None:
        width, height = natural_size(self._snapshot)
        desktop = pygame.display.get_desktop_sizes()[0]
        zoom = min(ENLARGEMENT, 0.9 * desktop[0] / width, 0.9 * desktop[1] / height)
        pygame.display.set_caption(f"{self._snapshot.title} - stalwart")
        pygame.display.set_mode((round(zoom * width), round(zoom * height)), pygame.RESIZABLE)
        pygame.key.set_repeat(300, 60)

    def _handle(self, event: pygame.Event) -> None:
        key = event.key if event.type == pygame.KEYDOWN else None
        if event.type == pygame.QUIT or key in (pygame.K_q, pygame.K_ESCAPE):
            self._line.send(WindowEvent.QUIT)
        elif key == pygame.K_SPACE:
            self._is_paused = not self._is_paused
            self._arrivals.clear()
            self._line.send(WindowEvent.PAUSE if self._is_paused else WindowEvent.PLAY)
        elif key == pygame.K_RIGHT:
            self._is_paused = True
            self._line.send(WindowEvent.STEP)
        elif key == pygame.K_b:
            self._overlay.shows_bars ^= True
        elif key == pygame.K_o:
            self._overlay.shows_insets ^= True
        self._is_stale |= event.type != pygame.MOUSEMOTION

    def _draw(self) -> None:
        screen, now, times = pygame.display.get_surface(), time.monotonic(), self._arrivals
        assert screen is not None
        if len(times) > 1:
            rate = (len(times) - 1) / (times[-1] - times[0])
            self._rate = f"{rate:.{0 if rate >= 3 else 1}f}"
        keys = (
            f"Space: {'play' if self._is_paused else 'pause'}    Right: step    Q: quit\n"
            f"B: bars{'    O: what the agent sees' * bool(self._snapshot.insets)}"
        )
        rate_text = "paused" if self._is_paused else self._rate
        image = self._overlay.draw(self._snapshot, screen.get_size(), now, rate_text, keys)
        screen.blit(pygame.image.frombuffer(image.tobytes(), image.size, "RGB"))
        pygame.display.flip()
        self._is_stale = self._overlay.is_fading(now)


def main() -> None:
    line = line_to_parent()
    with suppress(EOFError, ConnectionError):
        if _has_display():
            Window(line).run()
        line.send(WindowEvent.NO_DISPLAY)


def _has_display() -> bool:
    # Without a display, SDL settles for a driver that shows nothing.
    with suppress(pygame.error), quiet_if_headless():
        pygame.display.init()
        return pygame.display.get_driver() not in ("dummy", "offscreen", "evdev")
    return False


if __name__ == "__main__":
    main()
