import itertools

import jax
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from stalwart.networks.variants import Dueling, Noisy, plain
from stalwart.policy.layers import Activation, Conv, Expectation, Flatten, Network
from stalwart.policy.observations import Normalizer
from stalwart.threats import relaxations
from stalwart.threats.attacks import maximize
from stalwart.threats.bounds import ROUNDING, longest_sum
from stalwart.threats.box import Reach
from stalwart.threats.model import Model
from stalwart.threats.relaxations import Interval
from tests.support.victims import dense, perceptron, policy_of

METHODS = ("ibp", "crown-ibp", "crown", "alpha")
CUBE = Box(-3, 3, (3,))
BATCH = 12


def through_a_clip(rng):
    normalizer = Normalizer(*np.float32([[0.5, -1, 0], [0.3, 2, 1]]), np.float32(1.5))
    return policy_of(perceptron(rng, (3, 12, 12, 3)), CUBE, normalizer=normalizer)


def curved(rng):
    first, _, *rest = perceptron(rng, (3, 12, 12, 3), "tanh")
    return policy_of((first, Activation("elu"), *rest), CUBE)


def leaky_and_sigmoid(rng):
    first, _, *rest = perceptron(rng, (3, 12, 12, 3), "sigmoid")
    return policy_of((first, Activation("leaky_relu"), *rest), CUBE)


def dueling_histogram(rng):
    streams = (Noisy.around(perceptron(rng, (4, size))[0]) for size in (5, 15))
    body = plain(Network(layers=(*perceptron(rng, (3, 8)), Activation("relu"), Dueling(*streams))))
    support = np.linspace(-2, 5, 5, dtype=np.float32)
    return policy_of((*body.layers, Expectation(support)), CUBE, Discrete(3))


def image_and_vector(rng):
    def conv(*shape, stride):
        weight, bias = 0.5 * rng.normal(size=shape), 0.1 * rng.normal(size=shape[-1])
        return Conv(np.float32(weight), np.float32(bias), stride), Activation("relu")

    encoder = (*conv(4, 4, 1, 2, stride=2), *conv(2, 2, 2, 2, stride=1), Flatten())
    space = Dict(camera=Box(0, 1, (9, 8, 1)), gear=Discrete(2), speed=CUBE)
    return policy_of(Network((encoder,), None, perceptron(rng, (13, 8, 3))), space)


@jax.jit
def bounds_and_attack(model, box, rows):
    def objective(point):
        return -(rows[0] * model.outputs(point)).sum(axis=-1)

    bounds = {method: model.lower_bounds(box, rows, method, ROUNDING) for method in METHODS}
    return bounds, maximize(objective, box, box.low)[0]


@pytest.mark.parametrize(
    "make", [through_a_clip, curved, leaky_and_sigmoid, dueling_histogram, image_and_vector]
)
@pytest.mark.usefixtures("full_precision")
def test_no_sample_corner_or_attack_is_outside_any_bound(make):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        model = Model.of(make(rng))
        layout = model.preprocess.layout
        centre = {key: rng.random(array.shape) for key, array in layout.zeros(BATCH).items()}
        centre |= {key: centre[key].round() for key in centre.keys() & {"categories"}}
        sizes = np.float32([0, *np.geomspace(1e-4, 2, BATCH - 1)])
        box = Reach.of(layout.space, sizes, "raw").around(centre)
        rows = np.float32(rng.normal(size=(4, BATCH, 3)))
        bounds, attacked = jax.device_get(bounds_and_attack(model, box, rows))

        def within(draw, box=box):
            return {k: low + (box.high[k] - low) * draw(low.shape) for k, low in box.low.items()}

        draws = rng.random, lambda shape, rng=rng: rng.integers(2, size=shape)
        points = [attacked, *(box.project(within(draw)) for draw in draws * 100)]
        outputs = np.array([model.outputs(jax.tree.map(np.float32, point)) for point in points])
        least = np.einsum("rbo,pbo->prb", rows, outputs).min(axis=0)
        for method, bound in bounds.items():
            assert (bound <= least).all(), (seed, method)
            np.testing.assert_allclose(bound[:, 0], least[:, 0], atol=0.02)  # A box of no width.
        assert (bounds["alpha"] >= bounds["crown"] - 1e-5).all()
        assert (bounds["crown"] >= bounds["ibp"] - 1e-5).all()
        assert bounds["alpha"].sum() > bounds["crown"].sum() > bounds["ibp"].sum()


def test_each_method_on_a_network_that_can_be_worked_by_hand():
    # relu(x) + relu(-x) - relu(x + 1) + 1 is |x| - x on [-1, 2], whose least is 0.
    layers = dense([[1, -1, 1]], [0, 0, 1]), Activation("relu"), dense([[1], [1], [-1]], [1])
    model = Model.of(policy_of(layers, Box(-1, 2, (1,))))
    box = Reach.of(model.preprocess.layout.space, 5, "raw").around({"values": np.zeros((1, 1))})
    bounds = [model.lower_bounds(box, np.ones((1, 1, 1)), method, 0.0).item() for method in METHODS]
    assert bounds == pytest.approx([-2, 0, 0, 0], abs=1e-6)


@pytest.mark.parametrize("name", relaxations.READABLE)
def test_the_lines_hold_an_activation_whatever_their_slopes(name):
    ends = [-40, -3, -0.7, -1e-4, 0, 1e-7, 0.2, 1, 6]
    low, high = np.float32(list(itertools.combinations_with_replacement(ends, 2))).T
    z = low + (high - low) * np.linspace(0, 1, 401)[:, None]
    truth, inputs = Activation(name)(z), Interval(low, high)
    for slopes in [
        relaxations.first_slopes(name, inputs),
        (0 * low, 0 * low + 1),
        (0 * low + 0.4,) * 2,
    ]:
        lower, upper = jax.device_get(relaxations.lines(name, inputs, slopes))
        assert (lower.slope * z + lower.offset <= truth + 1e-5).all()
        assert (upper.slope * z + upper.offset >= truth - 1e-5).all()
        assert (
            np.abs(upper.slope * z + upper.offset - truth).min(axis=0).max() < 0.01
        )  # It touches.


@pytest.mark.parametrize(
    ("shape", "stride"),
    [((3, 3, 1, 8), 1), ((5, 3, 1, 6), 2), ((4, 4, 5, 2), 2), ((2, 2, 1, 7), 3)],
)
def test_the_allowance_for_rounding_counts_the_longest_sum_either_way(shape, stride):
    layer = Conv(np.ones(shape, np.float32), np.zeros(shape[-1], np.float32), stride)
    is_joined = np.asarray(jax.jacobian(layer)(np.zeros((15, 15, shape[2]), np.float32))) != 0
    forward, backward = is_joined.sum(axis=(3, 4, 5)), is_joined.sum(axis=(0, 1, 2))
    assert longest_sum(layer) == max(forward.max(), backward.max())
