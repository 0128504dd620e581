"""Getting pictures out of an environment."""

import copy
import math
import warnings
from contextlib import closing
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, MaxAndSkipObservation

from stalwart.envs.conforming import layers
from stalwart.envs.factory import Env, EnvFactory, env_error
from stalwart.envs.readings import read_mask
from stalwart.errors import EnvError, InputError
from stalwart.policy.observations import ObservationLayout
from stalwart.views.playback.headless import quiet_if_headless

DEFAULT_FPS = 30.0
MOST_INSETS = 4
# By name, since a `JaxEnv`'s Gymnasium face cannot be imported without JAX.
_UNDRAWABLE = {
    "stalwart.envs.twins.custom.Stepped": "a JaxEnv",
    "stalwart.envs.envpool.single.PooledEnv": "in EnvPool's MuJoCo",
    "stalwart.envs.tcp.env.TcpEnv": "a simulator over TCP, and no message gives a picture",
    "stalwart.envs.vectors.FirstOfVector": "a vector environment",
}


class Capture(NamedTuple):
    frame: np.ndarray
    insets: dict[str, np.ndarray]
    lives: int | None


class FrameCapture(gymnasium.Wrapper[Any, Any, Any, Any]):
    """While `is_enabled`, keeps as `latest` the state that each step's action answers."""

    def __init__(self, factory: EnvFactory) -> None:
        super().__init__(_make_drawable(factory))
        self._layout = ObservationLayout(self.observation_space)
        self.is_enabled = False
        self.latest: Capture | None = None
        self.mask: Any = None

    def reset(self, **options: Any) -> Any:
        self._observation, self._info = self.env.reset(**options)
        return self._observation, self._info

    def step(self, action: Any) -> Any:
        self.latest = self.capture() if self.is_enabled else None
        self.mask = copy.deepcopy(read_mask(self.env, self._info))
        outcome = self.env.step(action)
        self._observation, self._info = outcome[0], outcome[-1]
        return outcome

    def capture(self) -> Capture:
        lives = self._info.get("lives")
        lives = int(lives) if isinstance(lives, int | np.integer) else None
        return Capture(_render(self.env), self.frames_of(self._observation), lives)

    @property
    def fps(self) -> float:
        """Decisions a second, at the environment's own speed."""
        rate = self.metadata.get("render_fps")
        if not isinstance(rate, int | float | np.number) or not 0 < rate < math.inf:
            return DEFAULT_FPS
        for env in layers(self.env):
            if isinstance(env, AtariPreprocessing):
                rate /= env.frame_skip
            elif isinstance(env, MaxAndSkipObservation):
                rate /= env._skip
        return float(rate)

    def frames_of(self, observation: Any) -> dict[str, np.ndarray]:
        """The latest frames of each image that the network reads, oldest first."""
        layout, insets = self._layout, {}
        if not layout.images:
            return {}
        images = layout.features(layout.gather(observation), None).images
        for number, (box, image) in enumerate(zip(layout.images.values(), images, strict=True)):
            channels, is_stack = image.shape[-1], self.has_wrapper_attr("stack_size")
            if len(box.shape) == 4:
                is_colour = channels == 3 * box.shape[0]
            else:
                is_colour = channels == 3 and not is_stack
            shades = (image + 1) / 2 if box.low.min() < 0 else image
            frames = np.split(shades, channels // 3 if is_colour else channels, axis=-1)
            name = f"image {number + 1}" if len(images) > 1 else "agent sees"
            for index, frame in list(enumerate(frames))[-MOST_INSETS:]:
                age = len(frames) - 1 - index
                if is_stack or len(box.shape) == 4:
                    insets[f"{name}, {f't-{age}' if age else 'now'}"] = _as_rgb(frame)
                else:
                    insets[f"{name}, {index + 1}" if len(frames) > 1 else name] = _as_rgb(frame)
        return insets


def require_pictures(factory: EnvFactory) -> None:
    """Draw one frame, on a copy of the environment that is then thrown away."""
    with warnings.catch_warnings(action="ignore"), closing(_make_drawable(factory)) as env:
        try:
            env.reset(seed=0)
        except Exception as error:
            raise env_error(f"Resetting {factory.name}", error) from error
        try:
            _render(env)
        except Exception as error:
            cause = str(error).rstrip(".") or f"render() raised {type(error).__name__}"
            hint = " With no display, MuJoCo needs MUJOCO_GL=egl or MUJOCO_GL=osmesa."
            is_mujoco = env.has_wrapper_attr("mujoco_renderer")
            raise InputError(f"{factory.name} cannot render: {cause}.{hint * is_mujoco}") from error


def _make_drawable(factory: EnvFactory) -> Env:
    try:
        with warnings.catch_warnings(action="ignore"):
            env = factory(render_mode="rgb_array")
    except (InputError, EnvError):
        env = factory()  # A user's function need not take the argument.
    if env.render_mode == "rgb_array":
        return env
    if "rgb_array" in (env.metadata.get("render_modes") or ()):
        env.unwrapped.render_mode = "rgb_array"
        return env
    env.close()
    kind = type(env.unwrapped)
    if what := _UNDRAWABLE.get(f"{kind.__module__}.{kind.__name__}"):
        raise InputError(
            f"{factory.name} cannot render, because it is {what}. Give watch or record a single "
            "Gymnasium environment with the same spaces, as env= or --env."
        )
    raise InputError(
        f"{factory.name} cannot render: 'rgb_array' is not in its metadata['render_modes']."
    )


def _render(env: Env) -> np.ndarray:
    with quiet_if_headless():
        return _as_rgb(env.render())


def _as_rgb(picture: Any) -> np.ndarray:
    """A copy as RGB bytes of a picture that is grey, RGB or RGBA, in bytes or from 0 to 1."""
    array = np.asarray(picture)
    if array.ndim == 2:
        array = array[..., None]
    if array.ndim != 3 or array.shape[-1] not in (1, 3, 4) or not array.size:
        found = f"an array of shape {np.shape(picture)}" if array.ndim else repr(picture)[:40]
        raise InputError(f"render() gave {found}, not a picture")
    if array.dtype != np.uint8:
        is_unit = array.dtype.kind in "fb" and array.max() <= 1
        array = np.rint(array * (255.0 if is_unit else 1.0)).clip(0, 255).astype(np.uint8)
    return array.repeat(3, axis=-1) if array.shape[-1] == 1 else array[..., :3].copy()
