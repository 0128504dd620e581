"""Transitions, and the memory that off-policy agents learn from."""
