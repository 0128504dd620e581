"""Joining a cluster, with a stand-in for Ray."""

import socket
import sys
from unittest import mock

import pytest

from stalwart import InputError
from stalwart.distributed.addresses import ray_address
from stalwart.distributed.cluster import joined


def test_a_client_server_that_dies_as_it_starts_is_tried_again_but_not_for_ever(monkeypatch):
    ray, death = mock.Mock(), ConnectionAbortedError("Starting Ray client server failed.")
    ray.is_initialized.return_value = False
    monkeypatch.setitem(sys.modules, "ray", ray)
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = ray_address(f"ray://127.0.0.1:{head.getsockname()[1]}")
        ray.init.side_effect = [death, death, None]
        with joined(address) as cluster:
            assert cluster.own_host == "127.0.0.1"
        ray.init.side_effect = death
        with pytest.raises(InputError, match="client server failed"), joined(address):
            pass
