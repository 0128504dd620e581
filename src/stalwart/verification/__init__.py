"""Proofs that a policy keeps its limits: over a region of observations, or over time."""
