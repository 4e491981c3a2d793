"""The user's own code, as a run captures and records it."""
