from dataclasses import replace

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import stalwart
from stalwart.auditing import proofs
from stalwart.policy.layers import Expectation, apply
from stalwart.threats import relaxations
from stalwart.threats.attacks import maximize
from stalwart.threats.bounds import ROUNDING
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from stalwart.threats.relaxations import Interval
from tests.support.victims import PLANE, dense, perceptron, policy_of

ATOMS, ACTIONS, BATCH = 11, 3, 16
SIZES = np.float32([0, *np.geomspace(1e-6, 30, BATCH - 1)])
CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])[:, None]


def random_policy(rng, scale=1.0, offset=0.0, support=(-10, 10)):
    *hidden, last = perceptron(rng, (2, 8, 8, ACTIONS * ATOMS))
    head = dense(scale * last.weight, scale * last.bias + offset)
    expectation = Expectation(np.linspace(*support, ATOMS, dtype=np.float32))
    return policy_of((*hidden, head, expectation), PLANE, Discrete(ACTIONS))


def twins(lead):
    """Two actions whose logits move as one, although the first has tilted its own by `lead`."""
    support = np.linspace(-1, 1, ATOMS, dtype=np.float32)
    head = dense([np.tile(support, 2)], np.r_[lead * support, 0 * support])
    return policy_of((head, Expectation(support)), Box(-9, 9, (1,)), Discrete(2))


def box_around(model, centres, eps):
    return Reach.of(model.preprocess.layout.space, eps, "raw").around({"values": centres})


@jax.jit
def bounds_and_attack(model, box, rows):
    def objective(point):
        return -(rows[0] * model.outputs(point)).sum(axis=-1)

    bounds = [model.lower_bounds(box, rows, method, ROUNDING) for method in ("crown", "alpha")]
    return bounds, maximize(objective, box, box.low)[0]["values"]


@pytest.mark.parametrize("support", [(-10, 10), (-100, 0), (1000, 1001)])
@pytest.mark.parametrize(("scale", "offset"), [(0.01, 0), (1, 0), (30, 0), (1e4, 0), (1, 1e4)])
@pytest.mark.usefixtures("full_precision")
def test_no_sample_corner_or_attack_is_below_the_bound(scale, offset, support):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        model = Model.of(random_policy(rng, scale, offset, support))
        box = box_around(model, rng.normal(size=(BATCH, 2)), SIZES)
        eye = np.eye(ACTIONS)
        rows = np.float32([*(eye - np.roll(eye, 1, 0)), *eye, *-eye, rng.normal(size=ACTIONS)])
        bounds, attacked = jax.device_get(bounds_and_attack(model, box, rows[:, None]))

        low, high = box.low["values"], box.high["values"]
        shares = np.r_[np.tile(CORNERS, (BATCH, 1)), rng.random((200, BATCH, 2))]
        points = np.r_[attacked[None], np.float32(low + (high - low) * shares).clip(low, high)]
        for precision in (np.float32, np.float64):
            outputs = apply(model.network.layers, precision(points))
            least = (np.float64(outputs) @ rows.T).min(axis=0).T
            assert (np.array(bounds) <= least).all(), (seed, precision)


@pytest.mark.parametrize("method", ["crown", "alpha"])
@pytest.mark.usefixtures("full_precision")
def test_a_margin_loses_only_the_square_of_the_width(method):
    model, eps = Model.of(twins(0.02)), np.float32([0.02, 0.05, 0.1])
    bounds = model.margins(box_around(model, np.full((3, 1), 0.5), eps), np.eye(2)[[0] * 3], method)

    def mean(tilt):
        support = np.linspace(-1, 1, ATOMS)
        weights = np.exp(tilt[..., None] * support)
        return weights @ support / weights.sum(axis=-1)

    x = 0.5 + eps * np.linspace(-1, 1, 101)[:, None]
    least = (mean(x + 0.02) - mean(x)).min(axis=0)
    assert (mean(x + 0.02).min(axis=0) < mean(x).max(axis=0)).all()  # The two ranges overlap.
    assert (bounds[:, 1] <= least).all()
    assert (bounds[:, 1] >= least - 0.5 * eps**2).all()


def test_a_histogram_head_is_split_further_than_a_plain_one(monkeypatch):
    def holds():
        return stalwart.is_certified(twins(0.001), np.zeros((1, 1)), stalwart.Threat(6)).item()

    monkeypatch.setattr(proofs, "PIECES", 2)
    assert holds()
    monkeypatch.setattr(proofs, "HISTOGRAM_PIECES", 2)
    assert not holds()


@pytest.mark.parametrize("lead", [0, 1e-6, np.nan])
def test_a_tie_a_rounding_error_and_nan_are_not_certified(lead):
    assert not stalwart.is_certified(twins(lead), np.ones((1, 1)), stalwart.Threat(0)).item()


@pytest.mark.parametrize("method", ["ibp", "crown-ibp"])
def test_the_bounds_of_training_have_finite_gradients(method):
    @jax.jit
    @jax.grad
    def gradients(network, model, box):
        greedy = np.eye(ACTIONS)[[0] * BATCH]
        return replace(model, network=network).margins(box, greedy, method, 0.0).sum()

    for scale in (1, 1e4):
        rng = np.random.default_rng(0)
        model = Model.of(random_policy(rng, scale))
        box = box_around(model, rng.normal(size=(BATCH, 2)), SIZES)
        leaves = jax.tree.leaves(gradients(model.network, model, box))
        assert all(np.isfinite(leaf).all() for leaf in leaves)


def test_the_lines_hold_the_exponential():
    low, high = np.float32([[-200, -30, -3, -1e-6, 0, 2], [0, -29, 4, 1e-6, 0, 2.001]])
    z = low + np.float64(high - low) * np.linspace(0, 1, 401)[:, None]
    lower, upper = jax.device_get(relaxations.exp_lines(Interval(low, high)))
    for line, sign in ((lower, 1), (upper, -1)):
        gaps = sign * (np.exp(z) - line.slope * z - line.offset) / np.exp(high)
        np.testing.assert_allclose(gaps.min(axis=0), 0, atol=1e-5)  # It touches, and never crosses.
