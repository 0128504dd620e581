"""Compares one PPO update with SB3's own, from the same weights, rollout and RL Zoo entry.

    python benchmarks/sb3/updates.py PEERS_PYTHON

Each entry has a critic of its own widths and value clipping, and is run with and without
`target_kl`. SB3 is made to divide advantages by their plain deviation, as we do, and not by the
one with Bessel's correction.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ENV, STEPS = "Pendulum-v1", 64
LAYERS = [
    *("mlp_extractor.policy_net.0", "action_net"),
    *("mlp_extractor.value_net.0", "mlp_extractor.value_net.2", "value_net"),
]
OPTIMIZERS = [  # The class, the learning rate, and its other arguments.
    ("Adam", 0.01, {"weight_decay": 0.1}),
    ("AdamW", 0.01, None),
    ("SGD", 0.1, {"momentum": 0.9, "weight_decay": 0.01}),
    ("RMSprop", 0.01, {"eps": 0.01, "momentum": 0.5}),
    ("RMSpropTFLike", 0.1, {"eps": 1e-5, "momentum": 0.5, "weight_decay": 0.1}),
]


def entries():
    shared = {"n_steps": STEPS, "batch_size": STEPS, "clip_range_vf": 0.05, "ent_coef": 0.01}
    for name, lr, arguments in OPTIMIZERS:
        policy = {"optimizer_class": name, "optimizer_kwargs": arguments}
        policy["net_arch"] = {"pi": [8], "vf": [5, 4]}
        for target_kl in (None, 0.002):
            yield shared | {"learning_rate": lr, "target_kl": target_kl, "policy_kwargs": policy}


def their_update(entry):
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.sb2_compat.rmsprop_tf_like import RMSpropTFLike

    def weights():
        named = model.policy.state_dict()
        dense = [named[f"{layer}.{part}"].t() for layer in LAYERS for part in ("weight", "bias")]
        return [array.tolist() for array in (*dense, named["log_std"])]

    torch.Tensor.std = lambda x: torch.std(x, correction=0)
    policy = dict(entry["policy_kwargs"])
    policy["optimizer_class"] = getattr(torch.optim, policy["optimizer_class"], RMSpropTFLike)
    model = PPO("MlpPolicy", ENV, seed=0, **entry | {"policy_kwargs": policy})
    before = weights()
    played = model.learn(STEPS).rollout_buffer
    seen = np.concatenate([played.observations.reshape(STEPS, 1, -1), model._last_obs[None]])
    rollout = seen, played.actions.reshape(STEPS, 1, -1), played.rewards
    return before, [array.tolist() for array in rollout], weights()


def our_update(entry, weights, rollout):
    import gymnasium
    import jax

    from stalwart.experiment.request import settings_from
    from stalwart.experiment.settings import Layers
    from stalwart.extend import PPO, Clock, Rollout
    from stalwart.policy.observations import Preprocessor
    from stalwart.policy.task import Task
    from stalwart.replay.transition import Transition

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "entry.json")).write_text(json.dumps(entry | {"n_timesteps": STEPS}))
        config = Layers.of(PPO, ENV, settings_from(file, "ppo", ENV)).config()
    env = gymnasium.make(ENV)
    agent = PPO(config, Task.of(env.observation_space, env.action_space))
    state = agent.init(np.random.default_rng(0))
    model = jax.tree.unflatten(jax.tree.structure(state.model), map(np.float32, weights))
    seen, action, reward = map(np.float32, rollout)
    never = np.zeros_like(reward)
    steps = Transition({"values": seen[:-1]}, action, reward, {"values": seen[1:]}, never, never)
    batch = Rollout(steps, Preprocessor(agent.task.observations), np.zeros((1, 0), np.float32))
    inputs = state._replace(model=model), batch, jax.random.key(0), Clock(0, 0.0)
    state, metrics = jax.jit(PPO.update)(agent, *inputs)
    return jax.tree.leaves(state.model), metrics.get("epochs", config.epochs)


def largest_gap(ours, theirs):
    return max(np.abs(np.subtract(a, b)).max() for a, b in zip(ours, theirs, strict=True))


def main(peers_python):
    theirs = json.loads(subprocess.check_output([peers_python, __file__, "--peer"]))
    print("optimiser      target_kl  epochs  largest step  largest gap")
    for entry, (before, rollout, after) in zip(entries(), theirs, strict=True):
        ours, epochs = our_update(entry, before, rollout)
        name, target_kl = entry["policy_kwargs"]["optimizer_class"], str(entry["target_kl"])
        step, gap = largest_gap(before, after), largest_gap(ours, after)
        print(f"{name:14} {target_kl:>9} {epochs:7.0f} {step:13.2f} {gap:12.1e}")


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        print(json.dumps([their_update(entry) for entry in entries()]))
    else:
        main(sys.argv[1])
