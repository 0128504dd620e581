import threading

import gymnasium as gym
import numpy as np
import pytest

import stalwart
from stalwart import InputError, Threat
from stalwart.auditing.registry import ATTACKS
from stalwart.policy.layers import Flatten, Network
from stalwart.policy.rules import Deterministic
from stalwart.policy.task import Recipe
from tests.support.policies import linear_policy
from tests.support.victims import ContinuousRidge, Ridge, dense, policy_of, walker, worst_walk

EPISODES = 8


@pytest.fixture(scope="module")
def attacked():
    return stalwart.attack(walker(), Threat(0.35), episodes=EPISODES, budget=0.1, processes=0)


def test_no_attack_beats_the_true_worst_case_and_the_aimed_ones_come_close(attacked):
    floor = np.mean([worst_walk(seed, 0.35) for seed in range(EPISODES)])
    damage = {
        n: (attacked.natural - r) / (attacked.natural - floor) for n, r in attacked.attacks.items()
    }
    assert len(damage) == 11
    assert max(damage.values()) <= 1 + 1e-6
    assert attacked.worst == min(attacked.attacks.values())
    for name in ("fgsm", "pgd", "targeted", "cw", "sarsa", "learned"):
        assert damage[name] > max(0.7, damage["random"]), name
    assert damage["lookahead"] > damage["random"]
    assert damage["beam"] >= damage["learned"]


def test_a_threat_of_no_size_gives_the_natural_return_exactly():
    policy = linear_policy(gym.make("Pendulum-v1"), Recipe("Pendulum-v1", max_episode_steps=30))
    result = stalwart.attack(policy, Threat(0), episodes=70, seed=5, processes=0)
    assert {result.natural, *result.attacks.values()} == {
        stalwart.evaluate(policy, 70, seed=5).return_mean
    }


def test_sarsa_finds_the_way_down_for_a_policy_without_a_critic():
    rule = Deterministic(np.zeros(1, np.float32))
    policy = policy_of(
        [dense([[-1]], [-0.55])],
        ContinuousRidge.observation_space,
        ContinuousRidge.action_space,
        rule,
        ContinuousRidge,
    )
    result = stalwart.attack(
        policy, Threat(0.3), ["random", "sarsa"], episodes=EPISODES, budget=0.1, processes=0
    )
    # A steady error of 0.3 holds the walker about that far from 0, and random ones half as far.
    assert result.attacks["sarsa"] < -0.25 * ContinuousRidge.LENGTH < result.attacks["random"]
    with pytest.raises(InputError, match="critic attack needs a critic"):
        stalwart.attack(policy, Threat(0.3), "critic")


def test_the_learned_adversary_trains_on_a_compiled_twin():
    env = gym.make("CartPole-v1")
    balancer = policy_of([dense([[0, 0], [0, 0.1], [0, 3], [0, 1]])], env.observation_space)
    balancer.recipe = Recipe("CartPole-v1", max_episode_steps=100)
    result = stalwart.attack(
        balancer, Threat(1, "std"), ["random", "learned"], episodes=4, budget=0.1, processes=0
    )
    assert result.natural == 100
    assert result.attacks["learned"] < 0.6 * result.attacks["random"]


def test_the_learned_adversary_needs_no_copy_of_an_environment():
    class Locked(Ridge):
        def __init__(self):
            self.lock = threading.Lock()

    result = stalwart.attack(walker(), Threat(0.35), "learned", env=Locked, budget=0.02)
    assert result.attacks["learned"] < result.natural


def test_a_long_episode_is_attacked_whole_and_an_endless_one_is_cut(monkeypatch):
    class Long(Ridge):
        LENGTH = 10_050

    class Endless(Ridge):
        LENGTH = None

    result = stalwart.attack(walker(), Threat(0), [], env=Long, episodes=1)
    assert result.natural == stalwart.evaluate(walker(), 1, env=Long).return_mean
    monkeypatch.setattr("stalwart.evaluation.arena.LONGEST_EPISODE", 10_100)
    with pytest.warns(UserWarning, match="cut at 10,000 steps"):
        assert stalwart.attack(walker(), Threat(0), [], env=Endless, episodes=1).natural > (
            result.natural
        )


def test_a_plain_function_faces_the_attacks_that_need_no_gradient():
    def controller(place):
        return int(place[0] < 0)

    result = stalwart.attack(controller, Threat(0.35), env=Ridge, episodes=EPISODES, budget=0.08)
    assert list(result.attacks) == ["random", "query", "lookahead", "learned", "beam"]
    assert result.natural == stalwart.evaluate(walker(), EPISODES).return_mean
    assert max(result.attacks["lookahead"], result.attacks["learned"]) < result.attacks["random"]
    with pytest.raises(InputError, match="pgd attack needs gradients"):
        stalwart.attack(controller, Threat(0.35), "pgd", env=Ridge)
    with pytest.raises(InputError, match="Give it as env="):
        stalwart.attack(controller, Threat(0.35))


def test_a_policy_that_ignores_its_observations_is_reported():
    policy = policy_of([dense([[0, 0]], [1, 0])], Ridge.observation_space, env=Ridge)
    with pytest.warns(UserWarning, match="collapsed: it took the action 0 at every step"):
        stalwart.attack(policy, Threat(0.1), "random")


def test_the_commands_print_their_fields_and_the_radii(cli, attacked):
    stalwart.save(walker(), cli.folder / "p.safetensors")
    given = "p.safetensors", "--env", walker().recipe.id, "--eps", "0.35", "--episodes", EPISODES
    fields = cli.here(
        "attack", "--attack", "PGD", "fgsm", *given, "--attack", "cw,mad", "--json"
    ).json
    assert fields["attacks"] == {
        name: attacked.attacks[name] for name in ("pgd", "fgsm", "cw", "mad")
    }
    assert (fields["eps"], fields["natural"]) == (0.35, attacked.natural)
    assert fields["worst"] == min(fields["attacks"].values())

    fields = cli.here("certify", *given, "--json").json
    assert fields["certified_return"] <= attacked.worst + 1e-9
    assert {"eps", "natural", "certified_rate", "greedy_worst_case"} <= fields.keys()
    text = cli.here("certify", *given).out
    assert "Radii, in the environment's units: 0.35" in text
    assert "an estimate only" in text

    for wrong, cause in ((("--eps", "-1"), "eps should be"), (("--scale", "1,2"), "scale has 2")):
        result = cli.here("attack", *given, *wrong)
        assert (result.status, cause in result.err) == (2, True)


def test_help_names_every_attack_and_imports_nothing_heavy(cli):
    result = cli("attack", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert "typer" in imported
    assert not imported & {"jax", "numpy", "gymnasium"}
    assert ", ".join(ATTACKS) in " ".join(result.out.split())


class Lamp(Ridge):
    """The walker's place, as the brightness of an image."""

    observation_space = gym.spaces.Box(0, 255, (8, 8, 1), np.uint8)

    def reset(self, **options):
        super().reset(**options)
        return self.shown(), {}

    def step(self, action):
        _, *outcome = super().step(action)
        return self.shown(), *outcome

    def shown(self):
        return np.full((8, 8, 1), 128 + 20 * self.place, np.uint8)


def test_the_learned_adversary_trains_on_images():
    head = dense(np.tile([1, -1], (64, 1)), [-32, 32])
    policy = policy_of(Network(((Flatten(),),), None, (head,)), Lamp.observation_space, env=Lamp)
    result = stalwart.attack(policy, Threat(7), ["random", "learned"], budget=0.05, episodes=4)
    assert result.attacks["learned"] < result.attacks["random"]
