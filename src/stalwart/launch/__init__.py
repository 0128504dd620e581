"""Starting and continuing runs: one or many, here or on a cluster."""
