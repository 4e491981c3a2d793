"""The recovery log of a group: all that an actor needs to restore it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .experience import GroupResult, PackedSnapshot, State
from .spaces import Array


@dataclass(frozen=True)
class Appended:
    """The new rows of an array that has only grown since the previous snapshot. Replaces that array in a snapshot."""

    rows: Array


class Unchanged:
    """Replaces a part of a snapshot that is as in the previous one."""


class _Pieces(list[Array]):
    """An array that is concatenated only when it is needed."""


class Journal:
    """A snapshot of the group (None at the very start), the actions of each round since, and the policy's state."""

    def __init__(self) -> None:
        self._snapshot: State | PackedSnapshot | None = None
        self.actions: tuple[Array, ...] = ()
        self.policy_state: dict[str, Array] = {}

    @property
    def has_snapshot(self) -> bool:
        return self._snapshot is not None

    @property
    def snapshot(self) -> State | None:
        if isinstance(self._snapshot, PackedSnapshot):
            return self._snapshot.unpacked()
        return _concatenated(self._snapshot)  # type: ignore[no-any-return]

    def add(self, result: GroupResult) -> None:
        # Copies, since a view would pin the whole result in Ray's object store.
        self.policy_state = {name: array.copy() for name, array in result.policy_state.items()}
        if result.snapshot is None:
            self.actions += (result.actions.copy(),)
        else:
            self._snapshot, self.actions = _continued(self._snapshot, result.snapshot), ()

    def state_dict(self) -> State:
        return {"snapshot": self.snapshot, "actions": self.actions, "policy_state": self.policy_state}

    def load_state_dict(self, state: State) -> None:
        self._snapshot, self.actions = state["snapshot"], tuple(state["actions"])
        self.policy_state = state["policy_state"]


def _continued(previous: Any, new: Any) -> Any:
    """`new`, with each `Appended` joined to what `previous` has in its place."""
    if isinstance(new, Unchanged):
        return previous
    if isinstance(new, Appended):
        pieces = previous if isinstance(previous, _Pieces) else _Pieces([previous.copy()])
        pieces.append(new.rows.copy())
        return pieces
    if isinstance(new, dict) and isinstance(previous, dict):
        return {key: _continued(previous.get(key), value) for key, value in new.items()}
    if isinstance(new, list) and isinstance(previous, list) and len(new) == len(previous):
        return list(map(_continued, previous, new))
    return new


def _concatenated(tree: Any) -> Any:
    if isinstance(tree, _Pieces):
        return np.concatenate(tree)
    if isinstance(tree, dict):
        return {key: _concatenated(value) for key, value in tree.items()}
    return list(map(_concatenated, tree)) if isinstance(tree, list) else tree
