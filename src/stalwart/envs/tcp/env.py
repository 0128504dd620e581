"""A connection to a simulator, as a Gymnasium environment."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import gymnasium
from gymnasium import ObservationWrapper, RewardWrapper, wrappers

from stalwart.envs.conforming import Conforming
from stalwart.envs.tcp.connection import UNCOPYABLE, SimulatorError
from stalwart.envs.tcp.messages import SEEDS, parse_reset, parse_step, reset_request, step_request
from stalwart.envs.tcp.simulators import Simulators
from stalwart.errors import InputError

Send = Callable[[Any], None]

# Each takes one step of what it wraps, with the very action that it is given.
_PASSING_STEPS = (
    Conforming.step,
    ObservationWrapper.step,
    RewardWrapper.step,
    wrappers.FrameStackObservation.step,
    wrappers.TimeLimit.step,
)


class TcpEnv(gymnasium.Env[Any, Any]):
    def __init__(self, simulators: Simulators, arguments: Iterable[str] = ()) -> None:
        for name in arguments:
            raise InputError(
                f"env.{name} cannot reach a simulator over TCP, since no message sets a parameter. "
                "Set it in the simulator. Options go after the address, as in ?timeout=60."
            )
        self._simulators, self._connection = simulators, simulators.open()
        self._spaces = spaces = self._connection.spaces
        self.observation_space, self.action_space = copy.deepcopy(spaces[:2])
        names = {"observation_names": spaces.observation_names, "action_names": spaces.action_names}
        self.metadata = {"render_modes": [], **{k: list(v) for k, v in names.items() if v}}
        self._sent: Any = None
        self._is_open = True

    def __reduce_ex__(self, protocol: object) -> NoReturn:
        raise TypeError(UNCOPYABLE)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if self._sent is not None:
            self.step(self._sent)
        seed = int(self.np_random.integers(SEEDS)) if seed is None else seed
        self._send("reset", reset_request(seed))
        return self._connection.receive(parse_reset, self._spaces)

    def send(self, action: Any) -> None:
        """Begin the `step` with this action, so that the simulator works while others are sent."""
        try:
            request = step_request(action, self._spaces)
        except (TypeError, ValueError) as error:
            address = self._connection.address
            raise SimulatorError(f"No step can be sent to {address}: {error}.") from None
        self._send("step", request)
        self._sent = action

    def step(self, action: Any) -> Any:
        if self._sent is None:
            self.send(action)
        assert self._sent is action
        self._sent = None
        return self._connection.receive(parse_step, self._spaces)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._simulators.give_back(self._connection)

    def _send(self, op: str, request: bytes) -> None:
        if not self._is_open:  # Its connection may be another copy's by now.
            raise SimulatorError(f"This copy of {self._connection.address} has been closed.")
        self._connection.send(op, request)


def sender_of(env: Any) -> Send | None:
    """What begins a step of `env`, if it is a simulator under no wrapper that must wait for `step`.

    A wrapper of ours may say how an action gets through it, with a method `sending_to`.
    """
    if isinstance(env, TcpEnv):
        return env.send
    if not isinstance(env, gymnasium.Wrapper) or (inner := sender_of(env.env)) is None:
        return None
    if through := getattr(type(env), "sending_to", None):
        return through(env, inner)
    return inner if type(env).step in _PASSING_STEPS else None


def senders_of(envs: Iterable[Any]) -> list[Send]:
    """One for each of `envs`, which are alike; or none."""
    return list(filter(None, map(sender_of, envs)))
