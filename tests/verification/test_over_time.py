"""`verify` over time, on loops whose answers are known by hand."""

import shlex
from dataclasses import replace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import stalwart
from stalwart import InputError, Threat
from stalwart.policy.task import Recipe
from stalwart.verification import pieces
from tests.support.loops import Integrator, Relay, halving, policy_for, toward_zero

INTEGRATOR = "tests.support.loops:Integrator"


def verify(limit, env=Integrator, policy=None, **options):
    return stalwart.verify(policy or halving(), limit, env=env, **options)


def test_by_default_it_is_from_all_of_resets_starts_and_for_the_time_limit():
    result = verify("abs(obs[0])<=2")
    assert (result.verdict, result.proven_share, result.steps) == ("safe", 1, 10)
    assert "for 10 steps of the step function of Integrator" in result.claim
    assert "state[0] -1 to 2" in result.claim
    assert result.worst == {"abs(obs[0])<=2": 2}
    # From 2, it pays 1 + 1/2 + … + 1/512.
    assert -2.001 < result.return_floor <= -(2 - 2**-9)


@pytest.mark.parametrize(
    ("left", "options", "extreme"),
    [
        ("obs[0]", {"from_step": 3}, 2 / 8),
        ("-action[0]", {}, 1),
        ("obs[0] - action[0]", {}, 2),  # The action is paired with the observation after it.
        ("-return", {"steps": 2}, 1.5),
        # Each error of 0.1 moves it by 0.05, and half of that is left after each later step.
        ("obs[0]", {"from_step": 10, "threat": Threat(0.1)}, 2**-9 + 0.1 * (1 - 2**-10)),
        ("obs[0]", {"from_step": 2, "vary": {"gain": "0.5:1.5"}}, 2 * 0.75**2),
        ("obs[0]", {"from_step": 2, "vary": {"gain": "0.5x:1.5x"}}, 2 * 0.75**2),
        ("obs[0]", {"from_step": 1, "steps": 1, "vary": {"drift": "-1:0.25"}}, 1.25),
        ("obs[0]", {"start": "0", "steps": 3, "vary": {"noise": 0.2}}, 0.2 * 1.75),
    ],
)
def test_the_verdict_turns_at_the_true_extreme(left, options, extreme):
    assert verify(f"{left}<={extreme * 1.001}", **options).verdict == "safe"
    found = verify(f"{left}<={extreme * 0.98}", **options)
    assert found.verdict == "unsafe"
    assert extreme * 0.98 < found.counterexample.value <= extreme * (1 + 1e-6)


def test_a_counterexample_replays_by_hand_with_its_errors_keys_and_parameters():
    vary = {"gain": "0.9:1.1", "noise": 0.2}
    found = verify("obs[0]<=0.45", start="0:0.01", threat=Threat(0.1), vary=vary).counterexample
    env, x = Integrator(**{k: float(v) for k, v in found.vary.items()}), np.float32(found.start)
    assert len(found.errors) == len(found.keys) == found.step
    assert np.abs(found.errors).max() <= 0.1 + 1e-6
    for error, key in zip(found.errors, found.keys, strict=True):
        x = env.step(x, halving().act(np.float32(x + np.array(error))), jax.random.key(key))[0]
    assert x[0] == pytest.approx(found.value)
    assert found.value > 0.45


def test_a_failure_too_narrow_for_sampling_is_found_by_splitting():
    class Trap(Integrator):
        def step(self, x, action, key):
            return x + action + 9 * jnp.exp(-(((x - 0.7312) * 1e5) ** 2)), 0.0, False

    found = verify("obs[0]<=3", Trap, steps=1).counterexample
    assert found.start[0] == pytest.approx(0.7312, abs=2e-5)


@pytest.mark.parametrize("steps", [6, 60])
def test_a_relay_is_proven_to_chatter_about_zero_however_often_it_switches(steps):
    options = {"steps": steps, "from_step": 3, "threat": Threat(0.1), "policy": toward_zero()}
    assert verify("abs(obs[0])<=1.11", Relay, **options).verdict == "safe"
    assert verify("abs(obs[0])<=1.05", Relay, **options).verdict == "unsafe"


