"""Stepping processes, over which an actor spreads its environments through shared memory."""
