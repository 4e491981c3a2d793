"""Runs an algorithm's update: devices, optimisers, data parallelism, and the transforms of rewards."""
