"""Values and probabilities of imported models, against what SB3 gave, and by hand."""

import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import stats

import stalwart
from tests.support.sb3 import (
    SAMPLES,
    forward,
    linear,
    linear_actor_critic,
    needs_samples,
    write_model,
)

OBSERVATIONS = {
    "CartPole-v1": [[0.1, -0.2, 0.03, 0.1], [-1, 0.5, -0.05, -0.3]],
    "Acrobot-v1": [[1, 0, 0.8, 0.6, 0.1, -0.2], [0.6, 0.8, 0, 1, -1, 2]],
    "MountainCar-v0": [[-0.5, 0], [0.2, 0.03]],
    "Pendulum-v1": [[1, 0, 0.2], [-0.6, 0.8, -1.5]],
}
# From SB3 2.9.2, through `save_sample` of benchmarks/sb3/peer.py.
FROM_SB3 = {
    "a2c/CartPole-v1": {
        "value": [99.8746, 96.6547],
        "probabilities": [[4.97869e-05, 0.99995], [2.27061e-10, 1.0]],
        "log_prob": [-9.90776, 0.0],
    },
    "ddpg/Pendulum-v1": {"value": [6.87101, -127.554], "q": [6.6744, -127.46]},
    "dqn/Acrobot-v1": {
        "value": [-49.7934, -26.8099],
        "q": [[-49.7934, -50.0457, -50.0456], [-29.2791, -28.3748, -26.8099]],
    },
    "dqn/MountainCar-v0": {
        "value": [-44.0861, -11.8442],
        "q": [[-44.6538, -44.3854, -44.0861], [-13.2888, -12.5953, -11.8442]],
    },
    "ppo/Acrobot-v1": {
        "value": [-46.5326, -22.3695],
        "probabilities": [[0.985087, 0.00135497, 0.0135584], [2.13118e-12, 2.32593e-07, 1.0]],
        "log_prob": [-0.0150256, -15.274],
    },
    "ppo/CartPole-v1": {
        "value": [49.9792, 38.6432],
        "probabilities": [[0.985895, 0.014105], [0.999999, 8.21866e-07]],
        "log_prob": [-0.0142055, -14.0117],
    },
    "sac/Pendulum-v1": {
        "value": [-9.20837, -206.619],
        "q": [-14.9803, -206.984],
        "log_prob": [-15.6112, -0.323137],
    },
}


@needs_samples
@pytest.mark.parametrize("name", FROM_SB3)
def test_a_published_model_answers_as_in_sb3(name):
    env = name.partition("/")[2]
    policy, seen = stalwart.load(SAMPLES / f"sb3/{name}_1/{env}.zip"), OBSERVATIONS[env]
    is_continuous = env == "Pendulum-v1"
    actions = [[0.5], [-1.5]] if is_continuous else [0, 1]
    for method, expected in FROM_SB3[name].items():
        takes_action = method == "log_prob" or (method == "q" and is_continuous)
        found = getattr(policy, method)(seen, *[actions] * takes_action)
        assert found == pytest.approx(np.array(expected), rel=2e-5, abs=1e-5), method


@pytest.mark.parametrize("is_squashed", [False, True])
def test_gsde_noise_grows_with_the_last_hidden_layer(tmp_path, is_squashed):
    hidden, log_std = "mlp_extractor.policy_net.0", np.array([[-2.0], [-1], [-3], [-1.5]])
    weights = linear(hidden, 4, 4) | linear_actor_critic(4, 1) | {"log_std": log_std}
    spaces, options = (Box(-3, 3, (4,)), Box(-20, 40, (1,))), {"squash_output": is_squashed}
    path = write_model(tmp_path / "m.zip", "ppo", *spaces, weights, options)
    stalwart.save(stalwart.load(path), tmp_path / "p.safetensors")
    policy = stalwart.load(tmp_path / "p.safetensors")
    policy.reset(seed=0)
    for x in np.array([[0.1, 0, 0, 0], [3, -3, 2, 1]]):
        units = np.tanh(forward(weights, hidden, x))
        std = np.sqrt(units**2 @ np.exp(2 * log_std) + 1e-6)
        normal = stats.norm(forward(weights, "action_net", units).item(), std.item())
        actions = np.ravel([policy.act(x, stochastic=True) for _ in range(500)]).astype(float)
        drawn = np.arctanh((actions - 10) / 30) if is_squashed else actions
        assert stats.kstest(drawn, normal.cdf).pvalue > 0.01
        slope = 30 / np.cosh(drawn) ** 2 if is_squashed else 1
        expected = np.log(normal.pdf(drawn) / slope)
        assert policy.log_prob([x] * 500, actions) == pytest.approx(expected, abs=1e-4)
