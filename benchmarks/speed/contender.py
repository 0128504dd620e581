"""Train one row with one library, and print its steady rate and its gradient steps as JSON.

    python contender.py LIBRARY ROW STEPS DEVICE

The rate leaves out the first quarter of the steps, which holds the warm-up and any compilation.
"""

import csv
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from rows import ALL, BUFFER, LR, TARGET_EVERY, Row


def stalwart(row: Row, steps: int, library: str, device: str) -> tuple[float, int]:
    settings = {
        "preset": "none",
        "runner": "compiled" if library == "compiled" else "host",
        "precision": "bfloat16" if library == "bfloat16" else "float32",
        "device": device,
        "threads": row.threads,
        "envs": row.envs,
        "rollout": row.rollout,
        "batch": row.batch,
        "hidden": list(row.hidden),
        "lr": LR,
        "lr_decay": 0,
        "normalize.observations": False,
        "normalize.rewards": False,
        "eval.every": 0,  # The peers neither evaluate nor save as they go.
        "eval.episodes": 1,
        "checkpoint.every": 0,
        "log.every": steps // 4,
    }
    if row.activation:
        settings["activation"] = row.activation
    if row.is_minatar and row.hidden:
        settings["encoder"] = "flat"
    if row.agent == "ppo":
        settings["epochs"] = row.epochs
    else:
        train_every = row.stride // row.updates
        settings |= {"buffer": BUFFER, "warmup": row.warmup, "train_every": train_every}
    if row.agent == "dqn":
        settings |= {"double": False, "target_every": TARGET_EVERY, "explore.fraction": 0.1}
    with tempfile.TemporaryDirectory() as out:
        command = ["train", row.agent, row.env, "--steps", str(steps), "--out", out]
        command += [f"{key}={value}" for key, value in settings.items()]
        subprocess.run([sys.executable, "-m", "stalwart", *command], check=True)
        first, *_, last = csv.DictReader(Path(out, "progress.csv").read_text().splitlines())
    done, seconds = (float(last[key]) - float(first[key]) for key in ("steps", "seconds"))
    return done / seconds, int(last["updates"])


def baselines(row: Row, steps: int, library: str, device: str) -> tuple[float, int]:
    """Stable-Baselines3, or SBX, which has the same interface."""
    import torch
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    torch.set_num_threads(row.threads)
    module = __import__("stable_baselines3" if library == "sb3" else "sbx")
    settings = {"learning_rate": LR, "batch_size": row.batch, "seed": 0}
    settings["device"] = device.replace("gpu", "cuda")
    if row.agent == "ppo":
        settings |= {"n_steps": row.rollout, "n_epochs": row.epochs}
    else:
        settings |= {"buffer_size": BUFFER, "learning_starts": row.warmup}
        settings |= {"train_freq": row.rollout, "gradient_steps": row.updates}
    if row.agent == "dqn":
        settings["target_update_interval"] = TARGET_EVERY
    if row.hidden:
        policy, envs = "MlpPolicy", make_vec_env(row.env, row.envs)
    else:
        policy, envs = "CnnPolicy", VecFrameStack(make_atari_env(f"ale_py:{row.env}", row.envs), 4)
    settings["policy_kwargs"] = {"net_arch": list(row.hidden)}
    model = getattr(module, row.agent.upper())(policy, envs, **settings)
    marks = []

    def mark(*_: object) -> bool:
        if not marks and model.num_timesteps > steps // 4:
            marks.append((model.num_timesteps, time.perf_counter()))
        return True

    model.learn(steps, callback=mark)
    rate = (model.num_timesteps - marks[0][0]) / (time.perf_counter() - marks[0][1])
    # Their PPO counts epochs.
    return rate, model._n_updates * (row.stride // row.batch if row.agent == "ppo" else 1)


def rejax(row: Row, steps: int) -> tuple[float, int]:
    import jax
    import rejax

    env = row.env.removeprefix("gymnax:")
    settings = {"env": env, "total_timesteps": steps, "learning_rate": LR}
    if row.agent == "ppo":
        settings |= {"num_envs": row.envs, "num_steps": row.rollout, "num_epochs": row.epochs}
        settings |= {"num_minibatches": row.stride // row.batch, "max_grad_norm": 0.5}
        activation = row.activation or "tanh"
        settings["agent_kwargs"] = {"activation": activation, "hidden_layer_sizes": row.hidden}
    else:
        # It learns after every step of its environments, so it gets one for each step of a round.
        settings |= {"num_envs": row.stride, "num_epochs": row.updates, "batch_size": row.batch}
        settings |= {"buffer_size": BUFFER, "fill_buffer": row.warmup - 1, "ddqn": False}
        settings |= {"target_update_freq": TARGET_EVERY, "polyak": 0.0, "max_grad_norm": 10.0}
        settings["agent_kwargs"] = {"activation": "relu"}
    algorithm = rejax.get_algo(row.agent).create(**settings)
    if not row.hidden:
        algorithm = with_our_encoder(algorithm)

    @jax.jit
    def quarter(state: object) -> object:
        rounds = steps // 4 // row.stride
        return jax.lax.fori_loop(0, rounds, lambda _, s: algorithm.train_iteration(s), state)

    def definite(state: object) -> object:
        """Python numbers in the state would make the second call compile again."""
        return jax.tree.map(lambda x: jax.numpy.asarray(x, jax.numpy.result_type(x)), state)

    state = definite(algorithm.init_state(jax.random.PRNGKey(0)))
    state = jax.block_until_ready(quarter(state))
    began = time.perf_counter()
    for _ in range(3):
        state = jax.block_until_ready(quarter(definite(state)))
    assert quarter._cache_size() == 1, "a timed call compiled"
    rate = 0.75 * steps / (time.perf_counter() - began)
    return rate, int((state.actor_ts if row.agent == "ppo" else state.q_ts).step)


def with_our_encoder(algorithm: Any) -> Any:
    """rejax's PPO with 16 filters of 3×3 and 128 units. Its actor and critic cannot share them."""
    import rejax.networks
    from flax import linen as nn

    class Encoder(rejax.networks.MLP):
        @nn.compact
        def __call__(self, x):
            x = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x))
            return nn.relu(nn.Dense(128)(x.reshape(len(x), -1)))

    class Critic(Encoder):
        @nn.compact
        def __call__(self, x):
            return nn.Dense(1)(super().__call__(x))[:, 0]

    rejax.networks.MLP = Encoder  # Its actor looks the name up as it is set up.
    return algorithm.replace(critic=Critic((), nn.relu))


