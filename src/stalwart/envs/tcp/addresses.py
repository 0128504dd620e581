"""What `tcp://HOST:PORT,HOST:PORT?timeout=60` means. Nothing here touches the network."""

import ipaddress
import re
from contextlib import suppress
from typing import Annotated, NamedTuple

from pydantic import Field

from stalwart.envs.tcp.scheme import SCHEME, is_tcp
from stalwart.errors import InputError
from stalwart.settings import Positive, PositiveCount, Settings

_ADDRESS = re.compile(r"(?:(\w[\w.-]{0,252})|\[([\w:.%-]+)\]):([0-9]{1,5})/?")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{SCHEME}{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


class Options(Settings):
    timeout: Annotated[Positive, Field(le=1e6)] | None = None
    """The seconds to wait for a connection, and for each answer."""
    connections: PositiveCount | None = None
    """How many each address takes at once. By default, they are counted."""


def parse_tcp(reference: str) -> tuple[list[Address], Options]:
    listed, _, query = reference.partition("?")
    addresses = [_address(part.strip()) for part in listed.strip(", ").split(",")]
    for address in addresses:
        if addresses.count(address) > 1:
            raise InputError(f"{address} is given twice. Name it once, and set envs for copies.")
    pairs = (pair.partition("=")[::2] for pair in query.split("&") if pair)
    return addresses, Options.parse(dict(pairs))


def canonical_tcp(reference: str) -> str:
    addresses, options = parse_tcp(reference)
    listed = ",".join(str(address).removeprefix(SCHEME) for address in addresses)
    query = "&".join(f"{key}={n:.15g}" for key, n in options.model_dump(exclude_none=True).items())
    return f"{SCHEME}{listed}{'?' * bool(query)}{query}"


def _address(text: str) -> Address:
    match = _ADDRESS.fullmatch(text[len(SCHEME) :] if is_tcp(text) else text)
    if match and 0 < (port := int(match[3])) < 2**16:
        with suppress(ValueError):
            host = match[1] or str(ipaddress.IPv6Address(match[2]))
            host.encode("idna")  # As a look-up will.
            return Address(host.lower() if match[1] else host, port)
    raise InputError(
        "A simulator's address should be tcp://HOST:PORT, such as tcp://127.0.0.1:5000 or "
        f"tcp://[::1]:5000, but it is {text!r:.100}."
    )
