"""For each head of a Q-network, the share of unrefuted states that are certified.

    python benchmarks/heads.py [--seeds 3] [--out runs/heads]

That is certified_rate / (1 - refuted_rate), over states from the episodes of all the seeds.
Policies that are already in the folder are used again.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import stalwart
from stalwart.auditing.jobs import Trial
from stalwart.auditing.proofs import Prover
from stalwart.auditing.subjects import as_policy_victim
from stalwart.evaluation.arena import play_naturally
from stalwart.evaluation.scales import reach_of

ENVS = ("CartPole-v1", "Acrobot-v1")
HEADS = {
    "plain": ("dqn", {}),
    "quantile": ("dqn", {"distributional": "quantile"}),
    "c51": ("dqn", {"distributional": "c51"}),
    "rainbow": ("rainbow", {}),
}
SIZES = (0.02, 0.05, 0.1, 0.2)
STEPS, EPISODES, STATES = 60_000, 3, 100


def trained(folder: Path, env: str, head: str, seed: int) -> Path:
    out, (agent, config) = folder / f"{env}-{head}-{seed}", HEADS[head]
    if not out.exists():
        stalwart.train(agent, env, steps=STEPS, seed=seed, out=out, config=config, progress=False)
    return out


def tallies(run: Path) -> Iterator[tuple[int, int, float]]:
    """For each size, the certified states, the unrefuted ones, and the seconds of CPU time."""
    victim = as_policy_victim(run, None, False)
    trial = Trial.parse({"episodes": EPISODES, "seed": 0, "budget": 1})
    with trial.arena_for(victim) as arena:
        _, _, visited = play_naturally(arena, trial.seeds, keeps_states=True)
    rows = np.linspace(0, len(visited["values"]) - 1, STATES).astype(int)
    states = {key: array[rows] for key, array in visited.items()}
    for eps in SIZES:
        prover = Prover(victim.model, reach_of(stalwart.Threat(eps, "std"), victim))
        began = time.process_time()
        verdict = prover.verdict(states, stops_at_any=True)
        certified, unrefuted = (prover.is_unique(flags).sum() for flags in verdict)
        yield certified, unrefuted, time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3, help="how many policies for each row")
    parser.add_argument("--out", type=Path, default=Path("runs/heads"), help="where they are kept")
    options = parser.parse_args()
    print(f"| environment | head | {' | '.join(f'ε = {eps}' for eps in SIZES)} | all | seconds |")
    print("|---" * (4 + len(SIZES)) + "|")
    for env in ENVS:
        for head in HEADS:
            runs = [trained(options.out, env, head, seed) for seed in range(options.seeds)]
            certified, unrefuted, seconds = np.sum([list(tallies(run)) for run in runs], axis=0).T
            cells = [f"{c:.0f} of {u:.0f}" for c, u in zip(certified, unrefuted, strict=True)]
            totals = f"{certified.sum() / unrefuted.sum():.1%} | {seconds.sum():.0f}"
            print(f"| {env} | {head} | {' | '.join(cells)} | {totals} |", flush=True)


if __name__ == "__main__":
    main()
