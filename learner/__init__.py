"""Return maths, losses, optimisers and device handling."""
