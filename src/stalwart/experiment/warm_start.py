"""`init=POLICY`: starting a run from a policy's weights, rather than from random ones."""

from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, get_args

import jax
import numpy as np

from stalwart.agents.base import Agent
from stalwart.agents.normalizers import Moments, Normalizers
from stalwart.envs.atari.protocol import Atari
from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.envs.tcp.connection import SimulatorError
from stalwart.envs.trust import recipe_for, refuse, risks_of
from stalwart.envs.vectors import ReadyMade
from stalwart.errors import InputError, RunError
from stalwart.evaluation.deviations import MEASURING_SEEDS
from stalwart.evaluation.episodes import play, require_fit
from stalwart.experiment.given_policy import GivenPolicy
from stalwart.experiment.settings import is_atari
from stalwart.experiment.squashing import refitted, with_head_for
from stalwart.interop.loading import load_trained
from stalwart.networks.custom import NetworkFunction
from stalwart.networks.encoders import EncoderName
from stalwart.networks.variants import Dueling, Noisy
from stalwart.policy.layers import LSTM, Activation, Dense, LayerNorm, Network
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Greedy, Stochastic
from stalwart.policy.secrets import restore
from stalwart.policy.task import Recipe, Task
from stalwart.runners.learner import Learner, LearnerState
from stalwart.scenarios.scenario import Scenario
from stalwart.storage.config import Tree, merge

# The weight of the policy's statistics, in steps: enough that new ones move them slowly.
SEEN = 1e6
_MEASURING_STEPS = 2_000


