"""Feeds each of our readers damaged input. `harness` runs the cases that the rest make."""
