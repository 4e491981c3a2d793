"""Reads run folders, also while they are being written. It imports neither torch nor a run's code."""
