"""The outer loop, and the runners that it drives."""
