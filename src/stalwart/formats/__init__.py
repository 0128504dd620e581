"""Readers of the files and text that people bring."""
