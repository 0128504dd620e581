"""`atari.sb3=true` against SB3's own wrappers, step by step. Prints a table, and fails on a gap.

    python benchmarks/sb3/atari.py PEERS_PYTHON

PEERS_PYTHON needs stable-baselines3, ale-py and OpenCV. Both sides play one whole game from the
same seed, with the same random actions.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

SEED, FRAMES = 5, 4
# An id, its arguments, and those of `AtariWrapper`.
GAMES: list[tuple[str, dict[str, Any], dict[str, Any]]] = [
    ("ALE/Breakout-v5", {}, {}),
    ("ALE/Pong-v5", {}, {}),
    ("ALE/MsPacman-v5", {}, {}),
    ("ALE/Seaquest-v5", {"full_action_space": True}, {"terminal_on_life_loss": False}),
    ("ALE/SpaceInvaders-v5", {"frameskip": 1}, {"noop_max": 0, "screen_size": 64}),
    ("ALE/Qbert-v5", {}, {"frame_skip": 1}),
    ("ALE/Asteroids-v5", {}, {"frame_skip": 12}),
    ("ALE/Enduro-v5", {"max_episode_steps": 1001}, {}),
    ("BreakoutNoFrameskip-v4", {}, {}),
    ("BeamRiderNoFrameskip-v4", {}, {"action_repeat_probability": 0.25}),
    ("Breakout-v4", {}, {}),
]


def actions(count: int) -> Iterator[int]:
    random = np.random.default_rng(0)
    while True:
        yield int(random.integers(count))


def theirs(name: str, args: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    game = make_atari_env(f"ale_py:{name}", seed=SEED, env_kwargs=args, wrapper_kwargs=options)
    env = VecFrameStack(game, FRAMES)
    monitor, seen, terminals = game.envs[0].env, [env.reset()], []
    for action in actions(env.action_space.n):
        stack, _, (is_done,), _ = env.step(np.array([action]))
        if scores := monitor.get_wrapper_attr("episode_returns"):
            break
        seen.append(stack.copy())
        terminals.append(is_done)
    frames = np.concatenate(seen).transpose(0, 3, 1, 2)
    return {"frames": frames, "terminals": terminals, "score": scores[0]}


def ours(name: str, args: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    from stalwart.envs.atari.game import TERMINAL
    from stalwart.envs.factory import EnvFactory
    from stalwart.interop.configs.translation import Translation
    from stalwart.interop.configs.zoo_environments import translate_environment
    from stalwart.storage.config import nest
    from stalwart.storage.run_config import RunConfig

    wrapper = {"stable_baselines3.common.atari_wrappers.AtariWrapper": options}
    entry = Translation({"env_wrapper": [wrapper], "env_kwargs": args, "frame_stack": FRAMES})
    translate_environment(entry)
    env = EnvFactory(RunConfig(nest(entry.settings), environment=name).recipe)()
    seen, terminals, score = [env.reset(seed=SEED)[0]], [], 0.0
    for action in actions(env.action_space.n):
        stack, reward, *ends, info = env.step(action)
        score += reward
        if any(ends):
            break
        seen.append(stack)
        terminals.append(info[TERMINAL])
    return {"frames": np.array(seen), "terminals": terminals, "score": score}


def check(game: tuple[str, dict[str, Any], dict[str, Any]], peer: Any) -> bool:
    own, settings = ours(*game), ", ".join(f"{k}={v}" for k, v in (game[1] | game[2]).items())
    is_same = own["terminals"] == peer["terminals"].tolist() and own["score"] == peer["score"]
    gaps = abs(own["frames"].astype(np.int16) - peer["frames"]) if is_same else np.array(np.inf)
    print(
        f"| {game[0]} {settings} | {len(own['frames'])} | {sum(own['terminals'])} "
        f"| {own['score']:g} | {peer['score']:g} | {gaps.max()} | {np.mean(gaps > 0):.1e} |"
    )
    return gaps.max() <= 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peers_python")
    parser.add_argument("--save", type=Path, help="Play SB3's side, into this folder.")
    options = parser.parse_args()
    if options.save:
        for index, game in enumerate(GAMES):
            np.savez(options.save / f"{index}.npz", **theirs(*game))
        return
    with tempfile.TemporaryDirectory() as folder:
        python = options.peers_python
        subprocess.run([python, "-W", "ignore", __file__, python, "--save", folder], check=True)
        print("| game | steps | lives lost | score | SB3's | largest gap in a pixel | share |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        passed = [check(game, np.load(f"{folder}/{i}.npz")) for i, game in enumerate(GAMES)]
    if not all(passed):
        sys.exit("Some games differ.")


if __name__ == "__main__":
    main()