def test_options_that_land_far_apart_are_followed_apart():
    # It ends near -1 or near 1, and never between them.
    options = {"start": "-0.01:0.01", "steps": 3, "from_step": 3, "policy": toward_zero()}
    assert verify("abs(obs[0])>=0.9", Relay, **options).verdict == "safe"


def test_an_episode_that_may_end_early_is_said_to_and_a_limit_on_length_refutes_it():
    options = {"policy": policy_for(Integrator(), ([[1.0]], [0])), "start": "1:2"}
    result = verify("obs[0]<=101", **options)
    assert (result.verdict, result.fewest_steps) == ("safe", 5)
    assert "as few as 5 steps" in str(result)
    assert verify("length>=10", **options).counterexample.step <= 6
    assert verify("length>=5", **options).verdict == "safe"


def test_what_may_be_nan_is_never_safe():
    class Root(Integrator):
        def step(self, x, action, key):
            return jnp.clip(jnp.sqrt(x), 0, 1), 0.0, False

    assert verify("obs[0]<=5", Root, start="0:1").verdict == "safe"
    found = verify("obs[0]<=5", Root, start="-1e-9:1")
    assert (found.verdict, found.counterexample.value) == ("unsafe", None)


def test_switches_reach_the_step_in_the_types_that_were_bounded():
    class Switches(Integrator):
        action_space = gymnasium.spaces.MultiBinary(1)

        def step(self, x, action, key):
            return 0 * x + action * 100 * 2, 0.0, False  # In bytes, that is -56.

    policy, limit = policy_for(Switches(), ([[0, 0]], [0, 1])), "obs[0]>=-1"
    assert verify(limit, Switches, policy).verdict == "safe"
    assert stalwart.evaluate(policy, env=Switches, episodes=1, limits=[limit]).violations == 0


def test_a_proof_allows_for_float32():
    class Coarse(Integrator):
        def step(self, x, action, key):
            return jax.lax.optimization_barrier(x + 1e7) - 1e7, 0.0, False

    # In real numbers, x would stay as it is.
    assert verify("obs[0]<=0.7", Coarse, start="0.5:0.6", steps=1).counterexample.value == 1


def test_unknown_gives_the_share_that_is_proven(monkeypatch):
    class Doubtful(Integrator):
        def step(self, x, action, key):  # Bounds cannot tell that the same key draws the same.
            gap = jax.random.uniform(key) - jax.random.uniform(key)
            return x + 9 * gap * (x > 1.25), 0.0, False

    monkeypatch.setattr(pieces, "MOST_NUMBERS", 16)
    result = verify("obs[0]<=3", Doubtful, steps=1)
    assert (result.verdict, result.counterexample, result.return_floor) == ("unknown", None, None)
    assert 0.7 < result.proven_share < 0.7500001


def test_the_time_runs_out_even_inside_one_step():
    class Endless(Integrator):
        def step(self, x, action, key):
            return jax.lax.fori_loop(0, 10**9, lambda _, x: jnp.sin(x), x), 0.0, False

    result = verify("obs[0]<=3", Endless, seconds=1)
    assert (result.verdict, result.proven_share) == ("unknown", 0)
    assert "time ran out" in str(result)


def test_pieces_stay_few_and_together_cover_the_box(monkeypatch):
    monkeypatch.setattr(pieces, "MOST_NUMBERS", 400)
    queue = pieces.Pieces(
        pieces.Box(np.array([0.0, 2]), np.array([1.0, 8]), np.array([False, True]))
    )
    done, random = [], np.random.default_rng(0)
    while len(queue):
        assert len(queue) <= 200
        is_small = (batch := queue.take(4)).share < 1e-3
        done.append(batch.rows(is_small))
        queue.split(batch.rows(~is_small), random.random(((~is_small).sum(), 2)))
    low, high, share = map(np.concatenate, zip(*done, strict=True))
    points = np.c_[random.random(500), random.integers(2, 9, 500)][:, None]
    assert not queue.is_abandoned
    assert (((low <= points) & (points <= high)).all(axis=-1).sum(axis=1) == 1).all()
    assert share == pytest.approx((high - low + [0, 1]).prod(axis=1) / 7)


def balancing():
    return policy_for("CartPole-v1", (np.c_[np.zeros(4), [0.5, 1, 9.3, 1.7]], [0, 0]))


