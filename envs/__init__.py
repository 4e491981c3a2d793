"""Atari and Gymnasium environments, and their preprocessing."""
