"""The outer loop: logging, evaluating and saving between chunks of training."""
