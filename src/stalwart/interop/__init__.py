"""Other libraries' files: their models, configs and logs."""
