"""`init` given as a `Policy`, which may exist nowhere but in memory.

A run keeps it as `start.safetensors`, which its config names without a folder. So the run needs
neither the object nor its own place in order to resume.
"""

import copy
import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from stalwart.errors import InputError
from stalwart.interop.loading import is_controller
from stalwart.networks.custom import NetworkFunction, revive
from stalwart.policy.file import decode_policy, encode_policy, rehearse
from stalwart.policy.policy import Policy
from stalwart.storage.config import Tree
from stalwart.storage.folder import RunFolder


class GivenPolicy(str):
    """Among settings it is text, which is the same for the same policy. It holds a copy of that."""

    _encoded: tuple[dict[str, Any], dict[str, np.ndarray]]
    _unstored: dict[str, Any]  # What a file would lose.

    @classmethod
    def of(cls, policy: Policy) -> Self:
        content, arrays = copy.deepcopy(encode_policy(policy))
        digest = hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode())
        for array in arrays.values():
            digest.update(array.tobytes())
        given = cls(f"(a Policy, {digest.hexdigest()[:12]})")
        given._encoded = content, arrays
        given._unstored = {"recipe": copy.deepcopy(policy.recipe), "trusted": policy.trusted}
        return given

    def load(self, network: NetworkFunction | None, trust: bool) -> Policy:
        """As from a file, since that is what a resumed run starts from."""
        try:
            policy = replace(decode_policy(*self._encoded), **self._unstored)
            if network is not None:
                policy.network = revive(policy.network, network)
                policy.critic = policy.critic and revive(policy.critic, network)
            rehearse(policy)
        except InputError as error:
            raise InputError(f"init={self} cannot be started from: {error}") from None
        policy.trusted |= trust
        return policy


def with_policy_as_text(settings: Tree) -> Tree:
    init = settings.get("init")
    if isinstance(init, Policy):
        return settings | {"init": GivenPolicy.of(init)}
    if not isinstance(init, str | Path) and is_controller(init):
        raise InputError(
            "init takes a controller by its name, as file.py:Name, so that a resumed run can make "
            "it again."
        )
    return settings


def with_start_found(settings: Tree, folder: RunFolder) -> Tree:
    """The `settings` that were stored in `folder`, with the whole path of a start that it keeps."""
    is_kept = settings.get("init") == folder.start.name
    return settings | {"init": str(folder.start)} if is_kept else settings
