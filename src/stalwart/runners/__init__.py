"""Advancing training by whole rollouts: compiled on the device, or stepped on the host."""
