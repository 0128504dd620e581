"""Values, probabilities and batches of actions, against arithmetic, SciPy and `act` itself."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import concatenate, create_empty_array
from scipy import integrate, special, stats

import stalwart
from stalwart import InputError
from stalwart.policy import inspection
from stalwart.policy.controller import Controller
from stalwart.policy.layers import LSTM, Dense, Expectation, Network
from stalwart.policy.observations import Normalizer
from stalwart.policy.rules import Deterministic, Greedy, Squashed, Stochastic
from stalwart.threats.model import Model
from stalwart.views import slices
from tests.support.policies import linear_policy

STORED = Path(__file__).parents[1] / "stored"
LINE = Box(-5, 5, (1,))
PLANE = Box(-5, 5, (2,))
TORQUE = Box(np.float32([0, -5]), np.float32([1, 15]))
NESTED = Dict(b=PLANE, a=Tuple([Discrete(3, start=-1), MultiBinary(2)]))


def policy_of(sees, does, **fields):
    return linear_policy(SimpleNamespace(observation_space=sees, action_space=does), **fields)


def dense(weight, bias=0.0):
    weight = np.float32(weight)
    return Network(layers=(Dense(weight, np.full(weight.shape[1], bias, np.float32)),))


def constant(*outputs):
    return dense(np.zeros((1, len(outputs))), outputs)


def samples(space, count=12):
    space.seed(0)
    return [space.sample() for _ in range(count)]


def stacked(space, members):
    return concatenate(space, members, create_empty_array(space, len(members)))


def with_memory(history, has_cell):
    policy, rng = policy_of(PLANE, Discrete(3)), np.random.default_rng(0)
    task = policy.task.with_history(history)
    width = task.observations.width
    cell = LSTM(np.float32(rng.normal(size=(width + 4, 16))), np.zeros(16, np.float32))
    actor, critic = (dense(rng.normal(size=(4 if has_cell else width, n))) for n in (3, 1))
    if has_cell:
        actor, critic = replace(actor, cell=cell), replace(critic, cell=cell)
    return replace(policy, task=task, network=actor, critic=critic)


@pytest.mark.parametrize(
    "path",
    sorted([*STORED.glob("*/*/policy.safetensors"), *STORED.glob("*/*.safetensors")]),
    ids=str,
)
def test_every_stored_agent_answers_as_it_acts(path, monkeypatch):
    monkeypatch.setattr(inspection, "_INPUTS_AT_ONCE", 40)
    policy = stalwart.load(path)
    seen = samples(policy.observation_space)
    steps = [(policy.act(each), policy.outputs) for each in seen]
    acted, outputs = map(list, zip(*steps, strict=True))
    np.testing.assert_equal(list(policy.act_batch(seen)), acted)
    if policy.agent == "bc" or policy.only_ranks:  # They have learned no values.
        return
    values = policy.value(stacked(policy.observation_space, seen))
    assert values.shape == (12,)
    if isinstance(policy.rule, Greedy):
        assert np.array_equal(policy.q(seen), outputs)
    if isinstance(policy.rule, Greedy) or policy.critic_takes_action:
        assert policy.q(seen, acted) == pytest.approx(values, abs=1e-5)


@pytest.mark.parametrize(
    "space", [LINE, Discrete(4, start=2), MultiDiscrete([[2, 3]]), NESTED, Tuple([NESTED["a"]] * 2)]
)
@pytest.mark.parametrize("count", [1, 2, 5])
def test_every_form_of_batch_gives_the_same(space, count):
    policy, seen = policy_of(space, space), samples(space, count)
    acted = [policy.act(each) for each in seen]
    expected = np.concatenate([policy.log_prob([o], [a]) for o, a in zip(seen, acted, strict=True)])
    for form in (list, tuple, lambda members: stacked(space, members)):
        np.testing.assert_equal(list(policy.act_batch(form(seen))), acted)
        assert np.array_equal(policy.log_prob(form(seen), form(acted)), expected)


def test_a_value_reads_normalised_observations():
    normalizer = Normalizer(np.float32([1]), np.float32([2]), np.float32(1.5))
    policy = policy_of(LINE, Discrete(2), normalizer=normalizer, critic=dense([[10]], 1))
    assert policy.value([[1], [3], [5]]).tolist() == [1, 11, 16]


def test_a_critic_is_given_actions_in_its_own_units():
    fields = {"network": constant(0.5, 0), "rule": Deterministic(np.ones(2, np.float32))}
    critic = dense([[1], [10], [100]])
    policy = policy_of(LINE, TORQUE, **fields, critic=critic, critic_takes_action=True)
    assert policy.q([[1], [2]], [[1, -5], [0.5, 10]]).tolist() == [1 + 10 - 100, 2 + 50]
    assert policy.q([[1]]) == policy.value([[1]]) == pytest.approx(1 + 10 * np.tanh(0.5))
    with pytest.raises(InputError, match="row 1 is outside Box"):
        policy.q([[1], [2]], [[1, -5], [-1, 1]])


def test_a_critic_never_values_an_action_past_its_bounds():
    """IQL's actor is a Gaussian, whose mean the environment receives clipped."""
    fields = {"network": constant(3, -0.5), "rule": Stochastic((), np.zeros(2, np.float32))}
    critic = dense([[1], [10], [100]])
    policy = policy_of(LINE, TORQUE, **fields, critic=critic, critic_takes_action=True)
    seen = np.float32([[1]])
    assert policy.q(seen, policy.act_batch(seen)) == policy.value(seen) == 1 + 10 - 50
    assert Model.of(policy).value({"values": seen}, None) == 1 + 10 - 50
    assert slices._critic(policy, seen, policy.rule.mode(np.float32([[3, -0.5]]), None)) == -39


