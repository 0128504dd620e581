"""Searching for settings: a space, trials in worker processes, and a check on fresh seeds."""
