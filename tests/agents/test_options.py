"""A critic's own settings, the falling entropy bonus, value clipping and `target_kl`."""

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box
from jax.flatten_util import ravel_pytree

import stalwart
from stalwart.agents.experience import Rollout, Sample
from stalwart.agents.policy_gradient import State
from stalwart.agents.registry import AGENTS
from stalwart.extend import PPO, OnPolicyAgent
from stalwart.policy.observations import Preprocessor
from stalwart.policy.task import Task
from stalwart.runners.trees import to_numpy
from tests.support import runs
from tests.support.batches import TASK, clock, f32, transitions

CONTINUOUS = Task.of(Box(-np.inf, np.inf, (1,)), Box(-1, 1, (1,)))
PLAIN = {"optimizer": "sgd", "max_grad_norm": None, "lr": 0.1}


def having(key):
    return [name for name, agent in AGENTS.items() if key in agent.Config.model_fields]


def make(name, **settings):
    kind = AGENTS[name]
    small = {"envs": 2, "rollout": 4, "hidden": [3], "epochs": 1, "actor_every": 1, "atoms": 3}
    settings = {k: v for k, v in (small | settings).items() if k in kind.Config.model_fields}
    return kind(kind.Config.parse(settings), TASK if kind.objection(TASK) is None else CONTINUOUS)


def batch_for(agent):
    rng, preprocess = np.random.default_rng(0), Preprocessor(TASK.observations)
    shape = (4, 2) if isinstance(agent, OnPolicyAgent) else (8,)
    steps = transitions(*rng.normal(size=(3, *shape)), action=rng.integers(2, size=shape))
    steps = jax.device_put(steps)
    if isinstance(agent, OnPolicyAgent):
        return Rollout(steps, preprocess, np.zeros((2, 0), np.float32))
    return Sample(steps, preprocess, *np.ones((2, 8), np.float32))


def first_state(agent):
    return to_numpy(agent.init(np.random.default_rng(0)))


@jax.jit
def _update(agent, state, now):
    return agent.update(state, batch_for(agent), jax.random.key(0), now)[:2]


def updated(agent, progress=0.0):
    """The state after one update, and its metrics. Agents that differ in numbers compile once."""
    state, now = first_state(agent), clock(0, progress)
    if agent.name != "a3c":
        return _update(agent, state, now)
    return jax.jit(_descend)(agent, state, now), {}


def _descend(agent, state, now):
    grads = agent.gradient(state.model, batch_for(agent), jax.random.key(0))[0]
    weights, unravel = ravel_pytree(state.model)
    after = agent.descend(State(weights, state.optimizer), ravel_pytree(grads)[0], now)
    return State(unravel(after.model), after.optimizer)


