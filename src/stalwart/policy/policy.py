"""A trained policy, acting in NumPy."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from stalwart.errors import InputError
from stalwart.policy.gsde import StateDependentNoise
from stalwart.policy.inspection import Inspection
from stalwart.policy.layers import Network
from stalwart.policy.masks import mask_in
from stalwart.policy.observations import Normalizer
from stalwart.policy.rules import Rule
from stalwart.policy.spaces import Space
from stalwart.policy.task import Recipe, Task


@dataclass(eq=False, repr=False, kw_only=True)
class Policy:
    """Maps raw observations to actions. Get one from `stalwart.load` or `run.policy`.

    Its methods, its two spaces and the attributes below are public. The other fields may change.

    `act_batch`, `value`, `q`, `probabilities` and `log_prob` take a batch of raw observations: a
    list of them, or arrays with a first axis. A `mask` has a row for each. To a policy with an LSTM
    or a history, a batch is one episode from its first step, and its own memory stays as it is.

    Attributes:
        agent: The name of the agent that trained it.
        steps: How many steps it was trained for.
        outputs: The network's outputs behind the latest action, such as action values.
    """

    task: Task
    normalizer: Normalizer | None
    network: Network
    rule: Rule
    # In raw reward units. It reads the features, and then the action if `critic_takes_action`.
    critic: Network | None = None
    critic_takes_action: bool = False
    only_ranks: bool = False  # Whether a `Greedy` rule's scores were not trained to be values.
    # Only imported models have these. A critic with an LSTM of its own is kept apart from
    # `critic`, to which attacks hand the actor's memory.
    recurrent_critic: Network | None = None
    gsde: StateDependentNoise | None = None
    agent: str
    steps: int
    recipe: Recipe
    # Whether the recipe is the user's own, and so may name code to import.
    trusted: bool = False

    def __post_init__(self) -> None:
        self._observation = self.task.observations.zeros(1)
        self._random = np.random.default_rng()
        self.outputs = np.zeros(0, np.float32)
        self.reset()

    def __repr__(self) -> str:
        return f"Policy(agent={self.agent!r}, env={self.recipe.id!r}, steps={self.steps})"

    @property
    def observation_space(self) -> Space:
        return self.task.observations.space

    @property
    def action_space(self) -> Space:
        return self.task.actions.space

    @property
    def memory_size(self) -> int:
        """How many numbers it carries from step to step: its history, and then any LSTM's."""
        return self.task.history.size + self.network.memory_size

    def reset(self, seed: int | None = None) -> None:
        """Start an episode: clear any memory and, given a `seed`, restart stochastic actions."""
        self._memory = np.zeros((1, self.memory_size), np.float32)
        if seed is not None:
            # A stream of its own: an environment given the same seed draws other numbers.
            self._random = np.random.default_rng([seed, 1])

    def act(self, observation: Any, mask: Any = None, *, stochastic: bool = False) -> Any:
        """Choose an action.

        Args:
            observation: One raw observation, as the environment gave it.
            mask: Which discrete actions are allowed. For a policy that was trained with masks, the
                default is `observation["action_mask"]`, if there is one.
            stochastic: Whether to explore as in training, instead of taking the best action.

        Returns:
            A member of the action space.
        """
        self._write(observation)
        flags = self._flags(observation, mask)  # Before the memory moves, in case it is refused.
        seen, memory = self.task.history.recall(self._observation, self._memory)
        features = self.task.observations.features(seen, self.normalizer)
        outputs, next_memory = self.network.step(features, memory)
        self.outputs = outputs[0]
        if stochastic and self.gsde is not None:
            std = self.gsde.deviation(self.gsde.trunk(self.network).step(features, memory)[0])
            action = self.rule.mode(self._random.normal(outputs[:, : std.size], std), flags)
        elif stochastic:
            action = self.rule.sample(outputs, flags, self.rule.noise(self._random, (1,)))
        else:
            action = self.rule.mode(outputs, flags)
        self._memory = self.task.history.remember(seen, action, next_memory)
        return self.task.actions.decode(action)[0]

    def act_batch(self, obs: Any, *, mask: Any = None) -> Any:
        """What `act` chooses for each row: an array or, for Dict and Tuple actions, a list."""
        return Inspection(self, obs, None, mask).actions()

    def value(self, obs: Any, *, mask: Any = None, taken: Any = None) -> np.ndarray:
        """The discounted return that it expects from each row, in the environment's rewards.

        A policy with a history remembers the actions `taken`, or by default its own best.
        """
        return Inspection(self, obs, taken, mask).value()

    def q(self, obs: Any, action: Any = None, *, mask: Any = None) -> np.ndarray:
        """The value of each row's `action`, which is in the environment's units.

        Without one, that of every discrete action in a column of its own, or that of the policy's
        own continuous action. A forbidden action is worth minus infinity.
        """
        return Inspection(self, obs, action, mask).q()

    def probabilities(self, obs: Any, *, mask: Any = None, taken: Any = None) -> np.ndarray:
        """The chance of each option of each discrete choice, under `act(stochastic=True)`.

        A policy with a history remembers the actions `taken`, or by default its own best.
        """
        return Inspection(self, obs, taken, mask).probabilities()

    def log_prob(self, obs: Any, action: Any, *, mask: Any = None) -> np.ndarray:
        """The logarithm of the chance of each row's `action`, under `act(stochastic=True)`.

        For continuous entries it is a density in the environment's units, before any clipping.
        """
        return Inspection(self, obs, action, mask).log_prob()

    def _write(self, observation: Any) -> None:
        try:
            self.task.observations.write(observation, self._observation, 0)
        except InputError:
            if isinstance(observation, tuple) and any(isinstance(x, dict) for x in observation[1:]):
                raise InputError(
                    "act() takes the observation alone, not the (observation, info) of reset()."
                ) from None
            raise
        for array in self._observation.values():
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise InputError("The observation holds NaN or infinity.")

    def _flags(self, observation: Any, mask: Any) -> np.ndarray | None:
        if mask is None and self.task.masked:
            mask = mask_in(observation)
        if mask is None:
            return None
        flags = self.task.actions.flatten_mask(mask)
        if not self.task.actions.allows_an_action(flags):
            raise InputError("The action mask forbids every action.")
        return flags
