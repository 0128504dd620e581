"""The parts for writing or varying an agent, `JaxEnv` and `FmuEnv`. docs/extending.md shows how.

`extend.pyi` lists the names. Each is imported at first use, so that a process that only steps an
FMU does not wait for JAX.
"""

import lazy_loader

# The stub's imports count from the package.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub("stalwart", __file__)
