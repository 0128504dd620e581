"""Another tool's feed-forward graph, rewritten in a policy's own layers."""
