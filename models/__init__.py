"""What can be done with a trained model: evaluate, play, record, export, and act in the user's own loop."""
