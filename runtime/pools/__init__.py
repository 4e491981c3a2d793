"""The workers that a run keeps alive: actors, evaluators, learners and replay shards."""
