"""What a run stores: its folder, checkpoints, models and code, and how files of earlier formats are read."""
