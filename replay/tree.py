"""Sum and min trees over a fixed number of slots, updated and searched a batch at a time."""

import numpy as np

from ..core.spaces import Array

# Wide and shallow: NumPy's cost is per call more than per element, and a million slots take four levels.
_FAN_OUT = 32


class Tree:
    """Each node is `combine` over its children.

    Nodes are recomputed from their children and never adjusted by a difference. So rounding errors do not build up,
    and the tree depends on its leaves alone, not on their history, which makes a restored tree exact.
    """

    def __init__(self, slots: int, combine: np.ufunc, empty: float) -> None:
        self._combine = combine
        self._levels: list[Array] = []  # leaves first; row i of a level holds the children of node i of the next
        while not self._levels or slots > 1:
            slots = -(-slots // _FAN_OUT)
            self._levels.append(np.full((slots, _FAN_OUT), empty))
        self.root = empty
        self.nbytes = sum(level.nbytes for level in self._levels)

    def get(self, slots: Array) -> Array:
        return self._levels[0].take(slots)

    def set(self, slots: Array, values: Array) -> None:
        """Set the leaves. If a slot appears twice, the later value wins."""
        if len(slots) == 0:
            return
        for level in self._levels:
            level.put(slots, values)
            slots = slots // _FAN_OUT
            if len(slots) > len(level):
                slots = np.arange(len(level))
            values = self._combine.reduce(level.take(slots, axis=0), axis=1)
        self.root = float(values[0])


class MinTree(Tree):
    def __init__(self, slots: int) -> None:
        super().__init__(slots, np.minimum, np.inf)


class SumTree(Tree):
    def __init__(self, slots: int) -> None:
        super().__init__(slots, np.add, 0.0)

    def find(self, targets: Array) -> Array:
        """The slot where the leaves' cumulative sum passes each target. Never an empty slot, unless all are empty."""
        rows = np.arange(len(targets))
        nodes = np.zeros(len(targets), np.int64)
        sums = np.zeros((len(targets), 1 + _FAN_OUT))  # of the children before each child, and of all
        cumulative, totals = sums[:, 1:], sums[:, -1]
        for level in reversed(self._levels):
            np.add.accumulate(level.take(nodes, axis=0), axis=1, out=cumulative)
            # Rounding can leave a target at the very end of its node, beyond the last filled child.
            targets = np.minimum(targets, np.nextafter(totals, 0))
            children = (cumulative > targets[:, None]).argmax(axis=1)
            targets -= sums[rows, children]
            nodes = nodes * _FAN_OUT + children
        return nodes
