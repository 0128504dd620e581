"""What may be done to an observation: the box, attacks inside it, and bounds over it."""
