"""What environments and replay share of hindsight. No JAX."""

from typing import NamedTuple

from stalwart.policy.arrays import Array

ACHIEVED, DESIRED = "achieved_goal", "desired_goal"
GOALS = 8
"""How many other goals each step draws."""


class Outcomes(NamedTuple):
    """What a step would have led to under another goal."""

    distance: Array  # The goal was achieved after this many steps, its own included. 0 is no goal.
    reward: Array
    terminated: Array
