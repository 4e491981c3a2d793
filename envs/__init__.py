"""Environments: the simulators, their batches, and how their spaces are read."""
