"""Settings, schedules, seeds, and the types that cross processes."""
