"""The whole config of a run, and how presets, files and flags come to it. Only `app` and `runtime` see it."""
