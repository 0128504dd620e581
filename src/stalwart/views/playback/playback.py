"""Episodes played to be shown: a stream of snapshots, and of the outcomes between them."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
from pydantic import Field

from stalwart.envs.factory import Env, EnvFactory, env_error
from stalwart.evaluation.episodes import Evaluation, play, require_fit
from stalwart.policy.controller import AnyPolicy
from stalwart.settings import PositiveCount, Real, Seed, Settings
from stalwart.views.playback.capture import Capture, FrameCapture, require_pictures
from stalwart.views.playback.decisions import DecisionExplainer
from stalwart.views.playback.snapshot import Decision, EpisodeEnd, Outcomes, Snapshot


class Attack(NamedTuple):
    """An attack to play under: its description, and what puts it around an environment."""

    caption: str
    wrap: Callable[[Env], Env]


class PlaybackSettings(Settings):
    """What to play."""

    episodes: PositiveCount | None = 1  # None for no end.
    seed: Seed = 0
    stochastic: bool = False
    fps: Annotated[Real, Field(ge=0.1, le=1000)] | None = None


class Playback:
    """Plays the episodes that `evaluate` would, and keeps their score."""

    def __init__(
        self,
        policy: AnyPolicy,
        factory: EnvFactory,
        settings: PlaybackSettings,
        attack: Attack | None = None,
    ) -> None:
        require_pictures(factory)
        self.policy, self._settings, self._capturer = policy, settings, FrameCapture(factory)
        self._attack, self._env = attack, cast(Env, self._capturer)
        self._title = _title(factory, self._capturer)
        try:
            require_fit(policy, self._capturer, factory.name)
            if attack:
                self._env = attack.wrap(self._capturer)
        except BaseException:
            self.close()
            raise
        self._explainer = DecisionExplainer(policy, self._capturer)
        self.fps = settings.fps or self._capturer.fps
        self.score = Evaluation([], [])

    def close(self) -> None:
        self._env.close()

    def snapshots(
        self, is_wanted: Callable[[], bool] = lambda: True
    ) -> Iterator[tuple[Snapshot | None, Outcomes]]:
        """Each state in turn, with what arriving there paid: an episode of n steps has n + 1.

        Unless `is_wanted()`, nothing is rendered and the snapshot is None. Last states always are.
        """
        capturer, settings = self._capturer, self._settings
        for index in itertools.islice(itertools.count(), settings.episodes):
            total, length, outcomes = 0.0, 0, Outcomes()
            capturer.is_enabled = is_wanted()
            for step in play(self._env, self.policy, settings.seed + index, settings.stochastic):
                decision = self._explainer.explain(step.action, capturer.mask)
                capture = capturer.latest and self._with_attack(capturer.latest, step.observation)
                yield capture and self._snapshot(capture, length, total, decision), outcomes
                total, length = total + step.reward, length + 1
                outcomes = Outcomes(max(step.reward, 0), min(step.reward, 0))
                capturer.is_enabled = is_wanted()
            try:
                last = self._snapshot(
                    self._with_attack(capturer.capture()), length, total, decision
                )
            except Exception as error:
                raise env_error(f"Rendering {self._title}", error) from error
            self.score.returns.append(total)
            self.score.lengths.append(length)
            self.score = replace(self.score, capped=self.score.capped + (not step.ended))
            yield last, outcomes._replace(ends=(EpisodeEnd(last.episode, total),))

    def _with_attack(self, capture: Capture, shown: Any = None) -> Capture:
        """In place of the frames that the agent sees: the latest, as it is and as it was shown."""
        if not (self._attack and capture.insets):
            return capture
        *_, clean = capture.insets.values()
        *_, attacked = (
            capture.insets if shown is None else self._capturer.frames_of(shown)
        ).values()
        change = attacked.astype(int) - clean
        gain = 127 // max(np.abs(change).max(), 1)
        magnified = (128 + gain * change).astype(np.uint8)
        return capture._replace(
            insets={"clean": clean, "attacked": attacked, f"difference ×{gain}": magnified}
        )

    def _snapshot(self, capture: Capture, step: int, total: float, decision: Decision) -> Snapshot:
        attack, steps = self._attack, self.policy.steps
        condition = attack.caption if attack else f"after {steps:,} steps" if steps else ""
        return Snapshot(
            frame=capture.frame,
            insets=capture.insets,
            title=self._title,
            subtitle=f"{self.policy.agent.upper()} {condition}".strip(),
            episode=len(self.score.returns) + 1,
            step=step,
            total=total,
            lives=capture.lives,
            decision=decision,
        )


def _title(factory: EnvFactory, env: Env) -> str:
    if factory.recipe.id is not None:
        return factory.recipe.id.rpartition(":")[2]
    return env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
