"""Environments, groups, rollouts and evaluation episodes."""
