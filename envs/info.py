"""Picks the values to log from an episode's last `info`."""

import contextlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..core.experience import Info
from .scores import as_reward

_ALWAYS = "is_success"
_LONGEST_TEXT = 200


def logged_info(info: Any, keys: Iterable[str]) -> Info:
    """Finite numbers and text. Anything else is left out, since logging must never end an episode or a run."""
    logged: dict[str, float | str] = {}
    if type(info) is dict and not info:
        return logged
    for key in (*keys, _ALWAYS):
        with contextlib.suppress(Exception):
            value = np.asarray(_found(info, key)).item()
            logged[key] = value[:_LONGEST_TEXT] if isinstance(value, str) else as_reward(value)
    return logged


def _found(info: Mapping[str, Any], key: str) -> Any:
    """A dot leads into a nested dict, unless it is part of a key."""
    if key in info:
        return info[key]
    outer, _, inner = key.partition(".")
    return _found(info[outer], inner) if outer in info else None
