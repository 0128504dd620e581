"""What a policy makes of a batch of observations. docs/inspecting.md says what the answers mean."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stalwart.errors import InputError
from stalwart.policy import batches
from stalwart.policy.actions import ContinuousPart
from stalwart.policy.arrays import join
from stalwart.policy.densities import Gaussian, option_log_probs
from stalwart.policy.layers import Network
from stalwart.policy.observations import Features
from stalwart.policy.rules import Deterministic, Greedy, Squashed, Stochastic

if TYPE_CHECKING:
    from stalwart.policy.policy import Policy

_INPUTS_AT_ONCE = 2**20  # A convolution's windows take many times the memory of its images.


class Inspection:
    """One checked batch. To a policy with memory, it is an episode from its first step."""

    def __init__(self, policy: "Policy", observations: Any, actions: Any, masks: Any) -> None:
        self._policy, self._layout = policy, policy.task.actions
        self._rows = batches.read_observations(policy.task.observations, observations)
        self._count = len(next(iter(self._rows.values())))
        if masks is None and policy.task.masked:
            masks = batches.masks_in(observations)
        self._flags = np.ones((self._count, sum(self._layout.choices)), bool)
        if masks is not None:
            self._flags = batches.read_masks(self._layout, masks, self._count)
        self._given = self._taken = None
        if actions is not None:
            self._given = batches.read_actions(self._layout, actions, self._count)
            self._taken = self._encoded(self._given)
        if policy.task.history.steps:
            self._add_history()

    def actions(self) -> Sequence[Any]:
        return self._layout.decode(self._best())

    def value(self) -> np.ndarray:
        policy = self._policy
        if isinstance(policy.rule, Greedy):
            return np.asarray(self._action_values("value").max(axis=1))
        critic = policy.critic or policy.recurrent_critic
        if critic is None:
            raise self._refusal("value", "it has no critic")
        actions = self._layout.as_received(self._best()) if policy.critic_takes_action else None
        return self._run(critic, actions)[:, 0]

    def q(self) -> np.ndarray:
        policy = self._policy
        if isinstance(policy.rule, Greedy):
            values = self._action_values("q")
            return values if self._given is None else self._chosen(values)[:, 0]
        if policy.critic is None and policy.recurrent_critic is None:
            raise self._refusal("q", "it has no critic")
        if policy.critic is None or not policy.critic_takes_action:
            raise self._refusal("q", "its critic values states, and not actions. Use value()")
        if self._given is None:
            return self.value()
        for part, span in self._layout.parts:
            if isinstance(part, ContinuousPart):
                is_inside = part.contains(self._given[:, span]).all(axis=1)
                if not is_inside.all():
                    row = is_inside.argmin()
                    raise InputError(f"The action in row {row} is outside {part.space}.")
        return self._run(policy.critic, self._taken)[:, 0]

    def probabilities(self) -> np.ndarray:
        self._require_distribution("probabilities")
        if not self._layout.choices:
            raise self._refusal("probabilities", "its actions are continuous. Use log_prob()")
        return np.asarray(np.exp(self._option_log_probs(self._run(self._policy.network))))

    def log_prob(self) -> np.ndarray:
        self._require_distribution("log_prob")
        if self._given is None:
            raise InputError("log_prob() needs an action for each observation.")
        outputs, total = self._run(self._policy.network), np.zeros(self._count)
        if discrete := len(self._layout.choices):
            total += self._chosen(self._option_log_probs(outputs)).sum(axis=1)
        if self._layout.continuous:
            gaussian = self._gaussian(outputs)
            for part, span in self._layout.parts:
                if isinstance(part, ContinuousPart):
                    entries = slice(span.start - discrete, span.stop - discrete)
                    total += gaussian.log_prob(part, entries, self._given[:, span])
        return total

    def _require_distribution(self, method: str) -> None:
        policy = self._policy
        if policy.agent == "onnx":
            raise self._refusal(method, "an ONNX file says how to act, but not how to explore")
        if isinstance(policy.rule, Deterministic) and policy.gsde is None:
            raise self._refusal(method, "it is deterministic. Use act_batch()")

    def _refusal(self, method: str, cause: str) -> InputError:
        return InputError(f"This {self._policy.agent} policy has no {method}(): {cause}.")

    def _best(self) -> np.ndarray:
        flags = self._flags if self._layout.choices else None
        return np.asarray(self._policy.rule.mode(self._run(self._policy.network), flags))

    def _action_values(self, method: str) -> np.ndarray:
        if self._policy.only_ranks:
            raise self._refusal(method, "it was distilled, so its outputs only rank the actions")
        return np.where(self._flags, self._run(self._policy.network), -np.inf)

    def _option_log_probs(self, outputs: np.ndarray) -> np.ndarray:
        assert isinstance(self._policy.rule, Greedy | Stochastic)
        return option_log_probs(self._policy.rule, outputs, self._flags)

    def _chosen(self, scores: np.ndarray) -> np.ndarray:
        """From a score for each option, that of the option taken in each choice."""
        assert self._taken is not None
        choices = self._layout.choices
        columns = self._taken[:, : len(choices)].astype(int) + np.cumsum([0, *choices[:-1]])
        return np.take_along_axis(scores, columns, axis=1)

    def _gaussian(self, outputs: np.ndarray) -> Gaussian:
        rule, gsde, outputs = self._policy.rule, self._policy.gsde, outputs.astype(float)
        mean = outputs[:, sum(self._layout.choices) :][:, : self._layout.continuous]
        if gsde is not None:
            std = gsde.deviation(self._run(gsde.trunk(self._policy.network)).astype(float))
        elif isinstance(rule, Squashed):
            std = np.exp(rule.gaussian(outputs)[1])
        else:
            assert isinstance(rule, Stochastic)
            std = np.broadcast_to(np.exp(rule.log_std, dtype=float), mean.shape)
        return Gaussian(mean, std, is_squashed=not isinstance(rule, Stochastic))

    def _encoded(self, actions: np.ndarray) -> np.ndarray:
        vectors = np.zeros(actions.shape, np.float32)
        for part, span in self._layout.parts:
            vectors[:, span] = part.encode(actions[:, span])
        return vectors

    def _add_history(self) -> None:
        """Each row follows the actions that were given or, without any, the policy's best."""
        policy, history = self._policy, self._policy.task.history
        self._rows["history"] = past = np.zeros((self._count, history.size), np.float32)
        memory = np.zeros((1, policy.network.memory_size), np.float32)
        for row in range(self._count - 1):
            step = slice(row, row + 1)
            if self._taken is None:
                outputs, memory = policy.network.step(self._features(step), memory)
                flags = self._flags[step] if self._layout.choices else None
                action = policy.rule.mode(outputs, flags)
            else:
                action = self._taken[step]
            past[row + 1] = history.after(past[step], action)[0]

    def _run(self, network: Network, actions: np.ndarray | None = None) -> np.ndarray:
        """The outputs for every row. A critic that takes `actions` reads them after the rest."""
        inputs = sum(array[0].size for array in self._rows.values())
        inputs += self._policy.task.observations.width
        # Each row needs the memory of the last. A user's code may sum a batch in another order.
        size = 1 if network.cell or network.is_custom else max(_INPUTS_AT_ONCE // inputs, 1)
        memory, pieces = np.zeros((1, network.memory_size), np.float32), []
        for start in range(0, self._count, size):
            features = self._features(rows := slice(start, start + size))
            if actions is not None:
                features = features._replace(vector=join([features.vector, actions[rows]]))
            outputs, memory = network.step(features, memory)
            pieces.append(outputs)
        return np.concatenate(pieces)

    def _features(self, rows: slice) -> Features:
        observation = {key: array[rows] for key, array in self._rows.items()}
        features = self._policy.task.observations.features(observation, self._policy.normalizer)
        # One-hot columns come in column order, whose sums would round differently from `act`'s.
        return features._replace(vector=np.ascontiguousarray(features.vector))
