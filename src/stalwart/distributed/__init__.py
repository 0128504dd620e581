"""A learner and its asynchronous workers: on this machine, on others, or on a Ray cluster."""
