"""Moving pictures of a policy: in a window, or in a file."""
