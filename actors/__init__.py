"""Steps groups of environments with a policy: rollouts for training, evaluation episodes, and videos."""
