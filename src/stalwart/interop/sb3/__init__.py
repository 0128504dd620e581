"""Models saved by Stable-Baselines3 and sb3-contrib, read without PyTorch and as data alone."""