@dataclass(frozen=True)
class WarmStart:
    path: str
    env: EnvLike
    env_args: Tree
    network: NetworkFunction | None
    trust: bool

    @cached_property
    def policy(self) -> Policy:
        """Loaded at first use, since a run that has a checkpoint no longer needs the file."""
        if isinstance(self.path, GivenPolicy):
            return self.path.load(self.network, self.trust)
        env = self.env  # Only an SB3 zip needs it, and a vector cannot be made afresh for that.
        if callable(env):
            env = None if isinstance(env, ReadyMade) else partial(env, **self.env_args)
        return load_trained(self.path, env=env, network=self.network, trust=self.trust)

    @property
    def has_cell(self) -> bool:
        return self.policy.network.cell is not None

    def as_start(self, factory: EnvFactory) -> Policy:
        return replace(self.policy, recipe=factory.recipe, steps=0)

    def environment_settings(self, given: Tree) -> Tree:
        """Those that make the environment look as it did to the policy, beside the `given` ones."""
        policy = self.policy
        inherited: Tree = {"image_max": list(policy.task.observations.image_max.values())}
        if not isinstance(self.env, ReadyMade):
            # What the user sets is not taken from the policy, and so needs no trust.
            policy.recipe = _unset(policy.recipe, given)
            recipe = recipe_for(policy, self.env)
            if not policy.trusted:
                # The new run counts as the user's own, and all that it names with it.
                refuse([risk for risk in risks_of(recipe) if risk[0] != "environment"], self.path)
            inherited |= restore({"env": recipe.args, "wrappers": recipe.wrappers})
            inherited["max_episode_steps"] = recipe.max_episode_steps
            if isinstance(self.env, str) and is_atari(self.env):
                inherited["atari"] = Atari.read(recipe.atari).model_dump(mode="json")
        return {key: value for key, value in inherited.items() if value}

    def implied(self, agent: Agent, factory: EnvFactory) -> Tree:
        """The settings that fit `agent` to the policy, which must itself fit the environment."""
        with closing(factory()) as env:
            require_fit(self.policy, env, factory.name)
        normalize = {"normalize": {"observations": self.policy.normalizer is not None}}
        history = self.policy.task.history_steps
        if isinstance(self.policy.network.cell or self.policy.network.layers[0], Dense | LSTM):
            history = max(history, agent.config.history)
        agent = replace(agent, task=agent.task.with_history(history))
        shape = (self._shape(agent) if self._misfit(agent) else {}) | self._critic_shape(agent)
        own = normalize | shape | {"history": history}
        if isinstance(self.policy.rule, Stochastic):
            own |= agent.config.implied_by_gaussian_init()
        return merge(own, agent.config.implied_by_init)

    def require_fit(self, agent: Agent, factory: EnvFactory) -> None:
        cause, normalizes = self._misfit(agent), self.policy.normalizer is not None
        if agent.config.normalize.observations != normalizes:
            cause = f"it needs normalize.observations={normalizes}".lower()
        if agent.config.history < (history := self.policy.task.history_steps):
            cause = f"it needs history={history}, or more"
        if cause:
            raise InputError(f"init={self.path} does not fit: {cause}.")

    def _shape(self, agent: Agent) -> Tree:
        """The settings that would give a plain network the policy's shape."""
        layers = self.policy.network.layers
        names = [layer.name for layer in layers if isinstance(layer, Activation)]
        shape: Tree = {
            "hidden": _widths(self.policy.network),
            "layer_norm": any(isinstance(layer, LayerNorm) for layer in layers),
            **({"activation": names[0]} if names else {}),
        }
        if (cell := self.policy.network.cell) and "recurrent" in agent.Config.model_fields:
            shape |= {"recurrent": True, "memory": cell.size}
        if self.policy.network.encoders and (encoder := self._encoder(agent)):
            shape["encoder"] = encoder
        return shape

    def _critic_shape(self, agent: Agent) -> Tree:
        """The widths of the policy's critic, if they are its own and `agent` can go on from it."""
        policy = self.policy
        if policy.critic is None or _widths(policy.critic) == _widths(policy.network):
            return {}
        if agent.network is not None or "critic_hidden" not in agent.Config.model_fields:
            return {}
        ours = agent.critic(agent.init(np.random.default_rng(0)))
        is_alike = ours is not None and ours.takes_action == policy.critic_takes_action
        return {"critic_hidden": _widths(policy.critic)} if is_alike else {}

    def _encoder(self, agent: Agent) -> str | None:
        """The name under which `agent` would build the policy's encoders."""
        theirs = _outline(Network(self.policy.network.encoders))
        for name in get_args(EncoderName):
            builder = replace(agent.builder(np.random.default_rng(0)), encoder_name=name)
            with suppress(InputError):  # The images are too small for it.
                if _outline(builder.torso(agent.task.observations)[0]) == theirs:
                    return str(name)
        return None

    def _misfit(self, agent: Agent) -> str | None:
        """How the layers of `agent` differ from the policy's, if they do."""
        state = agent.init(np.random.default_rng(0))
        policy = with_head_for(self.policy, agent.policy(state).rule)
        network = _with_longer_history(policy, agent.task).network
        ours, theirs = _outline(agent.policy(state).network), _outline(network)
        if ours != theirs:
            return f"its layers are {theirs}, but {agent.name}'s would be {ours}"
        if not _has_streams_for(state, network):
            return "its head was not trained with dueling=true"
        return None

    def apply(
        self, learner: Learner, factory: EnvFactory, scenario: Scenario | None, state: LearnerState
    ) -> LearnerState:
        """A new `state`, with the policy's weights and statistics in place of its first ones."""
        agent, normalizers = learner.agent, state.normalizers
        policy = refitted(self.policy, agent.policy(state.agent).rule, factory)
        policy = _with_longer_history(policy, agent.task)
        if (stored := policy.normalizer) is not None:
            variance = np.maximum(stored.std**2 - 1e-8, 0)
            moments = Moments(np.array(SEEN, np.float32), stored.mean.copy(), variance)
            normalizers = normalizers._replace(observations=moments)
        normalizers = with_return_scale(normalizers, agent, self.policy, factory)
        actor, critic = agent.policy(state.agent), agent.critic(state.agent)
        unit, network = normalizers.reward_unit(), policy.network
        if isinstance(policy.rule, Greedy):
            network = _in_units(network, unit)
        # A new state's targets are the very arrays of its networks, so they are swapped too.
        swaps = _swaps(actor.network, network)
        if isinstance(actor.rule, Stochastic) and isinstance(policy.rule, Stochastic):
            swaps |= _swaps(actor.rule, policy.rule)
        if critic and policy.critic and _outline(critic.network) == _outline(policy.critic):
            values = _in_units(policy.critic, unit)
            if critic.takes_action and _averages_quantiles(values):  # A state has no such layer.
                values = replace(values, layers=values.layers[:-1])
            for twin in _nodes(state.agent, Network) if critic.takes_action else [critic.network]:
                if _outline(twin) == _outline(values):
                    # Twin critics that began equal would stay equal.
                    nudged = jax.tree.map(lambda new, old: new + 1e-2 * old, values, twin)
                    swaps |= _swaps(twin, nudged if critic.takes_action else values)
        for head in _nodes(state.agent, Dueling):
            swaps |= _swaps(_means(head), _unfolded(head, network))
        learned = jax.tree.map(lambda leaf: swaps.get(id(leaf), leaf), state.agent)
        return state._replace(agent=learned, normalizers=normalizers)


def with_return_scale(
    empty: Normalizers, agent: Agent, policy: Policy, factory: EnvFactory
) -> Normalizers:
    """With what the reward scaler would have seen, so that values start on their final scale."""
    if empty.returns is None:
        return empty
    totals = np.array(_running_returns(policy, factory, agent.config.gamma), np.float32)
    if not totals.any():  # They say nothing of the scale.
        return empty
    returns = Moments(np.array(SEEN, np.float32), np.array(totals.mean()), np.array(totals.var()))
    largest = None if empty.largest_return is None else np.array(np.abs(totals).max())
    return empty._replace(returns=returns, largest_return=largest)


