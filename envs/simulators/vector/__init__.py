"""Simulators that step many environments in one call: a Gymnasium `VectorEnv`, which an EnvPool is too."""
