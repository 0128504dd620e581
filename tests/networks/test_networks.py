import jax
import jax.numpy as jnp
import numpy as np
import pytest

from stalwart.networks.actor_critic import ActorCritic
from stalwart.networks.build import Builder
from stalwart.networks.distributions import entropy, log_prob, squashed_sample
from stalwart.networks.variants import Dropout, Dueling, Noisy, plain, with_noise
from stalwart.policy.layers import Dense, Network, apply
from stalwart.policy.observations import Features
from stalwart.policy.rules import Greedy, Squashed, Stochastic
from tests.support.batches import TASK, f32

RNG, KEY = np.random.default_rng(0), jax.random.key(0)
NO_GAUSSIAN = np.zeros(0, np.float32)


def normal(*shape):
    return f32(RNG.normal(size=shape))


@pytest.mark.parametrize("actions", [4, 2000])
def test_a_mask_leaves_two_equal_chances_and_finite_gradients(actions):
    rule, mask = Stochastic((actions,), NO_GAUSSIAN), f32(np.isin(np.arange(actions), [0, 2]))
    logits = jnp.zeros(actions)
    chances = [np.exp(log_prob(rule, logits, mask, f32([action]))) for action in range(4)]
    assert chances == pytest.approx([0.5, 0, 0.5, 0])
    value, slope = jax.value_and_grad(lambda x: entropy(rule, x, mask))(logits)
    assert value == pytest.approx(np.log(2))
    assert np.isfinite(slope).all()


def test_choices_of_several_sizes_each_get_their_own_logits():
    choices, rng = (3, 2, 4, 2, 3), np.random.default_rng(0)
    rule, outputs = Stochastic(choices, np.zeros(0)), np.float32(rng.normal(size=(6, 14)))
    logits = np.split(outputs, np.cumsum(choices)[:-1], axis=1)
    chances = [np.exp(each) / np.exp(each).sum(axis=1, keepdims=True) for each in logits]
    best = rule.mode(outputs, None)
    np.testing.assert_array_equal(best.T, [each.argmax(axis=1) for each in logits])
    expected = sum(np.log(each.max(axis=1)) for each in chances)
    np.testing.assert_allclose(log_prob(rule, outputs, None, best), expected, rtol=1e-5)
    expected = sum(-(each * np.log(each)).sum(axis=1) for each in chances)
    np.testing.assert_allclose(entropy(rule, outputs, None), expected, rtol=1e-5)


def test_the_program_to_compile_does_not_grow_with_the_number_of_choices():
    def operations(choices):
        rule = Stochastic(choices, np.zeros(0))

        def all_three(x):
            return log_prob(rule, x, None, rule.mode(x, None)) + entropy(rule, x, None)

        return len(jax.make_jaxpr(all_three)(np.zeros((1, sum(choices)))).eqns)

    assert operations((2, 3) * 100) == operations((2, 3) * 2)


def test_a_mixed_actions_probability_and_entropy_by_hand():
    rule, outputs = Stochastic((2, 3), np.log(f32([0.5]))), f32([*np.log([1, 3, 1, 1, 2]), 1.2])
    density = np.exp(-0.5) / (0.5 * np.sqrt(2 * np.pi))  # Of 1.7 itself, though it is clipped to 1.
    assert np.exp(log_prob(rule, outputs, None, f32([1, 2, 1.7]))) == pytest.approx(
        3 / 8 * density, 1e-5
    )
    discrete = -sum(p * np.log(p) for p in (0.25, 0.75, 0.25, 0.25, 0.5))
    assert entropy(rule, outputs, None) == pytest.approx(discrete + 0.5 * np.log(np.pi * np.e / 2))


@pytest.mark.parametrize(
    ("rule", "chances"),
    [(Stochastic((3,), NO_GAUSSIAN), [0.25, 0.75, 0]), (Greedy(3, 0.4), [0.2, 0.8, 0])],
)
def test_samples_follow_the_rules_chances_under_a_mask(rule, chances):
    outputs = np.tile(np.log([1, 3, 9]), (20_000, 1))
    actions = rule.sample(outputs, f32([1, 1, 0]), rule.noise(RNG, (20_000,)))
    shares = np.bincount(actions[:, 0].astype(int), minlength=3) / 20_000
    assert shares == pytest.approx(chances, abs=0.015)


