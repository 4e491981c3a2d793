"""Keeps out of a group's experience the steps that a simulator spends on resets.

Such a simulator moves all its environments at once, so the others take a real step meanwhile. The group takes more
steps to make up for the resets, and each environment's real ones are then moved together.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from ..core.experience import Rollout
from ..core.spaces import Array

_BY_STEP = [each.name for each in fields(Rollout) if each.name not in ("frames", "envs", "policy_state")]


class SkippedSteps:
    """A learner needs equally many steps of each environment, all from its weights, so it gets the first of each.

    Replay takes any number, so it gets them all, and only their sum over the run is made up.
    """

    def __init__(self, size: int, for_replay: bool) -> None:
        self._size = size
        self._for_replay = for_replay
        self._masks: dict[int, Array] = {}  # by step of this rollout
        self._counts = np.zeros(size, np.int64)  # their sum
        self._owed = 0  # to replay
        self._ordered: tuple[Rollout, list[int]] | None = None  # with each column's real steps first, and their count

    def add(self, t: int, skipped: Array) -> None:
        self._masks[t] = skipped
        self._counts += skipped
        self._owed += int(np.count_nonzero(skipped))

    def takes_another(self, extra_steps: int) -> bool:
        """Whether a rollout needs a step beyond the `extra_steps` that it has taken."""
        if not self._for_replay:
            return bool(self._masks) and extra_steps < self._counts.max()
        if needs_one := self._owed > 0:
            self._owed -= self._size
        return needs_one

    def removed_from(self, rollout: Rollout, steps: int) -> Rollout:
        """Ends a rollout. With replay, what it gives serves only the diagnostics."""
        self._ordered = None
        taken = len(rollout.rewards)
        if not self._masks and taken == steps:
            return rollout
        skipped = np.zeros((taken, self._size), bool)
        for t, mask in self._masks.items():
            skipped[t] = mask
        places = skipped.argsort(axis=0, kind="stable") * self._size + np.arange(self._size)
        ordered = _mapped(rollout, lambda array: array.reshape(-1, *array.shape[2:]).take(places, axis=0))
        if self._for_replay:
            self._ordered = ordered, (taken - self._counts).tolist()
        self._masks = {}
        self._counts[:] = 0
        return _mapped(ordered, lambda array: array[:steps])

    def for_writer(self, rollout: Rollout, column: int) -> Rollout:
        """A rollout that has just that column's real steps. Takes the last that `removed_from` gave."""
        if self._ordered is None:
            return rollout
        ordered, counts = self._ordered
        return _mapped(ordered, lambda array: array[: counts[column]])


def _mapped(rollout: Rollout, function: Callable[[Array], Array]) -> Rollout:
    def apply(part: Any) -> Any:
        return {name: function(each) for name, each in part.items()} if isinstance(part, Mapping) else function(part)

    return replace(rollout, **{name: apply(getattr(rollout, name)) for name in _BY_STEP})