def test_action_values_of_a_distribution_with_a_start_and_masks():
    logits = np.log([0.5, 0.5, 0.1, 0.9, 0.8, 0.2])
    network = Network(layers=(*constant(*logits).layers, Expectation(np.float32([0, 10]))))
    policy = policy_of(LINE, Discrete(3, start=5), network=network, rule=Greedy(3, np.float32(0.3)))
    seen, mask = [[0], [0]], [[1, 1, 1], [1, 0, 1]]
    assert policy.q(seen, mask=mask) == pytest.approx(np.array([[5, 9, 2], [5, -np.inf, 2]]))
    assert policy.q(seen, [7, 5]) == pytest.approx([2, 5])
    assert policy.value(seen, mask=mask) == pytest.approx([9, 5])
    assert policy.act_batch(seen, mask=mask).tolist() == [6, 5]
    expected = np.array([[0.1, 0.8, 0.1], [0.85, 0, 0.15]])
    assert policy.probabilities(seen, mask=mask) == pytest.approx(expected)
    assert policy.log_prob(seen, [6, 6], mask=mask) == pytest.approx([np.log(0.8), -np.inf])


def test_each_choice_has_a_softmax_and_the_parts_of_an_action_multiply():
    does = Tuple([Box(0, 4, (1,)), MultiDiscrete([2, 3], start=[1, -1]), MultiBinary(1)])
    chances = [0.25, 0.75, 0.2, 0.3, 0.5, 0.9, 0.1]
    rule = Stochastic((2, 3, 2), np.log(np.float32([0.25])))
    policy = policy_of(LINE, does, network=constant(*np.log(chances) + 3, 0.5), rule=rule)
    assert policy.probabilities([[0]])[0] == pytest.approx(chances)
    expected = np.log(0.75 * 0.2 * 0.1 * stats.norm(3, 0.5).pdf(2.5))
    assert policy.log_prob([[0]], [([2.5], [2, -1], [1])]) == pytest.approx([expected])


