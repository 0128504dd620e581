"""What training adds to the layers of a policy: initialisation, heads and distributions."""

import jax

from stalwart.networks.products import traced_affine
from stalwart.policy.arrays import affine
from stalwart.policy.file import PARTS
from stalwart.policy.observations import Preprocessor

# A policy's own classes are the trees that training differentiates.
for _part in (*PARTS, Preprocessor):
    jax.tree_util.register_dataclass(_part)

affine.register(jax.core.Tracer, traced_affine)