def rltools(row: Row, steps: int) -> tuple[float, int]:
    """It keeps no count of its gradient steps, so that is worked out from its settings."""
    import gymnasium
    import rltools

    def make() -> gymnasium.Env:
        env = gymnasium.make(row.env, disable_env_checker=True)
        env = gymnasium.wrappers.RescaleAction(env, -1, 1)
        env.reset(seed=0)
        return env

    settings = {"enable_evaluation": False, "OPTIMIZER_ALPHA": LR}
    settings |= {"ACTOR_HIDDEN_DIM": row.hidden[0], "CRITIC_HIDDEN_DIM": row.hidden[0]}
    if row.agent == "ppo":
        settings |= {"N_ENVIRONMENTS": row.envs, "ON_POLICY_RUNNER_STEPS_PER_ENV": row.rollout}
        settings |= {"BATCH_SIZE": row.batch, "N_EPOCHS": row.epochs}
    else:
        settings |= {"ACTOR_BATCH_SIZE": row.batch, "CRITIC_BATCH_SIZE": row.batch}
        settings |= {"N_WARMUP_STEPS": row.warmup, "REPLAY_BUFFER_CAP": BUFFER}
    # Its limit is compiled in, so one that is never reached serves runs of every length.
    state = getattr(rltools, row.agent.upper())(make, STEP_LIMIT=10**7, **settings).State(0)
    stride = row.stride if row.agent == "ppo" else 1  # Its SAC learns after every step.
    rounds = steps // stride
    for index in range(rounds):
        if index == rounds // 4:
            began = time.perf_counter()
        state.step()
    rate = (rounds - rounds // 4) * stride / (time.perf_counter() - began)
    return rate, (steps - row.warmup) // row.stride * row.updates


if __name__ == "__main__":
    library, row, steps = sys.argv[1], ALL[sys.argv[2]], int(sys.argv[3])
    if library in ("compiled", "host", "bfloat16"):
        rate, updates = stalwart(row, steps, library, sys.argv[4])
    elif library in ("rejax", "rltools"):
        rate, updates = (rejax if library == "rejax" else rltools)(row, steps)
    else:
        rate, updates = baselines(row, steps, library, sys.argv[4])
    print(json.dumps({"rate": rate, "updates": updates}))