def vector(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def moves(agent, part):
    return vector(part(updated(agent)[0]).network) - vector(part(first_state(agent)).network)


def test_every_agent_with_a_critic_has_its_settings():
    agents = {name: make(name) for name in AGENTS}
    expected = [name for name, agent in agents.items() if agent.critic(first_state(agent))]
    assert having("critic_lr") == having("critic_hidden") == expected


@pytest.mark.parametrize("name", having("critic_hidden"))
def test_the_critic_has_its_own_widths(name):
    agent = make(name, critic_hidden=[5, 2])
    state = first_state(agent)
    actor, critic = agent.policy(state).network, agent.critic(state).network
    assert [actor.layers[0].bias.size, len(actor.layers)] == [3, 3]
    assert [critic.layers[0].bias.size, critic.layers[2].bias.size] == [5, 2]


@pytest.mark.parametrize("name", sorted(set(having("critic_lr")) - {"ddpg"}))
def test_the_critics_step_is_in_proportion_to_its_own_rate_alone(name):
    def agent(lr, critic_lr):
        return make(name, **PLAIN | {"lr": lr, "critic_lr": critic_lr, "trust_region": 1e9})

    usual, other = agent(0.01, 0.01), agent(0.02, 0.05)
    step = moves(usual, usual.critic)
    assert np.abs(step).max() > 1e-4
    np.testing.assert_allclose(moves(other, other.critic), 5 * step, atol=1e-5)
    if isinstance(usual, OnPolicyAgent):  # Else the actor climbs the critic that has just moved.
        np.testing.assert_allclose(
            moves(other, other.policy), 2 * moves(usual, usual.policy), atol=1e-5
        )


@pytest.mark.parametrize("name", sorted(set(having("imitation")) - {"ddpg"}))
def test_imitation_pulls_the_actor_toward_replays_actions_by_its_weight(name):
    agents = [make(name, **PLAIN | {"lr": 1e-3}, imitation=x) for x in (1e-9, 50.0, 100.0)]
    sample, state = batch_for(agents[0]), jax.device_put(first_state(agents[0]))

    @jax.jit
    def closeness(agent, taken):
        steps = sample.transitions._replace(action=taken + 0 * sample.transitions.action)
        inputs = sample._replace(transitions=steps), jax.random.key(0), clock()
        network = agent.policy(agent.update(state, *inputs)[0]).network
        return taken * network(sample.preprocess(steps.observation))[:, 0].mean()

    for taken in (-1.0, 1.0):
        free, half, whole = (float(closeness(agent, taken)) for agent in agents)
        assert whole - free > 1e-3
        assert half - free == pytest.approx((whole - free) / 2, rel=0.1)


@pytest.mark.parametrize("critic_lr", [None, 0.3])
def test_a3c_holds_its_actor_until_actor_start(critic_lr):
    free, held = (make("a3c", **PLAIN, critic_lr=critic_lr, actor_start=x) for x in (None, 0.5))
    usual, early, late = updated(free)[0], updated(held, 0.4)[0], updated(held, 0.5)[0]
    before = vector(held.policy(first_state(held)))
    assert (vector(held.policy(early)) == before).all()
    assert (vector(held.policy(usual)) != before).any()
    np.testing.assert_allclose(*(vector(held.critic(state).network) for state in (early, usual)))
    np.testing.assert_allclose(vector(late), vector(usual))


def test_acktrs_trust_region_bounds_the_step_that_both_rates_give():
    """The squared length is a × lr² + b × critic_lr², and the step is scaled by its root."""

    def length(lr, critic_lr):
        agent = make("acktr", lr=lr, critic_lr=critic_lr, trust_region=1e-9)
        return 1e-9 / float(updated(agent)[1]["step_scale"]) ** 2

    a, b = length(1, 1e-9), length(1e-9, 1)
    assert length(0.5, 2) == pytest.approx(a / 4 + 4 * b, rel=1e-3)
    assert length(1, None) == pytest.approx(a + b, rel=1e-3)


@pytest.mark.parametrize("name", sorted(set(having("weight_decay")) - {"ddpg", "rainbow"}))
def test_decay_shrinks_the_actor_and_spares_the_temperature(name):
    rates = {"critic_lr": 1e-9, "temperature": 0.1, "lr_decay": 0}
    agent, undecayed = (make(name, **PLAIN, **rates, weight_decay=each) for each in (0.5, 0.0))
    first = vector(agent.policy(first_state(agent)).network)
    shrunk = moves(agent, agent.policy) - moves(undecayed, agent.policy)
    np.testing.assert_allclose(shrunk, -0.1 * 0.5 * first, atol=1e-5)
    if name in having("temperature"):
        ours, theirs = (getattr(s := updated(a)[0], "delayed", s) for a in (agent, undecayed))
        assert ours.log_temperature == pytest.approx(theirs.log_temperature)


@pytest.mark.parametrize("name", ["ppo", "a2c", "acktr"])
def test_a_falling_bonus_is_the_constant_one_of_that_moment(name):
    def after(entropy, entropy_decay):
        agent = make(name, entropy=entropy, entropy_decay=entropy_decay, critic_lr=0.1, lr=0.1)
        return vector(updated(agent, progress=0.5)[0].model)

    np.testing.assert_allclose(after(80, 0.5), after(60, 0), atol=1e-6)
    assert not np.allclose(after(80, 0.5), after(80, 0), atol=1e-5)


def test_value_clipping_by_hand():
    agent = make("ppo", value_clip=0.5, rollout=1)
    model = first_state(agent).model  # At an observation of 0, its values are 0.
    rollout = Rollout(transitions([[0, 0]]), Preprocessor(TASK.observations), np.zeros((2, 0)))
    before, target = f32([[2, 0.25]]), f32([[1, 1]])
    batch = agent.assess(model, rollout)._replace(target=target, advantage=target - before)
    loss = agent.loss(model, batch, rollout.preprocess, 0.2)[1]["value_loss"]
    assert loss == pytest.approx(((1.5 - 1) ** 2 + (0 - 1) ** 2) / 2)


def test_an_update_stops_before_the_first_step_that_has_gone_too_far():
    """With one minibatch to an epoch, stopping early is having fewer epochs."""
    rates = PLAIN | {"lr": 2.0, "critic_lr": 0.01}
    plain = [updated(make("ppo", **rates, epochs=epochs)) for epochs in (1, 2, 3)]
    totals = [epochs * float(metrics["kl"]) for epochs, (_, metrics) in enumerate(plain, 1)]
    _, second, third = np.diff([0, *totals])
    assert 0 < 1.1 * second < 0.9 * third

    for limit, taken in ((0.9 * second, 1), (1.1 * second, 2), (0.9 * third, 2), (1.1 * third, 3)):
        state, metrics = updated(make("ppo", **rates, epochs=3, target_kl=limit / 1.5))
        np.testing.assert_allclose(vector(state), vector(plain[taken - 1][0]), atol=1e-6)
        assert metrics.pop("epochs") == taken
        assert metrics == pytest.approx(jax.tree.map(float, plain[min(taken, 2)][1]), abs=1e-5)


def test_all_of_them_resume_exactly_under_memory_and_a_held_actor(tmp_path):
    class Same(PPO):
        pass

    config = runs.TINY["ppo"] | runs.SPARSE
    config |= {"recurrent": True, "memory": 3, "actor_start": 0.2, "entropy": 0.1, "lr": 0.1}
    config |= {"target_kl": 1e-4, "value_clip": 0.1, "entropy_decay": 1, "critic_lr": 0.01}
    config |= {"optimizer": "rmsprop_tf", "momentum": 0.5, "weight_decay": 0.01, "critic_hidden": 5}
    for name, callback in (("whole", None), ("broken", runs.stop_at(80))):
        options = {"steps": 200, "config": config, "callback": callback, "progress": False}
        stalwart.train(Same, runs.WALK, out=tmp_path / name, **options)
    stalwart.resume(tmp_path / "broken", agent=Same, progress=False)
    runs.assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert 0 < min(runs.column(tmp_path / "whole/progress.csv", "epochs")) < 2


@pytest.mark.parametrize(
    ("agent", "config", "cause"),
    [
        ("acktr", {"optimizer": "sgd"}, "optimizer is a setting of ppo.*not of acktr"),
        ("acktr", {"weight_decay": 0.1}, "not of acktr"),
        ("dqn", {"critic_lr": 0.1}, "not of dqn"),
        ("a2c", {"target_kl": 0.1}, "setting of ppo, but not of a2c"),
        ("a3c", {"entropy_decay": 1}, "a3c cannot take entropy_decay"),
        ("a3c", {"gamma_final": 0.9}, "a3c cannot take gamma_final"),
        ("dqn", {"her_share": 0.8}, "Add her=true"),
        ("examples/own_agent.py:Reinforce", {"optimizer": "sgd"}, "not of reinforce"),
        ("examples/own_agent.py:Reinforce", {"entropy_decay": 1}, "not of reinforce"),
        ("ppo", {"target_kl": 0.1, "dropout": 0.1}, "target_kl cannot be used with dropout"),
        ("ppo", {"optimizer": "sgd", "optimizer_eps": 0.1}, "cannot take optimizer_eps"),
        (
            "ppo",
            {"critic_hidden": 4, "network": "examples/own_network.py:Residual"},
            "critic_hidden",
        ),
        ("ppo", {"clip_range_vf": 0.1}, "Did you mean 'value_clip'"),
        ("ppo", {"policy_kwargs.optimizer_class": "SGD"}, "Did you mean 'optimizer'"),
        ("ppo", {"net_arch.vf": 4}, "Did you mean 'critic_hidden'"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(tmp_path, agent, config, cause):
    with pytest.raises(stalwart.InputError, match=cause):
        stalwart.train(agent, "CartPole-v1", config=config, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
