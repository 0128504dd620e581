"""A plain controller, such as a PID loop, in the place of a trained policy."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeAlias

from stalwart.errors import InputError
from stalwart.policy.policy import Policy
from stalwart.policy.spaces import Space
from stalwart.policy.task import Recipe, Task


@dataclass(eq=False, kw_only=True)
class Controller:
    """It acts as a `Policy` does, but has no network to save, differentiate or bound.

    Attributes:
        code: A function from an observation to an action, or a class whose instances are one.
        source: The `file.py:Name` that it came from, if any.
    """

    code: Callable[..., Any]
    task: Task
    recipe: Recipe
    source: str | None = None
    trusted: bool = True
    steps = 0

    def __post_init__(self) -> None:
        self._function: Any = None
        self._is_due = True

    def __repr__(self) -> str:
        return f"Controller({self.agent!r}, env={self.recipe.id!r})"

    @property
    def agent(self) -> str:
        return getattr(self.code, "__name__", type(self.code).__name__).strip("<>")

    @property
    def observation_space(self) -> Space:
        return self.task.observations.space

    @property
    def action_space(self) -> Space:
        return self.task.actions.space

    @property
    def modules(self) -> list[str]:
        """What another process must load to have its code."""
        return [self.source.rpartition(":")[0]] if self.source else []

    @property
    def restarts(self) -> bool:
        """Whether it has a way to start an episode afresh."""
        return inspect.isclass(self.code) or hasattr(self.code, "reset")

    @property
    def function(self) -> Callable[[Any], Any]:
        """As it stands in this episode. A class with no `reset()` is made anew for each."""
        if self._is_due:
            if not hasattr(self._function, "reset"):
                self._function = self.code() if inspect.isclass(self.code) else self.code
            if hasattr(self._function, "reset"):
                self._function.reset()
            self._is_due = False
        return self._function

    def reset(self, seed: int | None = None) -> None:
        """Start an episode."""
        self._is_due = True

    def act(self, observation: Any, mask: Any = None, *, stochastic: bool = False) -> Any:
        return self.function(observation)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"{self.agent} is a plain controller, and so can only act().")

    act_batch = value = q = probabilities = log_prob = _refuse


AnyPolicy: TypeAlias = Policy | Controller
