"""Minari datasets: written from evaluations, and read for training."""
