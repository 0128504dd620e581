"""Logs of training, ours and other tools', as columns to plot."""