def _running_returns(policy: Policy, factory: EnvFactory, gamma: float) -> list[float]:
    totals: list[float] = []
    with closing(factory()) as env:
        try:
            for seed in MEASURING_SEEDS:
                running = 0.0
                for step in play(env, policy, seed):
                    totals.append(running := gamma * running + step.reward)
                    if len(totals) == _MEASURING_STEPS:
                        return totals
        except SimulatorError:
            raise
        except RunError:  # A start that breaks its plant is for the first evaluation to report.
            pass
    return totals


def _with_longer_history(policy: Policy, task: Task) -> Policy:
    """The same function, with weights of 0 for the older actions that `task` adds."""
    ours = policy.task.with_history(max(task.history_steps, policy.task.history_steps))
    end, added = policy.task.observations.width, ours.history.size - policy.task.history.size

    def widened(network: Network) -> Network:
        first = network.cell or network.layers[0]
        if not (added and isinstance(first, Dense | LSTM)):
            return network
        first = replace(first, weight=np.insert(first.weight, [end] * added, 0, axis=0))
        if isinstance(first, LSTM):
            return replace(network, cell=first)
        return replace(network, layers=(first, *network.layers[1:]))

    critic = policy.critic and widened(policy.critic)
    return replace(policy, task=ours, network=widened(policy.network), critic=critic)


def _unset(recipe: Recipe, given: Tree) -> Recipe:
    """The part of `recipe` that `given` leaves open."""
    args = {key: value for key, value in recipe.args.items() if key not in given.get("env", {})}
    return replace(recipe, args=args, wrappers=[] if "wrappers" in given else recipe.wrappers)


def _widths(network: Network) -> list[int]:
    """Of its hidden layers."""
    count = sum(isinstance(layer, Activation) for layer in network.layers)
    return [layer.bias.size for layer in network.layers if isinstance(layer, Dense)][:count]


def _outline(network: Network) -> str:
    def word(part: Any) -> str:
        if isinstance(part, Activation):
            return part.name
        shape = "×".join(map(str, next(iter(jax.tree.leaves(part)), np.zeros(())).shape))
        stride = f"/{part.stride}" if hasattr(part, "stride") else ""
        return f"{type(part).__name__} {shape}{stride}".strip()

    cell = [network.cell] if network.cell else []
    parts = [*(layer for encoder in network.encoders for layer in encoder), *cell, *network.layers]
    return f"[{', '.join(map(word, parts))}]"


def _averages_quantiles(values: Network) -> bool:
    """Whether the last layer is a fixed one, after that which gives the quantiles."""
    return [type(layer) for layer in values.layers[-2:]] == [Dense, Dense]


def _in_units(values: Network, unit: Any) -> Network:
    """A network of raw values, divided by the `unit` that its rewards will be."""
    *body, last = values.layers
    if not isinstance(last, Dense):  # The logits of a histogram have no unit.
        return values
    if _averages_quantiles(values):
        assert isinstance(body[-1], Dense)
        stored = last.weight.sum(axis=0).mean()
        body[-1] = Dense(body[-1].weight * stored / unit, body[-1].bias * stored / unit)
        return replace(values, layers=(*body, last))
    return replace(values, layers=(*body, Dense(last.weight / unit, last.bias / unit)))


def _swaps(old: Any, new: Any) -> dict[int, np.ndarray]:
    pairs = zip(jax.tree.leaves(old), jax.tree.leaves(new), strict=True)
    return {id(leaf): np.array(value, np.float32) for leaf, value in pairs}


def _nodes(tree: Any, kind: type) -> list[Any]:
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, kind))
    return [node for node in nodes if isinstance(node, kind)]


def _means(head: Dueling) -> Dueling:
    return Dueling(*(s.mean if isinstance(s, Noisy) else s for s in (head.value, head.advantage)))


def _folded(network: Network) -> Dense:
    """The layer that a dueling head has become: the one after the last activation."""
    last = max(i for i, layer in enumerate(network.layers) if isinstance(layer, Activation))
    layer = network.layers[last + 1]
    assert isinstance(layer, Dense)
    return layer


def _unfolded(head: Dueling, network: Network) -> Dueling:
    """The streams, of the sizes of `head`'s, that fold into the head of `network`."""
    folded, (width, atoms) = _folded(network), jax.tree.leaves(head.value)[0].shape
    value = Dense(folded.weight[:width, :atoms], folded.bias.reshape(-1, atoms).mean(axis=0))
    return Dueling(value, Dense(folded.weight[width:], folded.bias))


def _has_streams_for(state: Any, network: Network) -> bool:
    return all(
        np.allclose(_unfolded(head, network).fold().weight, _folded(network).weight, atol=1e-4)
        for head in _nodes(state, Dueling)
    )
