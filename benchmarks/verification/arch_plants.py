"""Plants of ARCH-COMP's benchmarks for neural-network control, written from their equations.

Each holds its action for one control period, over which it is integrated by Runge-Kutta steps.
"""

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from stalwart.extend import JaxEnv


class Sampled(JaxEnv):
    states: int
    actions: int
    period: float
    substeps = 1

    def __init__(self):
        self.observation_space = Box(-np.inf, np.inf, self.observe(jnp.zeros(self.states)).shape)
        self.action_space = Box(-np.inf, np.inf, (self.actions,))

    def rates(self, x, u):
        raise NotImplementedError

    def has_crashed(self, x):
        return False

    def reset(self, key):
        return jnp.zeros(self.states)

    def observe(self, x):
        return x

    def step(self, x, u, key):
        dt = self.period / self.substeps

        def substep(_, x):
            k1 = self.rates(x, u)
            k2 = self.rates(x + dt / 2 * k1, u)
            k3 = self.rates(x + dt / 2 * k2, u)
            k4 = self.rates(x + dt * k3, u)
            return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

        x = jax.lax.fori_loop(0, self.substeps, substep, x)
        return x, 0.0, self.has_crashed(x)


class SinglePendulum(Sampled):
    states, actions, period = 2, 1, 0.05

    def rates(self, x, u):
        return jnp.stack([x[1], 2 * jnp.sin(x[0]) + 8 * u[0]])


class Cruise(Sampled):
    """The position, speed and acceleration of a car that brakes, and then of the one behind it."""

    states, actions, period = 6, 1, 0.1

    def observe(self, x):
        wanted_speed, time_gap = 30.0, 1.4
        return jnp.stack([wanted_speed, time_gap, x[4], x[0] - x[3], x[1] - x[4]])

    def rates(self, x, u):
        _, speed, acceleration = x.reshape(2, 3).T
        jerk = 2 * (jnp.stack([-2.0, u[0]]) - acceleration) - 1e-4 * speed**2
        return jnp.stack([speed, acceleration, jerk], axis=1).ravel()


class DoublePendulum(Sampled):
    """Two masses of 0.5 on rods of 0.5, upright at 0, under a gravity of 1."""

    states, actions, period = 4, 2, 0.05

    def rates(self, x, u):
        lower, upper, lower_spin, upper_spin = x
        sin, cos = jnp.sin(lower - upper), jnp.cos(lower - upper)
        first = 8 * u[0] + 4 * jnp.sin(lower) - upper_spin**2 * sin
        second = 8 * u[1] + 2 * jnp.sin(upper) + lower_spin**2 * sin
        # The mass matrix is [[2, cos], [cos, 1]].
        accelerations = jnp.stack([first - cos * second, 2 * second - cos * first]) / (2 - cos**2)
        return jnp.concatenate([x[2:], accelerations])


class QuickDoublePendulum(DoublePendulum):
    period = 0.02


class Airplane(Sampled):
    """Position, body velocity, roll, pitch and yaw, and the body's yaw, roll and pitch rates.

    Its mass, its inertias and gravity are all 1.
    """

    states, actions, period = 12, 6, 0.1

    def rates(self, x, u):
        velocity, (roll, pitch, yaw), (r, p, q) = x[3:6], x[6:9], x[9:]
        to_ground = _turn(yaw, 0, 1) @ _turn(pitch, 2, 0) @ _turn(roll, 1, 2)
        acceleration = to_ground[2] + u[:3] - jnp.cross(jnp.stack([p, q, r]), velocity)
        yaw_rate = (q * jnp.sin(roll) + r * jnp.cos(roll)) / jnp.cos(pitch)
        turning = p + yaw_rate * jnp.sin(pitch), q * jnp.cos(roll) - r * jnp.sin(roll), yaw_rate
        moments = u[5], u[3], u[4]
        return jnp.concatenate(
            [to_ground @ velocity, acceleration, jnp.stack([*turning, *moments])]
        )


def _turn(angle, start, toward):
    places = np.array([start, toward, toward, start]), np.array([start, toward, start, toward])
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.eye(3).at[places].set(jnp.stack([cos, cos, sin, -sin]))


class Tora(Sampled):
    """A cart on a spring, steadied by a turning arm. The controller's output is 10 too high."""

    states, actions, period, substeps = 4, 1, 1.0, 5

    def rates(self, x, u):
        return jnp.stack([x[1], 0.1 * jnp.sin(x[2]) - x[0], x[3], u[0] - 10])


class Unicycle(Sampled):
    """Position, heading and speed. The controller's outputs are 20 too high."""

    states, actions, period = 4, 2, 0.2

    def __init__(self, disturbance=0.0):
        super().__init__()
        self.disturbance = disturbance

    def rates(self, x, u):
        ahead = x[3] * jnp.cos(x[2]), x[3] * jnp.sin(x[2])
        return jnp.stack([*ahead, u[1] - 20, u[0] - 20 + self.disturbance])


class Navigation(Sampled):
    """Position, speed and heading. An episode ends in the obstacle."""

    states, actions, period = 4, 2, 0.2

    def rates(self, x, u):
        return jnp.stack([x[2] * jnp.cos(x[3]), x[2] * jnp.sin(x[3]), *u])

    def has_crashed(self, x):
        return (jnp.abs(x[:2] - 1.5) <= 0.5).all()
