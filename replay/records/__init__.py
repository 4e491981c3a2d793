"""The records that replay stores and ships: chunks of transitions, and sequences."""
