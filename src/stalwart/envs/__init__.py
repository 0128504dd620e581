"""Environments: making them, stepping many at once, and their compiled twins."""
