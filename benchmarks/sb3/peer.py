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
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

Answers = dict[str, Any]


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


def trial_actions(space: gymnasium.Space, masks: np.ndarray | None) -> np.ndarray:
    """Random actions to score. Within 5% of a bound, the 1e-6 in SB3's Jacobian would show."""
    space.seed(0)
    actions = np.array([space.sample() for _ in range(OBSERVATIONS)])
    if isinstance(space, gymnasium.spaces.Box):
        centre = (space.low + space.high) / 2
        return centre + np.float32(0.95) * (actions - centre)
    if masks is None:
        return actions
    counts = space.nvec if hasattr(space, "nvec") else [2] * space.n if space.shape else [space.n]
    scores = masks * np.random.default_rng(0).uniform(1, 2, masks.shape)
    choices = np.split(scores, np.cumsum(counts)[:-1], axis=1)
    return np.stack([each.argmax(axis=1) for each in choices], axis=1).reshape(actions.shape)


def chances(policy: Any, distribution: Any, tried: np.ndarray, is_squashed: bool) -> Answers:
    """SB3 gives a squashed density between ±1, so that is brought to the environment's units."""
    if isinstance(space := policy.action_space, gymnasium.spaces.Box):
        actions = policy.scale_action(tried) if is_squashed else tried
        jacobian = np.log((space.high - space.low) / 2).sum() if is_squashed else 0
        return {"log_prob": distribution.log_prob(torch.as_tensor(actions)) - jacobian}
    parts = getattr(distribution, "distributions", None) or distribution.distribution
    probs = torch.hstack([part.probs for part in (parts if isinstance(parts, list) else [parts])])
    if isinstance(parts, torch.distributions.Bernoulli):
        probs = torch.stack([1 - probs, probs], dim=2).flatten(1)
    log_prob = distribution.log_prob(torch.as_tensor(tried).float())
    return {"probabilities": probs, "log_prob": log_prob}


def first_critic(policy: Any, tensor: Any, actions: np.ndarray) -> torch.Tensor:
    each = policy.critic(tensor, torch.as_tensor(policy.scale_action(actions)))
    return (each[0] if isinstance(each, tuple) else each[:, 0]).mean(dim=1)


def plain_answers(model: Any, seen: Any, tried: np.ndarray, masking: dict[str, Any]) -> Answers:
    policy, (tensor, _) = model.policy, model.policy.obs_to_tensor(seen)
    actions, _ = model.predict(seen, deterministic=True, **masking)
    if hasattr(policy, "value_net"):
        found = {"value": policy.predict_values(tensor)[:, 0]}
        distribution = policy.get_distribution(tensor, **masking)
        found |= chances(policy, distribution, tried, policy.squash_output)
    elif hasattr(policy, "critic"):
        found = {"value": first_critic(policy, tensor, actions)}
        found["q"] = first_critic(policy, tensor, tried)
        if hasattr(policy.actor, "action_dist"):
            mean, log_std, latent = policy.actor.get_action_dist_params(tensor)
            distribution = policy.actor.action_dist.proba_distribution(mean, log_std, **latent)
            found |= chances(policy, distribution, tried, is_squashed=True)
    else:
        q = (
            policy.q_net(tensor)
            if hasattr(policy, "q_net")
            else policy.quantile_net(tensor).mean(1)
        )
        found = {"value": q.max(dim=1).values, "q": q}
    return {"act_batch": actions, **found}


def recurrent_answers(model: Any, seen: Any, tried: np.ndarray) -> Iterator[Answers]:
    policy, blank = model.policy, (torch.zeros(model.policy.lstm_hidden_state_shape),) * 2
    states = RNNStates(blank, blank)
    for step in range(OBSERVATIONS):
        is_dict = isinstance(seen, dict)
        one = {key: each[[step]] for key, each in seen.items()} if is_dict else seen[[step]]
        starts, (tensor, _) = torch.Tensor([step % EPISODE == 0]), policy.obs_to_tensor(one)
        memory = tuple(part.numpy() for part in states.pi)
        action, _ = model.predict(one, memory, starts.numpy(), deterministic=True)
        distribution, _ = policy.get_distribution(tensor, states.pi, starts)
        found = chances(policy, distribution, tried[[step]], policy.squash_output)
        _, value, _, states = policy(tensor, states, starts)
        yield {"act_batch": action, "value": value[0], **found}


def save_answers(stem: Path, model: Any, seen: Any, normalizer: VecNormalize | None) -> None:
    """What SB3 makes of the episodes in `seen`, under the names of a policy's methods."""
    masking, space = {}, model.action_space
    if isinstance(model, sb3_contrib.MaskablePPO):
        masks = [mask_at(step % EPISODE, space) for step in range(OBSERVATIONS)]
        masking["action_masks"] = np.array(masks)
    tried = trial_actions(space, masking.get("action_masks"))
    if isinstance(model, sb3_contrib.RecurrentPPO):
        steps = list(recurrent_answers(model, seen, tried))
        answers = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
    else:
        answers = plain_answers(model, seen, tried, masking)
    for name in {"value", "q"} & answers.keys() if normalizer else ():
        answers[name] = normalizer.unnormalize_reward(np.asarray(answers[name]))
    np.savez(stem, tried=tried, **answers)


def save_case(name: str, stem: Path) -> None:
    model = untrained(CASES[name], env := wrapped(name))
    model.save(stem)
    if normalizer := model.get_vec_normalize_env():
        observations(env)
        normalizer.save(f"{stem}.pkl")
    save_answers(stem, model, observations(wrapped(name, normalizer)), normalizer)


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
    seen, normalizer = np.load(f"{stem}.npy"), None
    if (statistics := path.with_suffix("") / "vecnormalize.pkl").exists():
        normalizer = old_statistics(statistics)
        seen = normalizer.normalize_obs(seen)
    save_answers(stem, model, seen, normalizer)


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
