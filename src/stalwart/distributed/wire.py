"""What a learner and a worker say to each other: a msgpack header, then raw float32 frames.

A worker asks and the learner answers, so neither has more than a message or two in flight.
docs/distributed.md describes the conversation.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from stalwart import formatting

PROTOCOL = 1
FLOAT = np.dtype("<f4")

Name = Annotated[str, Field(pattern=r"^[\w.-]{1,100}$")]
Text = Annotated[str, Field(max_length=20_000)]
Whole = Annotated[int, Field(ge=0, lt=2**63)]


class BadMessageError(Exception):
    """Its text describes a message, and can follow the word "sent"."""


class ProtocolError(BadMessageError):
    def __init__(self, theirs: int) -> None:
        super().__init__(f"a message of protocol version {theirs}, not {PROTOCOL}")


class Message(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, extra="forbid", defer_build=True)


class Hello(Message):
    """A worker joins. The answer is a `Job`."""

    name: Name


class Job(Message):
    agent: str
    environment: str | None
    settings: dict[str, Any]
    spaces: str  # A digest of them.
    number: Whole  # No two workers of a run share one, so they draw different episodes.


class Ready(Message):
    """The worker has made its environments and compiled. The answer is `Weights`."""


class Weights(Message):
    """Followed by the weights and the normalisers' statistics."""

    version: Whole  # How many updates they have had.


class Episode(Message):
    total_reward: Annotated[float, Field(allow_inf_nan=False)]
    length: Annotated[Whole, Field(ge=1)]
    info: list[float | str | None]


class Gradient(Message):
    """Followed by itself, its rollout's statistics and the losses. The answer is `Weights`."""

    version: Whole  # Of the weights that it was worked out with.
    episodes: list[Episode]


class Beat(Message):
    """The worker is still playing a slow rollout. There is no answer."""


class Goodbye(Message):
    """The worker leaves. The answer is `Unknown`."""


class Failure(Message):
    """The worker leaves because of an error. The answer is `Unknown`."""

    name: Name
    error: Text
    is_divergence: bool


class Unknown(Message):
    """The learner does not know the worker, or no longer does. It may say `Hello` again."""


class Refusal(Message):
    reason: Text


class Finished(Message):
    """The run is over. The learner says so unasked."""


_KINDS = {kind.__name__.lower(): kind for kind in Message.__subclasses__() if kind is not Episode}


class Packet(NamedTuple):
    message: Message
    request: int  # Counts a worker's questions. An answer repeats it.
    frames: Sequence[Any]

    def arrays(self, sizes: Sequence[int]) -> list[np.ndarray]:
        """The frames, as finite vectors of these `sizes`."""
        if [len(frame) for frame in self.frames] != [size * FLOAT.itemsize for size in sizes]:
            raise BadMessageError("arrays of the wrong shape")
        arrays = [np.require(np.frombuffer(frame, FLOAT), np.float32, "A") for frame in self.frames]
        if not all(np.isfinite(array).all() for array in arrays):
            raise BadMessageError("numbers that are not finite")
        return arrays


def encode(message: Message, request: int = 0, arrays: Sequence[Any] = ()) -> list[Any]:
    envelope = {"protocol": PROTOCOL, "kind": type(message).__name__.lower(), "request": request}
    header = msgpack.packb(envelope | message.model_dump())
    return [header, *(np.ascontiguousarray(array, FLOAT) for array in arrays)]


def decode(frames: Sequence[Any]) -> Packet:
    try:
        header = msgpack.unpackb(frames[0])
    except (ValueError, TypeError):
        raise BadMessageError("a header that is not msgpack") from None
    if not isinstance(header, dict) or type(header.get("protocol")) is not int:
        raise BadMessageError("a header without a protocol version")
    if (version := header.pop("protocol")) != PROTOCOL:
        raise ProtocolError(version)
    kind, request = header.pop("kind", None), header.pop("request", None)
    if not (isinstance(kind, str) and kind in _KINDS and type(request) is int):
        raise BadMessageError("a header without a known kind and a request number")
    try:
        return Packet(_KINDS[kind].model_validate(header), request, frames[1:])
    except ValidationError as error:
        raise BadMessageError(f"a malformed {kind} ({error.errors()[0]['msg']})") from None


def printable(text: str) -> str:
    """Text from another machine, without the characters that would command a terminal."""
    return formatting.printable(text, keep="\n")
