"""A tiny game that draws itself, and whose frames say which step they show."""

import os

import gymnasium
import numpy as np
from gymnasium import spaces

from stalwart.policy.layers import Dense, Flatten, Network
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Greedy
from stalwart.policy.task import Recipe, Task

ARCADE = f"{__file__}:Arcade"
SHADE_PER_STEP = 12
REWARDS = (0.0, 1.0, -1.0, 0.0, 5.0)


def step_shown(picture):
    """Read from the middle of the environment's picture, where the frame is one shade."""
    pixels = np.asarray(picture, float)
    return round(pixels[len(pixels) // 3, 200].mean() / SHADE_PER_STEP)


class Arcade(gymnasium.Env):
    """An episode with seed s lasts `length` + s % 3 steps."""

    def __init__(self, render_mode=None, length=5, fps=20, breaks_at=None, crashes_at=None):
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": fps}
        self.observation_space = spaces.Box(0, 255, (9, 11), np.uint8)
        self.action_space = spaces.Discrete(3)
        self.render_mode, self.length = render_mode, length
        self.breaks_at, self.crashes_at = breaks_at, crashes_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.last = 0, self.length + (seed or 0) % 3
        self.screen = np.zeros((9, 11), np.uint8)
        return self.screen, {"lives": 3}

    def step(self, action):
        reward = REWARDS[self.steps % len(REWARDS)]
        self.steps += 1
        self.screen[:] = SHADE_PER_STEP * self.steps % 256  # In place, as emulators do.
        return self.screen, reward, self.steps == self.last, False, {"lives": 3 - self.steps // 4}

    def render(self):
        if self.steps == self.breaks_at:
            raise ValueError("the lens cracked")
        if self.steps == self.crashes_at:
            os._exit(1)
        frame = np.full((41, 45, 3), SHADE_PER_STEP * self.steps % 256, np.uint8)
        frame[-3:] = np.random.default_rng(self.steps).integers(0, 256, (3, 45, 3))
        return frame

    def get_action_meanings(self):
        return ["NOOP", "FIRE", "JUMP"]


def constant_policy(env, outputs, rule=None, recipe=None, masked=False, steps=0):
    """A policy whose network always gives `outputs`, by default as action values."""
    task = Task.of(env.observation_space, env.action_space, masked)
    layout = task.observations
    inputs = layout.width + sum(int(np.prod(box.shape)) for box in layout.images.values())
    dense = Dense(np.zeros((inputs, len(outputs)), np.float32), np.float32(outputs))
    return Policy(
        task=task,
        normalizer=None,
        network=Network(encoders=((Flatten(),),) * len(layout.images), layers=(dense,)),
        rule=rule or Greedy(len(outputs), np.zeros((), np.float32)),
        agent="dqn",
        steps=steps,
        recipe=recipe or Recipe(),
        trusted=True,
    )


def arcade_policy(outputs=(1, 3, 2), steps=0, **args):
    return constant_policy(Arcade(), outputs, recipe=Recipe(ARCADE, args), steps=steps)


def decode(path):
    """Every frame of a video, and its frames a second."""
    import av  # Not above, so that the game can be played without it.

    with av.open(str(path.absolute())) as file:
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
        return frames, float(file.streams.video[0].base_rate)


def holds(picture, colour, tolerance=12):
    """Whether more than a few pixels have this colour."""
    return (abs(np.asarray(picture, int) - colour).max(axis=-1) <= tolerance).sum() > 8