def test_cartpole_is_proven_to_stay_up_under_sensor_error_and_drawn(tmp_path):
    threat, out = Threat(0.02, "std"), tmp_path / "tube.png"
    result = stalwart.verify(balancing(), "length>=120", steps=120, threat=threat, out=out)
    assert (result.verdict, result.return_floor, result.fewest_steps) == ("safe", 120, 120)
    assert "compiled twin of CartPole-v1" in result.claim
    assert len(np.unique(np.array(Image.open(out)).reshape(-1, 4), axis=0)) > 50


@pytest.mark.parametrize(
    ("name", "sizes"), [("length", "0.5:9"), ("force_mag", "0.5:10"), ("masscart", "1:30")]
)
def test_a_twins_counterexample_replays_in_gymnasium(name, sizes):
    limit = "abs(pole angle)<=0.15"
    found = stalwart.verify(balancing(), limit, vary={name: sizes}).counterexample
    core = gymnasium.make("CartPole-v1").unwrapped
    setattr(core, name, float(found.vary[name]))
    core.total_mass, core.polemass_length = core.masscart + 0.1, 0.1 * core.length
    core.reset(seed=0)
    core.state = observation = np.array(found.start)
    for _ in range(found.step):
        observation = core.step(balancing().act(observation))[0]
    assert abs(observation[2]) == pytest.approx(found.value)


@pytest.mark.parametrize(
    "env",
    [
        "Acrobot-v1",
        "MountainCar-v0",
        "MountainCarContinuous-v0",
        "Pendulum-v1",
        "stalwart/Hypercube-v0",
    ],
)
def test_every_twin_has_bounds(env):
    task = policy_for(env).task
    outputs = sum(task.actions.choices) + task.actions.continuous
    policy = policy_for(env, (np.full((task.observations.width, outputs), 0.1), np.arange(outputs)))
    assert stalwart.verify(policy, "abs(obs[0])<=1.5", steps=2).verdict == "safe"


class Gaussian(Integrator):
    def reset(self, key):
        return jax.random.normal(key, (1,))

    def step(self, x, action, key):
        return x + 0.01 * jax.random.normal(key), 0.0, False


class Pair(Integrator):
    max_episode_steps = None

    def __init__(self, gain=1.0):
        self.gain = float(gain)

    def reset(self, key):
        return {"count": 0, "place": jnp.repeat(jax.random.uniform(key), 2)}

    def observe(self, state):
        return state["place"][:1]

    def step(self, state, action, key):
        return state | {"place": self.gain * state["place"]}, 0.0, False


class Lattice(Integrator):
    def reset(self, key):
        return 2.0 * jax.random.randint(key, (1,), 0, 2) - 1


class SameKey(Pair):
    def reset(self, key):
        return {"count": 0, "place": jnp.stack([jax.random.uniform(key), jax.random.uniform(key)])}


class Sized(Integrator):
    def reset(self, key):
        return self.gain * super().reset(key)


NAMES = r"state\['count'\], state\['place'\]\[0\], state\['place'\]\[1\]"


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Gaussian, {"start": "0:1"}, "jax.random.normal, which has no bound"),
        (Gaussian, {}, r"reset of Gaussian .* Give --start"),
        (Lattice, {}, "range of its own"),
        (SameKey, {"steps": 1}, "range of its own"),
        (Sized, {"vary": {"gain": "1:3"}}, "reset of Sized depends on gain. Give --start"),
        (Pair, {"steps": 1}, f"range of its own.*{NAMES}"),
        (Pair, {"start": "0:1,0:1"}, f"{NAMES}. That is 3, not 2"),
        (Pair, {"start": "0,0:1,a:b"}, f"'a:b', but start needs .*{NAMES}"),
        (Pair, {"start": "0,0:1,0:nan"}, NAMES),
        (Pair, {"start": [0, (0, 1), (0, 1, 2)]}, NAMES),
        (Pair, {"start": "0,1:0,0"}, r"state\['place'\]\[0\], '1:0', is empty"),
        (Pair, {"start": "0.2:0.8,0,0"}, "is empty, since that entry is a whole number"),
        (Pair, {"start": "0,0,0"}, "how many steps"),
        (Pair, {"start": "0,0,0", "steps": 1, "vary": {"gain": "1:2"}}, "gain as a plain number"),
        (Integrator, {"vary": {"unused": "1:2"}}, "depends on unused"),
        (Integrator, {"vary": {"gian": "1:2"}}, "Did you mean 'gain'"),
        (Integrator, {"steps": 10**6}, "up to 100,000"),
        (Integrator, {"steps": 0}, "steps"),
        (Integrator, {"seconds": 0}, "seconds"),
        (Integrator, {"from_step": 11}, "past all 10 steps"),
        (Integrator, {"where": "obs[0]<=1", "steps": 3}, "--steps is for a proof over time"),
        (Integrator, {"out": "tube.txt"}, r"\.png"),
        (lambda: Integrator().as_gymnasium(), {}, "has no compiled twin"),
    ],
)
def test_bad_input_is_refused_with_its_cause(env, options, message):
    with pytest.raises(InputError, match=message):
        verify("obs[0]<=3", env, **options)


