"""Over random plants and networks, no real episode leaves its tube, at any effort."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

import stalwart
from stalwart.affine.form import Form
from stalwart.envs.factory import EnvFactory
from stalwart.extend import JaxEnv
from stalwart.policy.layers import LSTM, Expectation, LayerNorm, Network
from stalwart.policy.observations import Normalizer
from stalwart.policy.rules import Greedy, Squashed
from stalwart.scenarios.scenario import parse_limits
from stalwart.scenarios.signals import Signals
from stalwart.verification.cells import bound_by_cells
from stalwart.verification.controller import Controller
from stalwart.verification.loop import Claim, ClosedLoop
from stalwart.verification.pieces import Pieces
from stalwart.verification.plant import Plant
from stalwart.verification.reach import Effort, Reachability
from stalwart.verification.starts import start_box
from tests.support.loops import Relay, policy_for, random_layers

STEPS, EPISODES = 12, 40
ACTIONS = [
    Box(-2, 1, (2,)),
    Discrete(3),
    MultiDiscrete([2, 2]),
    Dict(a=Discrete(2), b=Box(-1, 1, (1,))),
]
TERMS = [
    lambda x: jnp.sin(2 * x) * x[::-1],
    lambda x: jnp.where(x > 0.1, x**2, -jnp.abs(x)),
    lambda x: jnp.clip(jnp.exp(x), 0.8, 1.3) / (2 + jnp.cos(x)),
    lambda x: jax.lax.fori_loop(0, 2, lambda _, y: jnp.tanh(y + x), x),
    lambda x: jnp.sign(x) * jnp.sqrt(x @ x + 0.1) / 4,
]


class RandomPlant(JaxEnv):
    observation_space = Box(-np.inf, np.inf, (3,))

    def __init__(self, seed, damping=0.8):
        random, self.damping = np.random.default_rng(seed), damping
        self.action_space, self.term = ACTIONS[seed % 4], TERMS[seed % 5]
        self.turn = np.linalg.qr(random.normal(size=(3, 3)))[0].astype(np.float32)
        self.push = np.float32(random.normal(size=(3, 2)) * random.choice([0.05, 0.3]))
        self.noise, self.gain = float(random.choice([0, 0.01])), float(random.choice([0, 0.3]))

    def reset(self, key):
        return {"clock": jnp.int32(0), "x": jnp.zeros(3)}

    def observe(self, state):
        return state["x"]

    def action_mask(self, state):
        is_masked = isinstance(self.action_space, Discrete)
        return jnp.array([True, state["x"][0] > 0, True]) if is_masked else None

    def step(self, state, action, key):
        x, push = state["x"], jnp.concatenate(list(map(jnp.ravel, jax.tree.leaves(action))))
        x = self.damping * self.turn @ x + 0.1 * self.term(x) + self.push @ jnp.resize(push, 2)
        x += (
            self.gain * push[0] * state["x"][::-1]
        )  # So the options differ by more than a constant.
        x += self.noise * jax.random.uniform(key, (3,), minval=-1) + 0.1 * (state["clock"] == 3)
        return {"clock": state["clock"] + 1, "x": x}, x[0] - x[1] ** 2, x[2] > 0.9


def random_policy(env, seed):
    random, history, space = np.random.default_rng([seed, 1]), 2 * (seed % 3 == 1), env.action_space
    task = policy_for(env, history=history).task
    inputs, outputs = task.observations.width, sum(task.actions.choices) + task.actions.continuous
    activation, fields = ["relu", "tanh", "elu", "silu", "leaky_relu", "gelu"][seed % 6], {}
    sizes, last = [inputs, 8, 8, outputs], []
    if seed % 8 == 4:
        fields["rule"], sizes[-1] = Squashed(2), 4
    if seed % 8 == 5:
        fields["rule"], sizes[-1] = Greedy(3, np.float32(0)), 12
        last = [Expectation(np.float32([-1, 0, 1, 2]))]
    if seed % 2:
        fields["normalizer"] = Normalizer(
            np.float32([0.1, 0, 0]), np.float32([0.5, 1, 2]), np.float32(1)
        )
    layers = [*random_layers(random, sizes, activation), *last]
    if seed == 6:
        layers.insert(1, LayerNorm(np.ones(8, np.float32), np.zeros(8, np.float32)))
    if seed == 8:
        cell = LSTM(np.float32(random.normal(size=(6, 12)) / 2), np.zeros(12, np.float32))
        fields["network"] = Network(cell=cell, layers=policy_for(env, *layers).network.layers)
    return policy_for(env, *layers, history=history, masked=isinstance(space, Discrete), **fields)


def play(seed, policy, box, radii, random):
    """Apart from `verify`'s own loop and replay: the features of each step, and the return."""

    @jax.jit
    def step(state, action, damping, key):
        env = RandomPlant(seed, damping)
        state, reward, ended = env.step(state, action, jax.random.key(key))
        return state, reward, ended

    for episode in range(EPISODES):
        shares = random.random(5).round() if episode % 2 else random.random(5)
        start = np.float32(box.low + shares * (box.high - box.low))
        state, rows, total = {"clock": np.int32(0), "x": start[1:4]}, [start[1:4]], 0.0
        policy.reset()
        for _ in range(STEPS):
            seen = np.float32(rows[-1] + radii * random.choice([-1, 1], 3))
            action = policy.act(
                seen, np.array([1, rows[-1][0] > 0, 1]) if policy.task.masked else None
            )
            state, reward, ended = step(state, action, start[4], random.integers(2**31))
            rows, total = [*rows, np.asarray(state["x"])], total + float(reward)
            if ended:
                break
        yield start, np.array(rows), total