def test_masks_come_from_the_observations():
    space = Dict(x=LINE, action_mask=MultiBinary(3))
    policy = policy_of(space, Discrete(3))
    policy.task = replace(policy.task, masked=True)
    seen = [each for each in samples(space, 30) if each["action_mask"].any()]
    for batch in (seen, stacked(space, seen)):
        assert policy.act_batch(batch).tolist() == [policy.act(each) for each in seen]
        assert np.array_equal(policy.probabilities(batch) > 0, stacked(space, seen)["action_mask"])


def test_a_gaussian_density_is_in_the_environments_units_and_is_not_clipped():
    does = Box(np.float32([0, -np.inf, 2]), np.float32([10, np.inf, 2]))
    rule = Stochastic((), np.log(np.float32([0.2, 3, 1])))
    policy = policy_of(LINE, does, network=constant(0.4, -1, 0), rule=rule)
    actions = np.array([[6, 0, 2], [10, 7, 2], [11, -50, 2]])
    expected = stats.norm([7, -1], [1, 3]).logpdf(actions[:, :2]).sum(axis=1)
    assert policy.log_prob(np.zeros((3, 1)), actions) == pytest.approx(expected)
    assert policy.log_prob([[0]], [[6, 0, 3]]) == -np.inf


def test_a_squashed_density_integrates_to_the_share_of_draws():
    policy = policy_of(LINE, Box(-1, 9, (1,)), network=constant(0.3, -0.5), rule=Squashed(1))
    grid = np.linspace(-1, 9, 20_001)
    density = np.exp(policy.log_prob(np.zeros((len(grid), 1)), grid))
    below = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert below[-1] == pytest.approx(1, abs=1e-6)
    policy.reset(seed=0)
    draws = [policy.act([0], stochastic=True).item() for _ in range(2_000)]
    assert stats.kstest(draws, lambda x: np.interp(x, grid, below)).pvalue > 0.01
    assert np.isfinite(policy.log_prob([[0], [0]], [-1, 9])).all()
    assert policy.log_prob([[0]], [9.01]) == -np.inf


@pytest.mark.parametrize("rule", [Squashed(1), Stochastic((), np.float32([-0.5]))])
def test_whole_actions_have_the_mass_that_rounds_to_them(rule):
    network = constant(*[0.3, -0.5][: 1 + isinstance(rule, Squashed)])
    policy = policy_of(LINE, Box(1, 5, (1,), np.int64), network=network, rule=rule)
    chances = np.exp(policy.log_prob(np.zeros((8, 1)), [1, 2, 3, 4, 5, 0, 6, 2.5]))
    assert chances.sum() == pytest.approx(1)
    assert not chances[5:].any()
    policy.reset(seed=0)
    counts = np.bincount([policy.act([0], stochastic=True).item() for _ in range(2_000)])[1:]
    assert stats.chisquare(counts, 2_000 * chances[:5]).pvalue > 0.01


@pytest.mark.parametrize(("history", "has_cell"), [(2, False), (0, True), (2, True)])
def test_a_batch_is_an_episode_and_leaves_the_policys_memory_alone(history, has_cell):
    policy, undisturbed = with_memory(history, has_cell), with_memory(history, has_cell)
    seen, taken, logits = samples(PLANE, 30), [], []
    best = [policy.act(each) for each in seen]
    assert best != [policy.act_batch([each])[0] for each in seen]
    policy.reset(seed=0)
    undisturbed.reset(seed=0)
    for each in seen:
        assert policy.act_batch(seen).tolist() == best
        taken.append(policy.act(each, stochastic=True))
        logits.append(policy.outputs)
        assert taken[-1] == undisturbed.act(each, stochastic=True)
        assert np.array_equal(policy.outputs, undisturbed.outputs)
    assert taken != best
    expected = special.log_softmax(np.float64(logits), axis=1)
    assert policy.probabilities(seen, taken=taken) == pytest.approx(np.exp(expected))
    assert policy.log_prob(seen, taken) == pytest.approx(expected[np.arange(30), taken])
    # A critic that is the actor's first output must remember as the actor does.
    first = Dense(policy.network.layers[0].weight[:, :1].copy(), np.zeros(1, np.float32))
    policy.critic = replace(policy.network, layers=(first,))
    assert policy.value(seen, taken=taken) == pytest.approx(np.array(logits)[:, 0], abs=1e-5)