def test_what_a_twin_lacks_is_refused():
    with pytest.raises(InputError, match="cannot hold within 5 steps"):
        stalwart.verify(balancing(), "length>=9", steps=5)
    with pytest.raises(InputError, match="no info"):
        stalwart.verify(balancing(), "info.cost<=1")
    with pytest.raises(InputError, match="parameter of the compiled twin 'tau'"):
        stalwart.verify(balancing(), "length>=9", vary={"tau": "0.01:0.02"})
    with pytest.raises(InputError, match="cart position, cart velocity, pole angle, pole velocity"):
        stalwart.verify(balancing(), "length>=9", start="0:1")


@pytest.mark.parametrize("start", ["-1:0.5", " [−1 : .5] ", "-1e0:+5E-1;", [(-1, 0.5)], ["-1:0.5"]])
def test_a_start_may_be_typed_in_several_ways(start):
    assert "state[0] -1 to 0.5" in verify("obs[0]<=3", start=start, steps=1).claim


def test_the_command_gives_each_verdict_with_status_0(cli, tmp_path):
    stalwart.save(halving(), tmp_path / "half.safetensors")
    command = "verify", "half.safetensors", "--env", INTEGRATOR, "--start", "-1:2", "--steps", 5
    safe = cli.here(*command, "--names", "x", "--limit", "x<=0.3", "--from-step", 3, "--json").json
    assert (safe["verdict"], safe["proven_share"], safe["counterexample"]) == ("safe", 1, None)
    unsafe = cli.here(*command, "--limit", "obs[0]<=0.3", "--from-step", 2, "--json").json
    assert unsafe["verdict"] == "unsafe"
    assert 1.2 < unsafe["counterexample"]["start"][0] <= 2
    words = cli.here(*command, "--limit", "obs[0]>=-0.5", "--eps", 0.1, "--out", "tube.svg")
    assert (words.status, words.out[:24]) == (0, "UNSAFE. It is false that")
    assert "<svg" in (tmp_path / "tube.svg").read_text()
    assert cli.here(*command).status == 2


def test_an_audit_shows_the_proof_and_the_command_that_repeats_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The command may name the policy from the working directory.
    # The car starts from -0.6 to -0.4 and rolls toward the middle, unless it is misled.
    name, path, out = "MountainCarContinuous-v0", tmp_path / "car.safetensors", tmp_path / "a.html"
    policy = policy_for(name, ([[0], [1]], [0]))
    stalwart.save(replace(policy, recipe=Recipe(name, max_episode_steps=5)), path)
    limits = ["position>=-0.605", "position<=-0.4000001"]
    options = {"episodes": 2, "budget": 0.02, "processes": 0, "scale": [0, 10]}
    audit = stalwart.audit(path, [0.001], limits=limits, out=out, **options)
    proven, refuted = audit.policies[0].verdicts
    assert (proven.is_proven, proven.proof.eps) == (True, 0.001)
    assert (refuted.verdict, refuted.proof.verification.verdict) == ("found", "unsafe")
    assert "position>=-0.605: PROVEN" in str(audit)
    assert out.read_text().count('<img alt="It is') == 2
    again = cli.here(*shlex.split(proven.proof.command)[1:], "--json").json
    assert again["claim"] == proven.proof.verification.claim
    assert "off by up to 0, 0.01" in again["claim"]

    faulty = stalwart.audit(path, [0.001], limits=limits[0], faults={"gain": 0.5}, **options)
    assert not faulty.policies[0].verdicts[0].is_proven
    assert "This leaves out the faults." in str(faulty)
