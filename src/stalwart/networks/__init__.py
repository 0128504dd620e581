"""What training adds to the layers of a policy: initialisation, heads and distributions."""

import jax

from stalwart.networks.convolutions import traced_convolve, traced_patches
from stalwart.networks.products import traced_affine
from stalwart.policy.arrays import affine, convolve, patches
from stalwart.policy.file import PARTS
from stalwart.policy.observations import Preprocessor

# A policy's own classes are the trees that training differentiates.
for _part in (*PARTS, Preprocessor):
    jax.tree_util.register_dataclass(_part)

affine.register(jax.core.Tracer, traced_affine)
for _kind in (jax.core.Tracer, jax.Array):
    convolve.register(_kind, traced_convolve)
    patches.register(_kind, traced_patches)
