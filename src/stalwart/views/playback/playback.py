"""Episodes played for an audience: a stream of moments, and of the news between them."""

import itertools
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple, cast

import numpy as np
from pydantic import Field

from stalwart.envs.factory import Env, EnvFactory, env_error
from stalwart.evaluation.episodes import Evaluation, play, require_fit
from stalwart.policy.policy import Policy
from stalwart.settings import PositiveCount, Real, Seed, Settings
from stalwart.views.playback.camera import Camera, Shot, require_pictures
from stalwart.views.playback.decisions import Narrator
from stalwart.views.playback.moment import Decision, End, Moment, News


class Attack(NamedTuple):
    """An attack to play under: its description, and what puts it around an environment."""

    caption: str
    wrap: Callable[[Env], Env]


class Programme(Settings):
    """What to play."""

    episodes: PositiveCount | None = 1  # None for no end.
    seed: Seed = 0
    stochastic: bool = False
    fps: Annotated[Real, Field(ge=0.1, le=1000)] | None = None


class Performance:
    """Plays the episodes that `evaluate` would, and keeps their score."""

    def __init__(
        self,
        policy: Policy,
        factory: EnvFactory,
        programme: Programme,
        attack: Attack | None = None,
    ) -> None:
        require_pictures(factory)
        self._policy, self._programme, self._camera = policy, programme, Camera(factory)
        self._attack, self._stage = attack, cast(Env, self._camera)
        self._title = _title(factory, self._camera)
        try:
            require_fit(policy, self._camera, factory.name)
            if attack:
                self._stage = attack.wrap(self._camera)
        except BaseException:
            self.close()
            raise
        self._narrator = Narrator(policy, self._camera)
        self.fps = programme.fps or self._camera.fps
        self._returns: list[float] = []
        self._lengths: list[int] = []
        self._capped = 0

    def close(self) -> None:
        self._stage.close()

    @property
    def score(self) -> Evaluation:
        return Evaluation(self._returns, self._lengths, self._capped)

    def moments(
        self, is_wanted: Callable[[], bool] = lambda: True
    ) -> Iterator[tuple[Moment | None, News]]:
        """Each state in turn, with what arriving there paid: an episode of n steps has n + 1.

        Unless `is_wanted()`, nothing is rendered and the moment is None. Last states always are.
        """
        camera, programme = self._camera, self._programme
        for index in itertools.islice(itertools.count(), programme.episodes):
            total, length, news = 0.0, 0, News()
            camera.is_rolling = is_wanted()
            for step in play(
                self._stage, self._policy, programme.seed + index, programme.stochastic
            ):
                decision = self._narrator.explain(step.action, camera.mask)
                shot = camera.shot and self._with_attack(camera.shot, step.observation)
                yield shot and self._moment(shot, length, total, decision), news
                total, length = total + step.reward, length + 1
                news = News(max(step.reward, 0), min(step.reward, 0))
                camera.is_rolling = is_wanted()
            try:
                last = self._moment(self._with_attack(camera.shoot()), length, total, decision)
            except Exception as error:
                raise env_error(f"Rendering {self._title}", error) from error
            self._returns.append(total)
            self._lengths.append(length)
            self._capped += not step.ended
            yield last, news._replace(ends=(End(last.episode, total),))

    def _with_attack(self, shot: Shot, shown: Any = None) -> Shot:
        """In place of the frames that the agent sees: the latest, as it is and as it was shown."""
        if not (self._attack and shot.insets):
            return shot
        *_, clean = shot.insets.values()
        *_, attacked = (shot.insets if shown is None else self._camera.frames_of(shown)).values()
        change = attacked.astype(int) - clean
        gain = 127 // max(np.abs(change).max(), 1)
        magnified = (128 + gain * change).astype(np.uint8)
        return shot._replace(
            insets={"clean": clean, "attacked": attacked, f"difference ×{gain}": magnified}
        )

    def _moment(self, shot: Shot, step: int, total: float, decision: Decision) -> Moment:
        attack = self._attack
        circumstance = attack.caption if attack else f"after {self._policy.steps:,} steps"
        return Moment(
            frame=shot.frame,
            insets=shot.insets,
            title=self._title,
            subtitle=f"{self._policy.agent.upper()} {circumstance}",
            episode=len(self._returns) + 1,
            step=step,
            total=total,
            lives=shot.lives,
            decision=decision,
        )


def _title(factory: EnvFactory, env: Env) -> str:
    if factory.recipe.id is not None:
        return factory.recipe.id.rpartition(":")[2]
    return env.unwrapped.spec.id if env.unwrapped.spec else type(env.unwrapped).__name__
