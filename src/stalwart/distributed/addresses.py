"""The addresses that users type. Nothing here touches the network."""

import os
import re
from typing import NamedTuple

from stalwart.errors import InputError

_HOST = r"(?P<host>[a-z0-9][a-z0-9_.-]*|\[[0-9a-f:.]+\]|\*)"
_PORT = r"(?P<port>[0-9]{1,5})"
_EVERYWHERE = ("*", "0.0.0.0", "::")
RAY_CLIENT_PORT = 10_001


class Endpoint(NamedTuple):
    host: str
    port: int

    @property
    def is_everywhere(self) -> bool:
        return self.host in _EVERYWHERE

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def url(self, scheme: str = "tcp://") -> str:
        return f"{scheme}{f'[{self.host}]' if self.is_ipv6 else self.host}:{self.port}"


class RayAddress(NamedTuple):
    head: Endpoint | None  # None for the cluster that this machine is part of.
    is_client: bool = False

    def __str__(self) -> str:
        return self.head.url("ray://" * self.is_client) if self.head else "auto"


def listening_address(text: str) -> Endpoint:
    if endpoint := _endpoint(f"(tcp://)?{_HOST}:{_PORT}", text):
        return endpoint
    raise InputError(f"listen should be tcp://HOST:PORT, such as tcp://*:5556, but it is {text!r}.")


def learner_address(text: str) -> Endpoint:
    endpoint = _endpoint(f"(tcp://)?{_HOST}:{_PORT}", text)
    if endpoint and endpoint.port and endpoint.host != "*":
        return endpoint
    raise InputError(f"The address should be the learner's tcp://HOST:PORT, but it is {text!r}.")


def ray_address(text: str | None) -> RayAddress | None:
    """Only what joins a cluster. Given `local`, or an empty address, Ray would start one."""
    if text is None:
        return None
    source, plain = "The Ray address", str(text).strip().lower()
    if plain == "auto":
        # Ray would let this variable stand in for `auto`, whatever it holds.
        source, text = "RAY_ADDRESS", os.environ.get("RAY_ADDRESS") or "auto"
        if text == "auto":
            return RayAddress(None)
        plain = text.strip().lower()
    is_client = plain.startswith("ray://")
    head = _endpoint(f"ray://{_HOST}(:{_PORT})?" if is_client else f"{_HOST}:{_PORT}", plain)
    if head is None or head.port == 0 or head.is_everywhere:
        raise InputError(
            f"{source} should be auto, HOST:PORT or ray://HOST:PORT, but it is {text!r}. "
            "stalwart joins a running cluster, and never starts one."
        )
    return RayAddress(head, is_client)


def _endpoint(pattern: str, text: str) -> Endpoint | None:
    match = re.fullmatch(f"{pattern}/?", text.strip().lower())
    if match is None or (port := int(match["port"] or RAY_CLIENT_PORT)) > 65_535:
        return None
    return Endpoint(match["host"].strip("[]"), port)
