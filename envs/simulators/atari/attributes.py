"""Saves those attributes of a wrapper that are plain data, such as a step count, as arrays and JSON values."""

import contextlib
from collections import Counter, deque
from collections.abc import MutableMapping
from typing import Any

import numpy as np

from ....core.experience import State

_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque, dict, Counter)}


class _NotPlain(Exception):
    pass


def saved(wrapper: object) -> State:
    state = {}
    for name, value in vars(wrapper).items():
        with contextlib.suppress(_NotPlain):
            state[name] = _encoded(value, is_attribute=True)
    return state


def restore(wrapper: object, state: State) -> None:
    """A container is filled in place, so that it keeps a length limit or a default."""
    for name, encoded in state.items():
        old, new = vars(wrapper).get(name), _decoded(encoded)
        if isinstance(old, MutableMapping) and isinstance(new, dict):
            old.clear()
            old.update(new)
        elif isinstance(old, deque) and isinstance(new, deque):
            old.clear()
            old.extend(new)
        else:
            vars(wrapper)[name] = new


def _encoded(value: Any, is_attribute: bool = False) -> list[Any]:
    """Its kind and its content."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str, bytes):
        return ["plain", value]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "biuf":
        return ["array", value.copy()] if kind is np.ndarray else ["scalar", np.array([value])]
    if kind is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return ["generator", value.bit_generator.state]
    if is_attribute and isinstance(value, dict) and kind is not Counter:
        kind = dict
    if kind not in _CONTAINERS.values():
        raise _NotPlain
    return [kind.__name__, list(map(_encoded, value.items() if isinstance(value, dict) else value))]


def _decoded(encoded: list[Any]) -> Any:
    kind, content = encoded
    if kind == "plain":
        return content
    if kind in ("array", "scalar"):
        return np.array(content) if kind == "array" else content[0]
    if kind == "generator":
        rng = np.random.default_rng(0)
        rng.bit_generator.state = content
        return rng
    items = map(_decoded, content)
    return _CONTAINERS[kind](dict(items) if kind in ("dict", "Counter") else items)
