"""A policy as data: its spaces, layers, action rule and file. Nothing here imports JAX."""
