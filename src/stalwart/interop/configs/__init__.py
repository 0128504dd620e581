"""Other tools' configs, translated into our settings. docs/from-sb3.md has the tables."""