@pytest.mark.parametrize(
    ("sees", "batch", "cause"),
    [
        (PLANE, np.zeros(2), "single observation"),
        (LINE, np.zeros(1), "single observation"),
        (Discrete(3), 1, "single observation"),
        (NESTED, {"a": (0, [0, 1]), "b": [0, 0]}, "single observation"),
        (Tuple([Discrete(3)] * 2), (1, 2), "single observation"),
        (PLANE, np.zeros((4, 3)), r"shape \(4, 3\).*needs \(rows, 2\)"),
        (PLANE, np.zeros((4, 1, 2)), "shape"),
        (PLANE, [[0, 0], [0]], "different shapes"),
        (PLANE, (np.zeros(2), {}), "different shapes"),
        (PLANE, [], "is empty"),
        (PLANE, None, "not an array of numbers"),
        (PLANE, [["a", "b"]], "not an array of numbers"),
        (PLANE, [[0, 0], [0, np.nan]], "NaN or infinity, in row 1"),
        (PLANE, [[1e300, 0]], "NaN or infinity, in row 0"),
        (Discrete(3, start=1), [1, 3, 0], "outside Discrete.*row 2"),
        (Discrete(3), [0.5], "outside Discrete"),
        (Box(0, 255, (1,), np.uint8), [[3], [256]], "outside Box.*row 1"),
        (NESTED, [{"b": [0, 0]}], "lacks the part 'a'"),
        (NESTED, {"a": ([0], [[0, 1]]), "b": np.zeros((2, 2))}, r"different lengths: \[1, 2\]"),
    ],
)
def test_a_bad_batch_is_refused(sees, batch, cause):
    with pytest.raises(InputError, match=cause):
        policy_of(sees, Discrete(2)).act_batch(batch)


@pytest.mark.parametrize(
    ("action", "mask", "cause"),
    [
        ([0], None, "2 observations, but 1 actions"),
        (None, None, "needs an action"),
        (1, None, r"actions has shape \(\)"),
        ([0, 2], None, "actions holds a value outside"),
        ([0, np.nan], None, "actions holds NaN"),
        ([0, 0], [1, 1], "a mask for each of the 2"),
        ([0, 0], {"a": 1}, "needs a row for each observation"),
        ([0, 0], {"a": [[1, 1]], "b": [[1, 1], [1, 1]]}, "parts of different lengths"),
        ([0, 0], [[1, 1], [0, 0]], "row 1 forbids every action"),
        ([0, 0], np.ones((2, 3)), "has 3 entries"),
    ],
)
def test_bad_actions_and_masks_are_refused(action, mask, cause):
    with pytest.raises(InputError, match=cause):
        policy_of(LINE, Discrete(2)).log_prob([[0], [0]], action, mask=mask)


@pytest.mark.parametrize(
    ("fields", "method", "cause"),
    [
        ({}, "value", "has no critic"),
        ({}, "q", "has no critic"),
        ({"critic": dense([[1]])}, "q", "values states"),
        ({}, "probabilities", "continuous. Use log_prob"),
        ({"rule": Deterministic(np.ones(1))}, "log_prob", "is deterministic"),
        ({"agent": "onnx"}, "log_prob", "ONNX"),
    ],
)
def test_what_a_policy_cannot_answer_is_named(fields, method, cause):
    policy = replace(policy_of(LINE, LINE), **fields)
    with pytest.raises(InputError, match=rf"{policy.agent} policy has no {method}\(\).*{cause}"):
        getattr(policy, method)([[0]], *[[[0]]] * (method == "log_prob"))


def test_a_plain_controller_has_no_inside():
    like = policy_of(LINE, LINE)
    with pytest.raises(InputError, match="abs is a plain controller"):
        Controller(code=abs, task=like.task, recipe=like.recipe).value([[0]])
