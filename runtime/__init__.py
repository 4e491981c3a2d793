"""A run: from a command to a config and a folder, then the training loop and its workers."""
