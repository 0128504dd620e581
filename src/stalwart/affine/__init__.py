"""Affine arithmetic on traced JAX functions: bounds that stay linear in what is unknown."""
