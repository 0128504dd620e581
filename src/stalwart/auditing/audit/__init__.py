"""The audit: what it plays, what it finds, and its summary and page."""