@pytest.mark.parametrize("seed", range(12))
def test_no_episode_leaves_its_tube_or_falls_below_its_floor(seed):
    random, env = np.random.default_rng([seed, 2]), RandomPlant(seed)
    factory, policy = (
        EnvFactory.of(lambda damping=0.8: RandomPlant(seed, damping)),
        random_policy(env, seed),
    )
    plant = Plant(factory, policy.task.actions, {"damping": "0.78:0.8"})
    centre, width = random.normal(size=(3, 1)) / 4, random.choice([0.002, 0.05])
    start = start_box([0, *(centre + np.array([-width, width]))], plant)
    limits = parse_limits([f"obs[{i}]<=1e9" for i in range(3)], Signals(factory()))
    radii = np.full(3, random.choice([0, 0.01]))
    loop = ClosedLoop(Controller(policy), plant, Claim.of(limits, start, STEPS, 0, radii), np.inf)
    reach, pieces = Reachability(loop, list(limits), np.inf), Pieces(loop.unknowns)
    pieces.split(pieces.take(1), np.array([[0, 1, 0, 0, 0]]))
    halves, episodes = pieces.take(2), list(play(seed, policy, loop.unknowns, radii, random))

    for effort in (Effort(2), Effort(8, branches=16), Effort(128, cells=64)):
        reached = reach.follow(halves, effort, STEPS)
        assert reached.is_safe.all()
        for first, rows, total in episodes:
            half = np.abs(first[1] - halves.centres[:, 1]).argmin()
            low, high = reached.tube[half, : len(rows)].transpose(2, 0, 1)
            assert ((low <= rows) & (rows <= high)).all()
            assert reached.floor[half] <= total
            assert reached.fewest_steps[half] <= len(rows) - 1
        assert np.nanmax(reached.tube[:, :4, :, 1] - reached.tube[:, :4, :, 0]) < 6


