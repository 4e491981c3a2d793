"""Metrics that show whether a run is healthy. They are computed beside the learner, and change nothing of it."""
