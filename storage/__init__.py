"""What a run stores, and how files of earlier formats are read."""
