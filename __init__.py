"""Joyride: distributed actor-learner reinforcement learning. docs/usage.md lists what is public."""

import importlib
from typing import TYPE_CHECKING, Any

from joyride.core.errors import InputError, RunError

if TYPE_CHECKING:
    from joyride.algorithms.custom_loss import PolicyBatch, QBatch
    from joyride.app.api import Result, evaluate, load, resume, train
    from joyride.app.policy import Policy

__all__ = ["InputError", "Policy", "PolicyBatch", "QBatch", "Result", "RunError", "evaluate", "load", "resume", "train"]
_HOMES = {"Policy": "app.policy", "PolicyBatch": "algorithms.custom_loss", "QBatch": "algorithms.custom_loss"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `import joyride.replay` or `joyride --help` loads no torch."""
    if name not in __all__:
        raise AttributeError(f"module 'joyride' has no attribute {name!r}")
    return getattr(importlib.import_module(f"joyride.{_HOMES.get(name, 'app.api')}"), name)
