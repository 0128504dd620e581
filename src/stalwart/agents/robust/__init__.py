"""Robust training. Each method is a set of `Hooks`, and docs/robustness.md compares them."""
