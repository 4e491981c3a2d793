"""Sweeps: many runs, planned together and executed several at a time."""
