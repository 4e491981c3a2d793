"""Translates between an environment's own spaces and the frames and actions of an agent."""
