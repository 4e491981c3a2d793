"""One file for each algorithm, their presets, and the pure maths that they share."""
