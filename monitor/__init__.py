"""The progress display, TensorBoard and the logs of a run."""
