"""Joyride: distributed actor-learner reinforcement learning. docs/usage.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .algorithms.custom_loss import PolicyBatch, QBatch
    from .algorithms.policies import EpsilonGreedy
    from .app.api import Result, resume, sweep, train
    from .app.api_results import curves, evaluate, load, play, record, report
    from .core.algorithm import Algorithm, RolloutSpec, SequenceSpec, TransitionSpec
    from .core.errors import InputError, RunError
    from .core.protocols import (
        ActingPolicy,
        LearnerContext,
        PolicyContext,
        PolicyOutput,
        Progress,
        RolloutBatch,
        SequenceBatch,
        TimeStep,
        TransitionBatch,
    )
    from .core.schedules import Schedule
    from .core.sections import NetConfig
    from .core.spaces import Spaces
    from .models.policy import Policy
    from .networks.observations import masked
    from .networks.torso import Torso
    from .runtime.signals import Event

__all__ = [
    "ActingPolicy", "Algorithm", "EpsilonGreedy", "Event", "InputError", "LearnerContext", "NetConfig", "Policy",
    "PolicyBatch", "PolicyContext", "PolicyOutput", "Progress", "QBatch", "Result", "RolloutBatch", "RolloutSpec",
    "RunError", "Schedule", "SequenceBatch", "SequenceSpec", "Spaces", "TimeStep", "Torso", "TransitionBatch",
    "TransitionSpec", "curves", "evaluate", "load", "masked", "play", "record", "report", "resume", "sweep", "train",
]  # fmt: skip
_NAMES = {
    "algorithms.custom_loss": ("PolicyBatch", "QBatch"),
    "algorithms.policies": ("EpsilonGreedy",),
    "app.api": ("Result", "resume", "sweep", "train"),
    "app.api_results": ("curves", "evaluate", "load", "play", "record", "report"),
    "models.policy": ("Policy",),
    "core.algorithm": ("Algorithm", "RolloutSpec", "SequenceSpec", "TransitionSpec"),
    "core.errors": ("InputError", "RunError"),
    "core.protocols": (
        *("ActingPolicy", "LearnerContext", "PolicyContext", "PolicyOutput"),
        *("Progress", "RolloutBatch", "SequenceBatch", "TimeStep", "TransitionBatch"),
    ),
    "core.schedules": ("Schedule",),
    "core.sections": ("NetConfig",),
    "core.spaces": ("Spaces",),
    "networks.observations": ("masked",),
    "networks.torso": ("Torso",),
    "runtime.signals": ("Event",),
}
_MODULE_OF = {name: module for module, names in _NAMES.items() for name in names}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `import joyride.replay` or `joyride --help` loads no torch."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'joyride' has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULE_OF[name]}", __name__), name)
