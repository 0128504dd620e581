"""Refusing a network or a buffer that is too large, before any of it is allocated."""

from stalwart.agents.base import Agent
from stalwart.errors import InputError
from stalwart.policy.spaces import FEWER_OPTIONS
from stalwart.replay.transition import Stacking, TransitionPacking
from stalwart.runners.gpus import Look, free_bytes

# Each option is a row or a column of a dense layer. At these sizes a step takes tens of
# milliseconds of a core, and a run of the default length hours.
MAX_OPTIONS = 2**17
MAX_MATRIX = 2**26
# In float32, with gradients, moments and temporaries. Measured for PPO and DQN, and rounded down.
_BYTES_FOR_A_WEIGHT = 32
_BYTES_FOR_A_FEATURE = 8
_BYTES_FOR_AN_OUTPUT = 20


def require_manageable(agent: Agent, device: str, look: Look) -> None:
    layout = agent.task.observations
    categories = layout.width - layout.values - agent.task.history.size
    sides = {"observation": categories, "action": sum(agent.task.actions.choices)}
    for side, options in sides.items():
        if options > MAX_OPTIONS:
            raise InputError(
                f"The {side} space has {options:,} discrete options, but a network can be trained "
                f"with at most {MAX_OPTIONS:,}. {FEWER_OPTIONS}"
            )

    for side, size, cure in agent.matrices():
        # A wide Box, or a wide hidden layer, is the user's own choice, and only has to fit.
        if size > MAX_MATRIX and sides[side] > 1_000:
            raise InputError(
                f"For the {sides[side]:,} discrete options of the {side} space, {agent.name} "
                f"would need a matrix of {size:,} numbers, more than {MAX_MATRIX:,}. {cure}"
            )

    if (needed := _bytes_to_learn(agent)) > (free := free_bytes(device, look)):
        batch = "envs × rollout" if agent.source().is_on_policy else "batch"
        raise InputError(
            f"A network of {layout.width:,} inputs and {agent.output_size:,} outputs needs about "
            f"{needed / 1e9:,.1f} GB of memory to learn from {_rows(agent):,} steps at once, but "
            f"{free / 1e9:,.1f} GB is free. Lower "
            f"{batch} or hidden, or use smaller spaces."
        )


def require_memory(agent: Agent, stacking: Stacking, device: str, look: Look) -> None:
    free = free_bytes(device, look)
    for name, count, size in _stores(agent, stacking):
        if size > free:
            raise InputError(
                f"{name} = {count:,} needs {size / 1e9:,.1f} GB of memory, but {free / 1e9:,.1f} "
                f"GB is free on the {device}: room for {count * free // size:,.0f} transitions."
            )
        free -= size


def bytes_needed(agent: Agent, stacking: Stacking) -> int:
    """About the least memory that training takes."""
    return _bytes_to_learn(agent) + sum(size for _, _, size in _stores(agent, stacking))


def _rows(agent: Agent) -> int:
    config = agent.config
    return config.rollout_steps if agent.source().is_on_policy else config.batch_steps


def _bytes_to_learn(agent: Agent) -> int:
    weights = _BYTES_FOR_A_WEIGHT * sum(size for _, size, _ in agent.matrices())
    features = _BYTES_FOR_A_FEATURE * agent.task.observations.width
    return weights + _rows(agent) * (features + _BYTES_FOR_AN_OUTPUT * agent.output_size)


def _stores(agent: Agent, stacking: Stacking) -> list[tuple[str, int, int]]:
    """What holds transitions: its setting, their number, and its bytes."""
    config, each = agent.config, TransitionPacking(agent.task).bytes_each
    counts = {"envs × rollout": config.rollout_steps, "batch": config.batch_steps}
    needs = [(name, count, count * each) for name, count in counts.items()]
    return needs + agent.source(stacking).footprint()
