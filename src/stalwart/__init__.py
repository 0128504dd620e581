"""Fast, exactly resumable deep reinforcement learning on any Gymnasium environment.

    run = stalwart.train("ppo", "CartPole-v1")
    stalwart.evaluate(run.policy).return_mean

`__init__.pyi` lists the public names. Each is imported at first use, so that loading a policy or
asking for help does not wait for JAX.
"""

from importlib import import_module
from typing import Any

import lazy_loader
import wrapt

_public, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# Registers `stalwart/Hypercube-v0` once a program has imported Gymnasium, which help never does.
wrapt.register_post_import_hook(lambda _: import_module("stalwart.envs"), "gymnasium")


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)  # Slow to import.
    return _public(name)
