"""Joyride: distributed actor-learner reinforcement learning. docs/usage.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .algorithms.custom_loss import PolicyBatch, QBatch
    from .algorithms.policies import EpsilonGreedy
    from .app.api import Result, evaluate, load, resume, train
    from .app.policy import Policy
    from .core.algorithm import Algorithm, RolloutSpec, TransitionSpec
    from .core.errors import InputError, RunError
    from .core.protocols import (
        ActingPolicy,
        LearnerContext,
        PolicyContext,
        PolicyOutput,
        Progress,
        RolloutBatch,
        TimeStep,
        TransitionBatch,
    )
    from .core.schedules import Schedule
    from .core.sections import NetConfig
    from .core.spaces import Spaces
    from .networks.torso import Torso

__all__ = [
    "ActingPolicy", "Algorithm", "EpsilonGreedy", "InputError", "LearnerContext", "NetConfig", "Policy", "PolicyBatch",
    "PolicyContext", "PolicyOutput", "Progress", "QBatch", "Result", "RolloutBatch", "RolloutSpec", "RunError",
    "Schedule", "Spaces", "TimeStep", "Torso", "TransitionBatch", "TransitionSpec", "evaluate", "load", "resume",
    "train",
]  # fmt: skip
# Searched in this order, the lightest first.
_MODULES = (
    *("core.errors", "core.protocols", "core.algorithm"),
    *("app.api", "networks.torso", "algorithms.policies", "algorithms.custom_loss", "app.policy"),
)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `import joyride.replay` or `joyride --help` loads no torch."""
    for module in _MODULES if name in __all__ else ():
        if name in (names := vars(importlib.import_module(f".{module}", __name__))):
            return names[name]
    raise AttributeError(f"module 'joyride' has no attribute {name!r}")
