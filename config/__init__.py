"""The whole config of a run, and how presets, files and flags come to it. No folder below this one sees it."""
