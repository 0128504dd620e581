"""Environments written in JAX, which the compiled runner steps inside its loop."""
