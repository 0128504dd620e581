"""Refusing a network that its spaces make too large, before any of it is allocated."""

from stalwart.agents.acktr import ACKTR
from stalwart.agents.base import Agent, OnPolicyAgent
from stalwart.agents.dqn import DQN
from stalwart.errors import InputError
from stalwart.policy.spaces import FEWER_OPTIONS

# Each option is a row or a column of a dense layer. At these sizes a step takes tens of
# milliseconds of a core, and a run of the default length hours.
MAX_OPTIONS = 2**17
MAX_MATRIX = 2**26
# In float32, with gradients, moments and temporaries. Measured for PPO and DQN, and rounded down.
_BYTES_FOR_A_WEIGHT = 32
_BYTES_FOR_A_FEATURE = 8
_BYTES_FOR_AN_OUTPUT = 20


def require_manageable(agent: Agent, free_bytes: int) -> None:
    layout, config = agent.task.observations, agent.config
    sides = {"observation": layout.width - layout.values, "action": sum(agent.task.actions.choices)}
    for side, options in sides.items():
        if options > MAX_OPTIONS:
            raise InputError(
                f"The {side} space has {options:,} discrete options, but a network can be trained "
                f"with at most {MAX_OPTIONS:,}. {FEWER_OPTIONS}"
            )

    outputs = sides["action"] * _atoms(agent) + agent.task.actions.continuous
    matrices = _matrices(agent, outputs)
    for side, size, cure in matrices:
        # A wide Box, or a wide hidden layer, is the user's own choice, and only has to fit.
        if size > MAX_MATRIX and sides[side] > 1_000:
            raise InputError(
                f"For the {sides[side]:,} discrete options of the {side} space, {agent.name} "
                f"would need a matrix of {size:,} numbers, more than {MAX_MATRIX:,}. {cure}"
            )

    is_on_policy = isinstance(agent, OnPolicyAgent)
    rows = config.rollout_steps if is_on_policy else config.batch_steps
    weights = _BYTES_FOR_A_WEIGHT * sum(size for _, size, _ in matrices)
    needed = weights + rows * (_BYTES_FOR_A_FEATURE * layout.width + _BYTES_FOR_AN_OUTPUT * outputs)
    if needed > free_bytes:
        raise InputError(
            f"A network of {layout.width:,} inputs and {outputs:,} outputs needs about "
            f"{needed / 1e9:,.1f} GB of memory to learn from {rows:,} steps at once, but "
            f"{free_bytes / 1e9:,.1f} GB is free. Lower "
            f"{'envs × rollout' if is_on_policy else 'batch'} or hidden, or use smaller spaces."
        )


def _matrices(agent: Agent, outputs: int) -> list[tuple[str, int, str]]:
    """Those that grow with a space: which space, their size, and how to make them smaller."""
    inputs, hidden = agent.task.observations.width, agent.config.hidden
    narrower = f"Lower hidden{' or atoms' * (_atoms(agent) > 1)}, or use fewer options."
    matrices = [
        ("observation", inputs * (hidden[0] if hidden else outputs), narrower),
        ("action", outputs * (hidden[-1] if hidden else 0), narrower),
    ]
    if isinstance(agent, ACKTR):
        cure = "Use a2c or ppo, which have no K-FAC factors."
        matrices += [("observation", inputs**2, cure), ("action", outputs**2, cure)]
    if isinstance(agent, DQN) and agent.config.distributional == "quantile":
        matrices.append(("action", outputs * agent.actions, "Set distributional=c51 or null."))
    return matrices


def _atoms(agent: Agent) -> int:
    return agent.returns.atoms if isinstance(agent, DQN) else 1
