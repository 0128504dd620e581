"""A mass on a spring, in the Reference FMU StateSpace. benchmarks/fmus.py puts the two together."""

import numpy as np
import scipy.linalg

from stalwart.extend import FmuEnv

# Position, velocity, and the force of a lagging actuator. u[1] commands that, and u[2] is a load.
A = np.array([[0, 1, 0], [-1, -0.2, 1], [0, 0, -5]])
B = np.array([[0, 0, 0], [0, 1, 0], [5, 0, 0]])
STEP, MOST, EFFORT = 0.1, 4, 0.01


class Servo(FmuEnv):
    file = "StateSpace.fmu"
    inputs = {"u[1]": (-MOST, MOST)}  # noqa: RUF012
    outputs = ("y", "target")
    parameters = {"A": A, "B": B, "D": 0}  # noqa: RUF012
    step_size = STEP

    def start(self):
        self.targets = self.np_random.uniform(-1, 1, 2)

    def disturb(self, time):
        return {"u[2]": self.np_random.normal(0, 0.3), "u[3]": 0}

    def derive(self, values):
        return {"target": self.targets[int(values["time"] >= 5)]}

    def reward(self, values):
        error = values["y[1]"] - values["target"]
        return -(error**2) - EFFORT * values["u[1]"] ** 2


class LQR:
    """From the model itself, about the rest at the target."""

    def __init__(self):
        held = scipy.linalg.expm(STEP * np.block([[A, B[:, :1]], [np.zeros(4)]]))
        a, b = held[:3, :3], held[:3, 3:]
        cost = scipy.linalg.solve_discrete_are(a, b, np.diag([1, 0, 0]), EFFORT)
        self.gain = np.linalg.solve(EFFORT + b.T @ cost @ b, b.T @ cost @ a)

    def __call__(self, observation):
        *state, target = observation
        return np.clip(target - self.gain @ np.subtract(state, [target, 0, target]), -MOST, MOST)
