"""How often each action is taken, and how much choice the masks leave."""

import numpy as np

from ...core.experience import State
from ...core.spaces import Array, Spaces, masks_of

_MOST_SHARES = 32
_AT_BOUND = 0.98  # within 1% of the range from -1 to 1


class ActionShares:
    def __init__(self, spaces: Spaces) -> None:
        self._spaces = spaces
        self._offsets = np.cumsum([0, *spaces.action_parts[:-1]])
        self._names = _share_names(spaces)
        self._waiting: list[Array] = []
        self._counts = np.zeros(2 if spaces.continuous else spaces.action_count)
        self._steps = 0

    def add(self, actions: Array) -> None:
        """Keeps a rollout's actions for `count`."""
        self._waiting.append(actions)

    def count(self) -> None:
        if not self._waiting:
            return
        actions = np.concatenate(self._waiting, axis=1)  # groups may differ in size
        self._waiting = []
        self._steps += actions.shape[0] * actions.shape[1]
        if self._spaces.continuous:
            self._counts += np.count_nonzero(actions <= -_AT_BOUND), np.count_nonzero(actions >= _AT_BOUND)
        else:
            size = len(self._counts)
            numbers = (actions + self._offsets) % size  # an environment may take -1 for its last action
            self._counts += np.bincount(numbers.ravel(), minlength=size)

    def take(self) -> dict[str, float]:
        """The shares since the last call."""
        self.count()
        shares = self._counts / self._steps
        self._counts[:] = 0
        self._steps = 0
        if self._spaces.continuous:
            return dict(zip(self._names, (shares / self._spaces.action_count).tolist(), strict=True))
        named = dict(zip(self._names, shares.tolist(), strict=True)) if self._names else {}
        return named | {"top_action_share": float(np.maximum.reduceat(shares, self._offsets).min())}

    def choice(self, observations: Array) -> dict[str, float]:
        """The mean entropy of a uniform draw from the allowed actions, if there are masks."""
        if not self._spaces.masked:
            return {}
        counts = np.add.reduceat(masks_of(observations[:, -1], self._spaces), self._offsets, axis=1, dtype=int)
        return {"max_entropy": float(np.log(np.maximum(counts, 1)).sum(1).mean())}

    def state_dict(self) -> State:
        self.count()
        return {"counts": self._counts.copy(), "steps": self._steps}

    def load_state_dict(self, state: State) -> None:
        self._counts = state["counts"].copy()
        self._steps = state["steps"]


def _share_names(spaces: Spaces) -> list[str]:
    if spaces.continuous:
        return ["action_share/low", "action_share/high"]
    if spaces.action_count > _MOST_SHARES:
        return []
    if spaces.action_parts:
        return [f"action_share/{part}/{n}" for part, size in enumerate(spaces.action_parts) for n in range(size)]
    return [f"action_share/{n}" for n in range(spaces.action_count)]
