"""The Hypercube task: steer a point to the better faces of the cube [-1, 1]ⁿ.

Its exact value function makes it an oracle for critics. The task is that of `gym_hypercube`, in
hroussille/RL-evaluation-environment.
"""

from functools import cached_property
from typing import Annotated, Any, Literal

import gymnasium
import numpy as np
from pydantic import Field

from stalwart.errors import InputError
from stalwart.policy.arrays import Array, clip, join, namespace
from stalwart.settings import Count, PositiveCount, Real, Settings, Share

TOP_SPEED = 0.1
THRUST = 0.01
FRICTION = 0.001


class Rules(Settings):
    """The task's arguments, and its motion under NumPy or JAX. A state is position, then speed."""

    n_dimensions: Annotated[PositiveCount, Field(le=10_000)] = 2
    continuous: bool = True
    acceleration: bool = True
    speed_limit_mode: Literal["vector_norm", "independent"] = "vector_norm"
    high_reward_value: Real = 1.0
    low_reward_value: Real = 0.1
    high_reward_count: Literal["half", "one"] = "half"
    low_reward_count: Literal["half", "one"] = "half"
    mode: Literal["deterministic", "random"] = "deterministic"
    layout_seed: Count = 0
    reset_radius: Share = 1.0

    @cached_property
    def faces(self) -> tuple[np.ndarray, np.ndarray]:
        """Which faces pay the high reward and which the low: the n at +1, then the n at -1."""
        n, face = self.n_dimensions, np.arange(2 * self.n_dimensions)
        if self.mode == "random":
            face = np.random.default_rng(self.layout_seed).permutation(face)
        high = face < (n if self.high_reward_count == "half" else 1)
        return high, (face >= n) & (face < n + (n if self.low_reward_count == "half" else 1))

    def observe(self, state: Array) -> Array:
        return state if self.acceleration else state[: self.n_dimensions]

    def move(self, state: Array, action: Array) -> tuple[Array, Array, Array]:
        """The next state, the reward, and whether the episode has terminated."""
        xp, n = namespace(state), self.n_dimensions
        position, speed = state[:n], state[n:]
        if self.continuous:
            push = clip(xp.asarray(action, np.float32), -1, 1)
        else:  # 0 does nothing; then come minus and plus along each axis.
            minus = 1 + 2 * xp.arange(n)
            push = (action == minus + 1).astype(np.float32) - (action == minus)
        if self.acceleration:
            speed = speed + THRUST * push
            speed = clip(speed - clip(speed, -FRICTION, FRICTION), -TOP_SPEED, TOP_SPEED)
        else:
            speed = TOP_SPEED * push
        if self.speed_limit_mode == "vector_norm":
            speed = speed * (TOP_SPEED / xp.maximum(xp.sqrt(speed @ speed), TOP_SPEED))
        position = clip(position + speed, -1, 1)
        touched = join([position >= 1, position <= -1])
        is_high, is_low = ((touched & faces).any() for faces in self.faces)
        reward = xp.where(is_high, self.high_reward_value, is_low * self.low_reward_value)
        return join([position, speed]), reward, is_high | is_low


class HypercubeEnv(gymnasium.Env[np.ndarray, Any]):
    """Registered as `stalwart/Hypercube-v0`. docs/environments.md lists its arguments."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012

    def __init__(self, render_mode: str | None = None, **arguments: Any) -> None:
        self.rules = rules = Rules.parse(arguments)
        self.render_mode, n = render_mode, rules.n_dimensions
        limits = rules.observe(np.repeat(np.array([1, TOP_SPEED], np.float32), n))
        self.observation_space = gymnasium.spaces.Box(-limits, limits)
        pushes = gymnasium.spaces.Box(-1, 1, (n,))
        self.action_space = pushes if rules.continuous else gymnasium.spaces.Discrete(2 * n + 1)
        self.state = np.zeros(2 * n, np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        n, radius = self.rules.n_dimensions, self.rules.reset_radius
        self.state = np.zeros(2 * n, np.float32)
        self.state[:n] = self.np_random.uniform(-radius, radius, n)
        return self.rules.observe(self.state).copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self.state, reward, terminated = self.rules.move(self.state, action)
        return self.rules.observe(self.state).copy(), float(reward), bool(terminated), False, {}

    def render(self) -> Any:
        """The first two axes from above: high faces green, low ones amber, and the rest grey."""
        n, size, wall = self.rules.n_dimensions, 400, 12
        frame = np.full((size, size, 3), 245, np.uint8)
        near, far, whole = slice(wall), slice(-wall, None), slice(None)
        sides = {0: (whole, far), n: (whole, near)}
        if n > 1:
            sides |= {1: (near, whole), n + 1: (far, whole)}
        for face, pixels in sides.items():
            is_high, is_low = (faces[face] for faces in self.rules.faces)
            frame[pixels] = (27, 158, 119) if is_high else (230, 171, 2) if is_low else 150
        x, y = self.state[0], self.state[1] if n > 1 else 0
        rows, columns = np.ogrid[:size, :size]
        centre, reach = size / 2, size / 2 - wall
        frame[np.hypot(columns - centre - reach * x, rows - centre + reach * y) < 9] = 40, 50, 70
        return frame

    def optimal_value(self, positions: np.ndarray, gamma: float) -> np.ndarray:
        """The best discounted return from each row of `positions`: straight to the best face."""
        rules = self.rules
        if rules.acceleration or min(rules.high_reward_value, rules.low_reward_value) < 0:
            raise InputError("The exact value needs acceleration=False, and no negative reward.")
        distances = np.concatenate([1 - positions, 1 + positions], axis=-1)
        steps = np.maximum(np.ceil(np.round(distances / TOP_SPEED, 5)), 1)
        high, low = rules.faces
        rewards = high * rules.high_reward_value + low * rules.low_reward_value
        return (rewards * gamma ** (steps - 1)).max(axis=-1)