def test_a_squashed_density_integrates_to_one():
    noise = np.linspace(-5, 5, 4001, dtype=np.float32)[:, None]
    action, log_density = squashed_sample(Squashed(1), f32([0.4, -0.7]), noise)
    assert np.trapezoid(np.exp(log_density), action[:, 0]) == pytest.approx(1, abs=1e-3)


def test_saturated_outputs_keep_values_and_gradients_finite():
    def total(x):
        rule = Stochastic((2,), NO_GAUSSIAN)
        discrete = entropy(rule, 200 * x, None) + log_prob(rule, 200 * x, None, f32([1]))
        return discrete + squashed_sample(Squashed(1), x, f32([1]))[1]

    for sign in (1, -1):
        value, slope = jax.value_and_grad(total)(sign * jnp.array([50.0, -50.0]))
        assert np.isfinite([value, *slope]).all()


@pytest.mark.parametrize("shape", [(3, 7), (7, 3)])
def test_a_dense_layers_gradient_is_that_of_the_plain_product(shape):
    layer, x = Dense(normal(*shape), normal(shape[1])), normal(2, 5, shape[0])
    ours = jax.grad(lambda d, x: jnp.sin(d(x)).sum(), (0, 1))(layer, x)
    theirs = jax.grad(lambda d, x: jnp.sin(x @ d.weight + d.bias).sum(), (0, 1))(layer, x)
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, theirs)


def test_a_dueling_head_is_value_plus_centred_advantage():
    head, x = Dueling(Dense(normal(4, 2), normal(2)), Dense(normal(4, 6), normal(6))), normal(5, 8)
    value, advantage = head.value(x[:, :4]), head.advantage(x[:, 4:]).reshape(5, 3, 2)
    expected = value[:, None] + advantage - advantage.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(head(x).reshape(5, 3, 2), expected, atol=1e-5)


def test_noisy_weights_vary_as_factorised_noise_does_and_act_at_their_mean():
    mean = Dense(normal(4, 2), normal(2))
    network = Network(layers=(Noisy.around(mean),))
    drawn = jax.vmap(lambda key: with_noise(network, key).layers[0])(jax.random.split(KEY, 20_000))
    # Each factor is sign(e) √|e|, whose variance is √(2/π).
    assert (drawn.weight - mean.weight).std() == pytest.approx(0.25 * np.sqrt(2 / np.pi), rel=0.02)
    assert np.linalg.matrix_rank(drawn.weight[0] - mean.weight, tol=1e-5) == 1
    assert plain(network).layers[0] is mean


def test_dropout_keeps_the_mean_in_updates_and_is_gone_when_acting():
    network, ones = Network(layers=(Dropout(0.25),)), Features(np.ones(20_000, np.float32))
    dropped = with_noise(network, KEY)(ones)
    assert ((dropped == 0).mean(), dropped.mean()) == pytest.approx((0.25, 1), abs=0.02)
    assert with_noise(network, KEY, dropout=False)(ones).all()
    assert plain(network).layers == ()


@pytest.mark.parametrize("activation", ["relu", "tanh", "elu", "silu"])
def test_hidden_layers_match_jaxs_own_functions(activation):
    layers, x = (
        Builder(RNG, (6,), activation, True, layer_norm=True).hidden_layers(3, (6,)),
        normal(5, 3),
    )
    expected = getattr(jax.nn, activation)(jax.nn.standardize(x @ layers[0].weight, epsilon=1e-5))
    np.testing.assert_allclose(apply(layers, x), expected, atol=1e-5)


@pytest.mark.usefixtures("full_precision")
def test_unrolling_equals_acting_step_by_step_and_forgets_at_ends():
    model = ActorCritic.build(Builder(RNG, (4,), "tanh", True), TASK, memory=3, log_std=0)
    seen, ended, memory = normal(6, 2, 1), f32(np.arange(12).reshape(6, 2) == 4), normal(2, 6)
    values = model.unroll(Features(seen), memory, ended)[1]
    for step in range(6):
        value, memory = model.critic_network().step(Features(seen[step]), memory)
        np.testing.assert_allclose(values[step], value[:, 0], atol=1e-5)
        memory = memory * (1 - ended[step])[:, None]
