"""The logged `info` fields of evaluation episodes, where no scenario gathers them."""

from collections.abc import Sequence
from typing import Any

from gymnasium import Wrapper

from stalwart.envs.factory import Env
from stalwart.envs.tcp.env import Send
from stalwart.evaluation.episodes import Evaluation
from stalwart.scenarios.env import Outcome
from stalwart.scenarios.limits import info_field


class LastInfo(Wrapper[Any, Any, Any, Any]):
    """Keeps the seed of each episode, with the fields of its last `info` that have these names."""

    def __init__(self, env: Env, names: Sequence[str]) -> None:
        super().__init__(env)
        self._names = names
        self._episodes: list[Outcome] = []

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._episodes.append(Outcome(seed or 0, (), 0.0, 0, 0, "cut", (), {}, None))
        return self.env.reset(seed=seed)

    def sending_to(self, send: Send) -> Send:
        return send

    def step(self, action: Any) -> Any:
        _, _, terminated, truncated, info = result = self.env.step(action)
        if terminated or truncated:
            self._episodes[-1] = self._episodes[-1]._replace(
                ending="truncated" if truncated else "terminated",
                info={name: info_field(info, name) for name in self._names if name in info},
            )
        return result

    def take_latest(self, count: int) -> list[Outcome]:
        """Any before those were given up."""
        episodes, self._episodes = self._episodes[-count:], []
        return episodes


def with_info(played: Evaluation, envs: list[Env]) -> Evaluation:
    """`envs` have played equal shares of the episodes, in order."""
    share = len(played.returns) // len(envs)
    kept = [each for env in envs if isinstance(env, LastInfo) for each in env.take_latest(share)]
    if not kept:
        return played
    episodes = zip(kept, played.returns, played.lengths, strict=True)
    outcomes = [each._replace(total=total, length=length) for each, total, length in episodes]
    return Evaluation(played.returns, played.lengths, played.capped, outcomes)
