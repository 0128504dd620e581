"""Telling a simulator's address from other ENVs. Loading a policy needs only this."""

SCHEME = "tcp://"


def is_tcp(reference: object) -> bool:
    return isinstance(reference, str) and reference.lstrip().lower().startswith(SCHEME)
