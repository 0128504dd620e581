"""A simulator in any language, reached over TCP with one line of JSON for each message."""