@pytest.mark.parametrize("seed", [0, 1, 2, 3, 5, 6, 9, 12])
def test_cells_hold_each_action_and_each_guards_sign_at_the_symbols_that_gave_it(seed):
    random = np.random.default_rng(seed)
    controller = Controller(random_policy(RandomPlant(seed), seed))
    controller.trace(np.inf)
    size, guards = controller.size, controller.guards
    is_feature = np.arange(size) < 3
    centre = np.where(is_feature, random.normal(size=(1, size)) / 3, 1)
    generators, radius = random.normal(size=(6, 1, size)) / 3 * is_feature, 0.05 * is_feature[None]
    x = Form(centre, generators, radius, centre - np.inf, centre + np.inf).tight()
    response = random.normal(size=(controller.model.actions.continuous, size))
    form = bound_by_cells(controller, x, response, 256)

    symbols = np.clip(random.normal(size=(20_000, 6)) * 1.5, -1, 1)
    inputs = centre + symbols @ generators[:, 0] + radius * random.choice([-1, 1], (20_000, size))
    with jax.default_device(jax.devices("cpu")[0]):
        values = np.asarray(jax.jit(jax.vmap(controller.decide))(np.float32(inputs)))
    middle = form.centre + symbols[:, : len(form.generators)] @ form.generators[:, 0]
    low, high = (
        np.maximum(middle - form.radius, form.low),
        np.minimum(middle + form.radius, form.high),
    )
    assert ((low <= values) & (values <= high))[:, guards:].all()
    assert np.where(values > 0, high > 0, low <= 0)[:, :guards].all()


@pytest.mark.parametrize("seed", [0, 2, 3, 6, 11, 12])
def test_over_a_region_the_verdict_turns_where_a_fine_grid_says_that_it_must(seed):
    policy, ticks = random_policy(RandomPlant(0), seed), np.linspace(-1, 1, 17)
    grid = np.float32(np.stack(np.meshgrid(ticks, ticks, ticks), -1).reshape(-1, 3))
    grid = grid[grid[:, 0] + grid[:, 1] <= 0.5]
    largest = max(policy.act(x) @ [1, -0.5] + 0.2 * x[2] for x in grid)
    where = ["obs[0]+obs[1]<=0.5", *(f"abs(obs[{i}])<=1" for i in range(3))]

    def verdict(bound):
        limit = f"action[0] - 0.5*action[1] + 0.2*obs[2] <= {bound}"
        return stalwart.verify(policy, limit, where=where, seconds=200)

    safe, unsafe = verdict(largest + 0.1), verdict(largest - 1e-3)
    assert (safe.verdict, unsafe.verdict) == ("safe", "unsafe")
    assert largest <= next(iter(safe.worst.values())) <= largest + 0.1
    x = np.float32(unsafe.counterexample.observation)
    assert x[0] + x[1] <= 0.5 + 1e-7
    assert policy.act(x) @ [1, -0.5] + 0.2 * x[2] > largest - 1e-3


@pytest.mark.parametrize("seed", range(10))
def test_switching_between_random_linear_plants_keeps_to_the_extremes_of_a_fine_grid(seed):
    gains, offsets = np.float32(np.random.default_rng(seed).uniform(-1, 1, (2, 3)) * [[1], [0.2]])

    class Switched(Relay):
        action_space = Discrete(3)

        def step(self, x, action, key):
            x = jnp.asarray(gains)[action] * x + jnp.asarray(offsets)[action]
            return x, x[0], False

    policy, x, total = (
        policy_for(Switched(), ([[-1, 0, 1]], [-0.2, 0, -0.1])),
        np.linspace(-1, 2, 999),
        0,
    )
    for _ in range(2):
        option = np.argmax([-x - 0.2, 0 * x, x - 0.1], axis=0)
        x = gains[option] * x + offsets[option]
        total += x
    limits = ["obs[0]<=99", "obs[0]>=-99"]
    result = stalwart.verify(policy, limits, env=Switched, steps=2, from_step=2)
    assert result.worst[limits[1]] <= x.min() <= x.max() <= result.worst[limits[0]]
    assert result.return_floor <= total.min()
