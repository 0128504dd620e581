"""Environments: making them, stepping many at once, and their compiled twins."""

import gymnasium

HYPERCUBE = "stalwart.envs.hypercube:HypercubeEnv"

gymnasium.register("stalwart/Hypercube-v0", HYPERCUBE, max_episode_steps=1000)
