"""From what a user asks for to a frozen, checked `Experiment`."""
