"""No value of any operation, as JAX computes it in float32, is ever outside its bounds."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from stalwart import InputError
from stalwart.affine import operations
from stalwart.affine.curves import CURVES
from stalwart.affine.form import Form, Symbols
from stalwart.affine.reduction import with_few_symbols
from stalwart.affine.traced import Traced
from stalwart.policy.activations import ACTIVATIONS

SIZE, SYMBOLS, ROWS, SAMPLES = 3, 4, 300, 40
MATRIX = np.random.default_rng(0).normal(size=(3, 3)).astype(np.float32)
TABLE = np.float32([3, -1, 4, 1.5, -9])


def index(x):
    return (x[0] % 5).astype(int)


UNARY = (
    "sin cos tan arcsin arccos arctan sinh cosh tanh exp exp2 expm1 log log1p log2 sqrt cbrt "
    "square abs sign floor ceil round trunc negative reciprocal cumsum sum max min prod mean var "
    "argmax argmin isfinite isnan flip diff arcsinh"
)
BINARY = (
    "add subtract multiply divide maximum minimum remainder fmod floor_divide power arctan2 hypot "
    "logaddexp greater greater_equal less less_equal equal not_equal dot outer cross"
)
FUNCTIONS = {
    **{name: lambda x, y, name=name: getattr(jnp, name)(x) for name in UNARY.split()},
    **{name: getattr(jnp, name) for name in BINARY.split()},
    **{f"{name} layer": lambda x, y, f=f: f(jnp, x) for name, f in ACTIVATIONS.items()},
    **{
        f"power {n}": lambda x, y, n=n: x**n
        for n in (-3, -2, 0, 1, 2, 3, 4, 7, 0.5, 1.5, -1.5, 2.0)
    },
    **{f.__name__: lambda x, y, f=f: f(x) for f in (lax.rsqrt, lax.logistic, lax.erf, lax.erfc)},
    "gradient": lambda x, y: jax.grad(lambda x: (jnp.tanh(x) * jnp.cos(x - y)).sum())(x),
    "checkpoint": lambda x, y: jax.checkpoint(jnp.multiply)(x, y),
    "far around": lambda x, y: jnp.cos(1e17 * jnp.where(jnp.abs(x) > 9, x, 0)) + jnp.sin(y),
    "table": lambda x, y: jnp.interp(x, np.arange(-2.0, 3), TABLE),
    "long table": lambda x, y: jnp.arange(999.0)[(9 * x[0]).astype(int) + 500],
    "long table of flags": lambda x, y: jnp.where(
        (jnp.arange(999) > 9)[(99 * x[0]).astype(int)], x, y
    ),
    "endless entry": lambda x, y: jnp.isfinite(jnp.stack([x[0], np.inf])),
    "softmax": lambda x, y: jax.nn.softmax(x),
    "norm": lambda x, y: jnp.linalg.norm(x),
    "cancellation": lambda x, y: (x + 1e4) - 1e4 + (y * 3) / 3 - y,
    "clip": lambda x, y: jnp.clip(x, -1, y),
    "clamp": lambda x, y: lax.clamp(-1.0, x, 0.5),
    "endless clip": lambda x, y: jnp.clip(x, -np.inf, np.inf) + jnp.maximum(-1e30, y),
    "wrap": lambda x, y: (x + np.pi) % (2 * np.pi) - np.pi,
    "where": lambda x, y: jnp.where(x > y, x * y, jnp.sin(y)),
    "where as a clip": lambda x, y: jnp.where(x > 1, 1, jnp.where(x <= -1, -1, x)),
    "where on a scalar": lambda x, y: jnp.where(~(x[0] < 0.5), x, -y),
    "guarded root": lambda x, y: jnp.where(x > 0, jnp.sqrt(x), 0),
    "logic": lambda x, y: ((x > 0) & (y < 1) | (x < -2)) ^ (y > 0),
    "any and all": lambda x, y: (x > 0).any() * 2 + (y > 0).all(),
    "to a flag": lambda x, y: jnp.floor(x).astype(bool),
    "whole numbers": lambda x, y: x.astype(int) * 3 // 2 + y.astype(int) % 3,
    "bytes": lambda x, y: x.astype(int).astype(jnp.uint8) + jnp.uint8(200),
    "matrix": lambda x, y: MATRIX @ jnp.tanh(x @ MATRIX) + jnp.outer(x, y) @ MATRIX @ y,
    "matrix on the left": lambda x, y: MATRIX[:2] @ jnp.outer(x, y),
    "batched product": lambda x, y: jnp.einsum("ij,ij->i", jnp.outer(x, y), MATRIX),
    "own square": lambda x, y: jnp.sqrt(x @ x),
    "rearranged": lambda x, y: jnp.pad(jnp.stack([x, y]).T.ravel()[::-2], 1, constant_values=2),
    "split and tiled": lambda x, y: jnp.tile(jnp.split(x, [1])[1], 2) + jnp.roll(y, 1)[0],
    "set and added": lambda x, y: x.at[1].set(y[0]).at[np.array([0, 0, 2])].add(y),
    "looked up": lambda x, y: jnp.asarray(TABLE)[index(x)] + y[index(x)],
    "taken": lambda x, y: jnp.take(y, index(x)),
    "set somewhere": lambda x, y: x.at[index(y)].set(7.0).at[index(x)].add(1.0),
    "fixed loop": lambda x, y: lax.fori_loop(0, 4, lambda i, x: x + 0.1 * i * jnp.cos(x * y), x),
    "scan": lambda x, y: lax.scan(lambda c, z: (c * z, c + z), y[0], x, reverse=True)[1],
    "while": lambda x, y: lax.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * y), (0, x)
    )[1],
    "cond": lambda x, y: lax.cond(x[0] > y[1], lambda: x * 2, lambda: y - 1),
    "switch": lambda x, y: lax.switch(index(x), [jnp.sin, jnp.abs, jnp.negative], y),
    "constant inverse": lambda x, y: jnp.linalg.inv(MATRIX) @ x,
}


def random_form(random, symbols):
    """Rows of every size and width, some of them points, and some at whole numbers."""
    centre = random.normal(size=(ROWS, SIZE)) * random.choice([0.3, 1, 5, 40], (ROWS, 1))
    centre = np.where(random.random((ROWS, 1)) < 0.2, centre.round(), centre)
    width = random.choice([0, 1e-6, 1e-3, 0.05, 0.5, 3], (ROWS, 1))
    generators = width * random.normal(size=(SYMBOLS, ROWS, SIZE)) / 2
    exact = centre + np.einsum("nsr,srk->nrk", symbols, generators)
    radius = np.abs(exact - np.float32(exact)).max(axis=0) + width / 10
    values = np.float32(exact + width / 20 * random.uniform(-1, 1, exact.shape))
    radius = np.maximum(radius, np.abs(values - exact).max(axis=0))
    return Form(centre, generators, radius, centre - np.inf, centre + np.inf).tight(), values


def assert_holds(form, values, symbols):
    """In its interval, and in its affine part at the very symbols that gave the value."""
    form, values = form.flat().forgetting(SYMBOLS), values.reshape(*values.shape[:2], -1)
    affine = form.centre + np.einsum(
        "nsr,srk->nrk", symbols[:, : len(form.generators)], form.generators
    )
    is_inside = (form.low <= values) & (values <= form.high) & (abs(values - affine) <= form.radius)
    assert (is_inside | ~form.is_defined).all()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_value_leaves_its_bounds(name):
    random, function = np.random.default_rng(1), FUNCTIONS[name]
    symbols = random.uniform(-1, 1, (SAMPLES, SYMBOLS, ROWS))
    symbols[: SAMPLES // 2] = np.sign(symbols[: SAMPLES // 2])
    (x, xs), (y, ys) = random_form(random, symbols), random_form(random, symbols)
    [form] = Traced(name, lambda *a: [function(*a)], xs[0, 0], ys[0, 0])(Symbols(SYMBOLS), x, y)
    with jax.default_device(jax.devices("cpu")[0]), np.errstate(all="ignore"):
        values = np.asarray(jax.jit(jax.vmap(jax.vmap(function)))(xs, ys), float)
        assert_holds(form, values, symbols)

    # Bounds that said nothing would pass that, so those of narrow sets must be narrow.
    is_narrow = (x.high - x.low < 1e-4).all(axis=1) & (y.high - y.low < 1e-4).all(axis=1)
    values, form = values.reshape(SAMPLES, ROWS, -1)[0], form.flat()
    is_tight = form.high - form.low <= 0.02 * (1 + np.abs(values))
    assert is_tight[is_narrow[:, None] & np.isfinite(values)].mean() > 0.6


@pytest.mark.parametrize("name", sorted(CURVES.keys() & vars(lax).keys() - {"square"}))
def test_the_allowance_for_a_librarys_error_has_room_to_spare(name):
    x = np.random.default_rng(0).normal(size=(5, 20_000)) * [[1e-3], [0.3], [1], [10], [1e4]]
    x, curve = x.astype(np.float32).ravel(), CURVES[name]
    with jax.default_device(jax.devices("cpu")[0]), np.errstate(all="ignore"):
        exact, got = curve.function(x.astype(float)), np.asarray(jax.jit(getattr(lax, name))(x))
        form = operations.ELEMENTWISE[name](Form.point(x))
        usable = form.is_defined & (np.abs(exact) > 1e-30) & (np.abs(exact) < 1e30)
        assert (np.abs(got - exact) <= (form.high - form.low) / 2 / 3)[usable].all()
    assert usable.sum() > 10_000


def bounds(function, low, high):
    symbols, example = Symbols(), np.zeros(np.shape(low), np.float32)
    x = symbols.name(Form.between([low], [high]))
    [form] = Traced("It", lambda *a: [function(*a)], example, jax.random.key(0))(symbols, x, None)
    return form.low[0], form.high[0]


@pytest.mark.parametrize(
    ("function", "low", "high"),
    [
        (lambda x, _: x - 0.9 * x, -0.1, 0.2),
        (lambda x, _: x * x, 0, 4),
        (lambda x, _: jnp.where(x > 0, x, 0), 0, 2),
        (lambda x, key: x * 0 + jnp.cos(0.5 * jax.random.normal(key)), -1, 1),
        (lambda x, _: 9 * x % 2, 0, 2),
        (lambda x, _: jnp.cos(x), np.cos(2), 1),
        (lambda x, key: x * 0 + jax.random.uniform(key, minval=-3, maxval=5), -3, 5),
        (lambda x, key: (u := jax.random.uniform(key, (1,))) - u, 0, 0),
        (lambda x, key: x + jax.random.truncated_normal(key, -2, 2), -3, 4),
        (lambda x, key: x + jnp.clip(0.1 * jax.random.normal(key), -0.5, 0.5), -1.5, 2.5),
        (lambda x, key: x * 0 + jax.random.randint(key, (), 2, 7), 2, 6),
        (lambda x, key: x * 0 + jax.random.bernoulli(jax.random.split(key)[1], 0.01), 0, 1),
        (lambda x, key: x * 0 + jax.random.choice(key, TABLE), -9, 4),
        (lambda x, key: x * 0 + jax.random.categorical(key, TABLE), 0, 4),
    ],
)
def test_bounds_that_are_known_by_hand(function, low, high):
    assert np.ravel(bounds(function, [-1], [2])) == pytest.approx([low, high], abs=1e-4)


def test_counts_stay_exact_and_other_sums_allow_for_rounding():
    assert np.ravel(bounds(lambda x, _: 2 * x - 1, [3], [5])).tolist() == [5, 9]
    low, high = bounds(lambda x, _: x + 2.0**25 - 2.0**25, [1], [1])
    assert low <= 0 and high >= 1  # noqa: PT018


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x, _: jnp.sort(x), "sort"),
        (lambda x, _: lax.lgamma(x), "lgamma"),
        (lambda x, _: jnp.linalg.solve(jnp.diag(x), x), "solve"),
        (lambda x, _: x.astype(int) & 6, "and"),
        (lambda x, _: x.astype(jnp.bfloat16) * 3, "bfloat16"),
        (lambda x, _: lax.while_loop(lambda x: x[0] < 9, lambda x: x + 1, x), "while loop"),
        (lambda x, _: x + jax.pure_callback(lambda: TABLE[:2], TABLE[:2]), "pure_callback"),
        (lambda x, key: x + 1e-3 * jax.random.normal(key), "jax.random.normal"),
        (lambda x, key: jnp.clip(x + jax.random.normal(key), 0, 1), "jax.random.normal"),
        (lambda x, key: jax.random.laplace(key, (2,)), "jax.random.laplace"),
        (lambda x, key: x + jax.random.poisson(key, 2), "jax.random.poisson"),
        (
            lambda x, key: jax.vmap(partial(jax.random.uniform, key, (2,), float))(x * TABLE[:2]),
            "two axes",
        ),
        (lambda x, key: x + jax.random.bits(key), "random bits"),
    ],
)
def test_what_has_no_bound_is_refused_by_name(function, named):
    with pytest.raises(InputError, match=named):
        bounds(function, [1, 1], [2, 2])


def test_a_users_function_is_not_taken_for_a_sampler_of_the_same_name():
    @jax.jit
    def _uniform(key, low, high):
        return 10 * jax.random.uniform(key, minval=low, maxval=high)

    assert bounds(lambda x, key: _uniform(key, x[0], x[1]), [1, 2], [1, 2])[1] >= 20


def test_fewer_symbols_hold_the_same_set_in_every_direction():
    random = np.random.default_rng(0)
    generators = random.normal(size=(60, 5, 4)) * [1e-4, 1, 1e4, 0]
    form = Form(*[np.zeros((5, 4))] * 5)
    form = Form(form.centre, generators, form.radius, form.low - np.inf, form.high + np.inf)
    reduced = with_few_symbols(form, 2, 12).generators
    directions = random.normal(size=(4, 5_000)) / np.c_[[1e-4, 1, 1e4, 1]]
    before, after = (np.abs(each[2:] @ directions).sum(axis=0) for each in (generators, reduced))
    assert len(reduced) == 14
    assert np.array_equal(reduced[:2], generators[:2])
    assert (before <= after).all()
    assert (after <= 2 * before).all()
