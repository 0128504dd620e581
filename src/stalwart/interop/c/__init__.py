"""Policies as C99 (docs/deploying.md)."""
