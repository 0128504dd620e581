"""Twins of Gymnasium's classic-control tasks and of Hypercube: the same equations, in float32."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from stalwart.envs.hypercube import Rules
from stalwart.envs.twins.base import Dynamics
from stalwart.policy.arrays import Array

Outcome = tuple[Array, Array, Array]


def _wrap(angle: Array) -> Array:
    return (angle + math.pi) % math.tau - math.pi


@dataclass(frozen=True)
class CartPole(Dynamics):
    """A pole hinged on a cart (Barto, Sutton and Anderson 1983), by Euler steps of 20 ms."""

    sutton_barto_reward: bool = False
    gravity: float = 9.8
    masscart: float = 1.0
    masspole: float = 0.1
    length: float = 0.5
    force_mag: float = 10.0
    state_names = "cart position", "cart velocity", "pole angle", "pole velocity"

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.05, maxval=0.05)

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        pole_mass, half_length = self.masspole, self.length
        total_mass = pole_mass + self.masscart
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        force = jnp.where(action == 1, self.force_mag, -self.force_mag)
        push = (force + pole_mass * half_length * spin**2 * sin) / total_mass
        inertia = half_length * (4 / 3 - pole_mass * cos**2 / total_mass)
        spin_rate = (self.gravity * sin - cos * push) / inertia
        speed_rate = push - pole_mass * half_length * spin_rate * cos / total_mass
        state = state + 0.02 * jnp.stack([speed, speed_rate, spin, spin_rate])
        fallen = (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > math.radians(12))
        return state, jnp.where(self.sutton_barto_reward, -1.0 * fallen, 1.0), fallen


@dataclass(frozen=True)
class Acrobot(Dynamics):
    """Two hanging links with a motor at the elbow (Sutton 1996), by Runge-Kutta steps of 0.2 s."""

    state_names = "θ1", "θ2", "θ1 velocity", "θ2 velocity"

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (4,), minval=-0.1, maxval=0.1)

    def observe(self, state: Array) -> Array:
        shoulder, elbow, *spins = state
        turns = [f(angle) for angle in (shoulder, elbow) for f in (jnp.cos, jnp.sin)]
        return jnp.stack([*turns, *spins])

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        torque, dt = action - 1.0, 0.2
        k1 = self._rates(state, torque)
        k2 = self._rates(state + dt / 2 * k1, torque)
        k3 = self._rates(state + dt / 2 * k2, torque)
        k4 = self._rates(state + dt * k3, torque)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        fastest = jnp.array([4 * math.pi, 9 * math.pi])
        state = jnp.concatenate([_wrap(state[:2]), jnp.clip(state[2:], -fastest, fastest)])
        raised = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, raised - 1.0, raised

    @staticmethod
    def _rates(state: Array, torque: Array) -> Array:
        """Solve M·acceleration = force, for links of unit mass, length and inertia."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        cos, half_sin = jnp.cos(elbow), 0.5 * jnp.sin(elbow)
        m11, m12, m22 = 3.5 + cos, 1.25 + 0.5 * cos, 1.25
        lower_weight = 4.9 * jnp.sin(shoulder + elbow)
        upper_weight = 14.7 * jnp.sin(shoulder) + lower_weight
        f1 = half_sin * elbow_spin * (elbow_spin + 2 * shoulder_spin) - upper_weight
        f2 = torque - half_sin * shoulder_spin**2 - lower_weight
        determinant = m11 * m22 - m12**2
        accelerations = (m22 * f1 - m12 * f2) / determinant, (m11 * f2 - m12 * f1) / determinant
        return jnp.stack([shoulder_spin, elbow_spin, *accelerations])


def _start_in_the_valley(key: Array) -> Array:
    return jnp.stack([jax.random.uniform(key, minval=-0.6, maxval=-0.4), 0.0])


def _drive(state: Array, push: Array) -> Array:
    position, speed = state
    speed = jnp.clip(speed + push - 0.0025 * jnp.cos(3 * position), -0.07, 0.07)
    position = jnp.clip(position + speed, -1.2, 0.6)
    at_the_wall = (position <= -1.2) & (speed < 0)
    return jnp.stack([position, jnp.where(at_the_wall, 0.0, speed)])


@dataclass(frozen=True)
class MountainCar(Dynamics):
    """An underpowered car that must swing its way out of a valley (Moore 1990)."""

    goal_velocity: float = 0.0
    state_names = "position", "velocity"

    def reset(self, key: Array) -> Array:
        return _start_in_the_valley(key)

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        state = _drive(state, 0.001 * (action - 1))
        return state, jnp.float32(-1), (state[0] >= 0.5) & (state[1] >= self.goal_velocity)


@dataclass(frozen=True)
class MountainCarContinuous(Dynamics):
    """The same car with a throttle, which pays for fuel and earns 100 at the top."""

    goal_velocity: float = 0.0
    state_names = "position", "velocity"

    def reset(self, key: Array) -> Array:
        return _start_in_the_valley(key)

    def observe(self, state: Array) -> Array:
        return state

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        state = _drive(state, 0.0015 * jnp.clip(action[0], -1, 1))
        arrived = (state[0] >= 0.45) & (state[1] >= self.goal_velocity)
        return state, 100.0 * arrived - 0.1 * action[0] ** 2, arrived


@dataclass(frozen=True)
class Pendulum(Dynamics):
    """A rod to swing up and hold, by semi-implicit steps of 50 ms."""

    g: float = 10.0
    m: float = 1.0
    l: float = 1.0  # noqa: E741
    state_names = "θ", "angular velocity"

    def reset(self, key: Array) -> Array:
        return jax.random.uniform(key, (2,), minval=-1, maxval=1) * jnp.array([math.pi, 1.0])

    def observe(self, state: Array) -> Array:
        angle, spin = state
        return jnp.stack([jnp.cos(angle), jnp.sin(angle), spin])

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        (angle, spin), torque = state, jnp.clip(action[0], -2, 2)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin_rate = 1.5 * self.g / self.l * jnp.sin(angle) + 3 / (self.m * self.l**2) * torque
        spin = jnp.clip(spin + 0.05 * spin_rate, -8, 8)
        # Wrapped, unlike Gymnasium's, because float32 loses precision as the turns add up.
        return jnp.stack([_wrap(angle + 0.05 * spin), spin]), -cost, jnp.bool_(False)


@dataclass(frozen=True)
class Hypercube(Dynamics):
    """`stalwart/Hypercube-v0`, whose rules are written for both NumPy and JAX."""

    rules: Rules

    def reset(self, key: Array) -> Array:
        n, radius = self.rules.n_dimensions, self.rules.reset_radius
        position = jax.random.uniform(key, (n,), minval=-radius, maxval=radius)
        return jnp.concatenate([position, jnp.zeros(n)])

    def observe(self, state: Array) -> Array:
        return self.rules.observe(state)

    def step(self, state: Array, action: Array, key: Array) -> Outcome:
        return self.rules.move(state, action)
