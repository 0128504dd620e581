"""SB3's side of the peer check: saves each model with what it predicts. `compare.py` runs it."""

import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import sb3_contrib
import stable_baselines3
import torch
from cases import CASES, EPISODE, OBSERVATIONS, Case, Noise, mask_at
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize


def wrapped(name: str, like: VecNormalize | None = None) -> Any:
    env: Any = DummyVecEnv([lambda: Noise(name)])
    for kind, *keys in map(str.split, CASES[name].wrappers):
        if kind == "stack":
            env = VecFrameStack(env, 3)
        else:
            env = VecNormalize(env, clip_obs=1.5, norm_obs_keys=keys or None, training=not like)
            env.obs_rms = like.obs_rms if like else env.obs_rms
    return env


def observations(env: Any) -> Any:
    seen, action = [env.reset()], np.array([env.action_space.sample()])
    seen += [env.step(action)[0] for _ in range(OBSERVATIONS - 1)]
    if isinstance(seen[0], dict):
        return {key: np.concatenate([each[key] for each in seen]) for key in seen[0]}
    return np.concatenate(seen)


def untrained(case: Case, env: Any) -> Any:
    algorithm = getattr(stable_baselines3, case.algorithm, None) or getattr(
        sb3_contrib, case.algorithm
    )
    options = {"net_arch": [16, 16], **case.options}
    if "activation_fn" in options:
        options["activation_fn"] = getattr(torch.nn, options["activation_fn"])
    extra = {"use_sde": True} if case.sde else {}
    extra |= {} if case.algorithm.endswith(("PPO", "A2C", "TRPO")) else {"buffer_size": 10}
    model = algorithm(f"{case.policy}Policy", env, policy_kwargs=options, seed=0, **extra)
    # Fresh weights give nearly one action for everything, which any importer would match.
    for weight in model.policy.parameters():
        weight.normal_(0, 1.4 / weight[0].numel() ** 0.5 if weight.ndim > 1 else 0.05)
    return model


def values(model: Any, seen: Any, actions: np.ndarray) -> np.ndarray:
    """The critic's value of each observation, or the value of its best action."""
    policy, (tensor, _) = model.policy, model.policy.obs_to_tensor(seen)
    if hasattr(policy, "value_net"):
        return policy.predict_values(tensor)[:, 0].numpy()
    if hasattr(policy, "q_net"):
        return policy.q_net(tensor).max(dim=1).values.numpy()
    if hasattr(policy, "quantile_net"):
        return policy.quantile_net(tensor).mean(dim=1).max(dim=1).values.numpy()
    each = policy.critic(tensor, torch.as_tensor(policy.scale_action(actions)))
    return (each[0] if isinstance(each, tuple) else each[:, 0]).mean(dim=1).numpy()


def predictions(model: Any, seen: Any) -> tuple[np.ndarray, np.ndarray]:
    """The deterministic action and the value, for each step of the episodes in `seen`."""
    if isinstance(model, sb3_contrib.RecurrentPPO):
        actions, estimates = zip(*recurrent_steps(model, seen), strict=True)
        return np.concatenate(actions), np.array(estimates)
    masking = {}
    if isinstance(model, sb3_contrib.MaskablePPO):
        masks = [mask_at(step % EPISODE, model.action_space) for step in range(OBSERVATIONS)]
        masking["action_masks"] = np.array(masks)
    actions, _ = model.predict(seen, deterministic=True, **masking)
    return actions, values(model, seen, actions)


def recurrent_steps(model: Any, seen: Any) -> Iterator[tuple[np.ndarray, float]]:
    state = (np.zeros(model.policy.lstm_hidden_state_shape, np.float32),) * 2
    for step in range(OBSERVATIONS):
        is_dict = isinstance(seen, dict)
        one = {key: each[[step]] for key, each in seen.items()} if is_dict else seen[[step]]
        starts, (tensor, _) = np.float32([step % EPISODE == 0]), model.policy.obs_to_tensor(one)
        memory = tuple(map(torch.as_tensor, state))
        value = model.policy.predict_values(tensor, memory, torch.as_tensor(starts))
        action, state = model.predict(one, state, starts, deterministic=True)
        yield action, value.item()


def save_case(name: str, stem: Path) -> None:
    model = untrained(CASES[name], env := wrapped(name))
    model.save(stem)
    unit = 1.0
    if normalizer := model.get_vec_normalize_env():
        observations(env)
        normalizer.save(f"{stem}.pkl")
        unit = np.sqrt(normalizer.ret_rms.var + normalizer.epsilon)
    seen = observations(wrapped(name, normalizer))
    actions, estimates = predictions(model, seen)
    np.savez(stem, actions=actions, values=unit * estimates)


def save_sample(path: Path, stem: Path) -> None:
    """SB3 can no longer load the oldest files whole, so their weights go into a new model."""
    env, algorithm = gymnasium.make(path.stem), getattr(stable_baselines3, path.parts[-3].upper())
    stale = ("observation_space", "action_space", "lr_schedule", "learning_rate", "clip_range")
    stale += ("exploration_schedule", "train_freq")
    data, weights, _ = load_from_zip_file(path, custom_objects=dict.fromkeys(stale))
    options = {k: v for k, v in data["policy_kwargs"].items() if k not in ("device", "use_sde")}
    extra = {"use_sde": True} if data["use_sde"] else {}
    model = algorithm("MlpPolicy", env, policy_kwargs=options, **extra)
    model.policy.load_state_dict(weights["policy"])
    seen = raw = np.load(f"{stem}.npy")
    if (statistics := path.with_suffix("") / "vecnormalize.pkl").exists():
        seen = old_statistics(statistics).normalize_obs(raw)
    np.savez(stem, actions=model.predict(seen, deterministic=True)[0])


def old_statistics(path: Path) -> VecNormalize:
    """Its spaces come from `gym`, and its generators from an older NumPy. Neither is needed."""

    class Unused:
        def __init__(self, *_: Any) -> None: ...
        def __setstate__(self, _: Any) -> None: ...

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            is_unused = module.startswith(("gym.", "numpy.random"))
            return Unused if is_unused else super().find_class(module, name)

    with path.open("rb") as file:
        return Unpickler(file).load()


if __name__ == "__main__":
    folder, *samples = map(Path, sys.argv[1:])
    torch.set_num_threads(1)
    with torch.no_grad():
        for index, name in enumerate(CASES):
            save_case(name, folder / f"case{index}")
        for index, sample in enumerate(samples):
            save_sample(sample, folder / f"sample{index}")
