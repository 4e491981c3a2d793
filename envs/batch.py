"""The interface that a group needs: several environments, stepped together, with arrays in and arrays out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..core.experience import Info, State
from ..core.spaces import Array


class Traits(NamedTuple):
    """What actors and pools need to know about a kind of environment."""

    # A snapshot is the simulator's whole state, and actions replayed from it always give the same steps.
    exact_snapshots: bool
    # The environment may own processes or files, so it needs closing. One of its episodes may crash its process.
    runs_user_code: bool


class Steps(NamedTuple):
    """One step of B environments. The arrays may be overwritten by the batch's next step."""

    frames: Array  # [B, *frame_shape]; where an episode ended, its final frame
    rewards: Array  # [B] float64, raw
    terminated: Array  # [B]: no bootstrapping, since the episode reached a terminal state or a life was lost
    truncated: Array  # [B]
    episode_over: Array  # [B]
    scores: Array | None  # [B] float64: each episode's return so far, or NaN where that is the sum of its rewards
    first_frames: Array  # [episodes that ended, *frame_shape]: how the next ones start, in the order of the rows
    infos: Mapping[int, Info]  # by row, for the episodes that ended with something to log
    # [B]: the rows whose simulator spent this step on a reset. It stands for an episode of one step, which is no
    # experience. The first frame that was given for it, a step earlier, was only a placeholder.
    skipped: Array | None = None


class EnvBatch(Protocol):
    """An environment whose episode ends is reset within that step.

    In a batch of single episodes it stands still instead: it repeats its final frame, with no reward and no flag set.
    """

    steps_in_background: bool  # whether the caller is free to do other work between the two halves of a step

    def reset(self, rows: Sequence[int]) -> Array:
        """Starts new episodes in those rows, which are in order, and returns their first frames."""

    def start_step(self, actions: Array) -> None:
        """`actions` must stay as they are until `finish_step`, which has to be the batch's next call."""

    def finish_step(self) -> Steps: ...

    def snapshots(self) -> list[State]:
        """One for each environment, or one for all."""

    def restore(self, snapshots: Sequence[State]) -> list[bool]:
        """For each environment, whether it could be brought back to that state. If not, it needs a reset."""

    def close_one(self) -> bool:
        """Closes at least one environment, so that a slow close can be told from a hang. False once none is left."""

    def close(self) -> None: ...


class BatchMaker(Protocol):
    """Makes a role's batches, and owns any processes that step them."""

    @property
    def pids(self) -> list[int]: ...

    def batch(self, rngs: Sequence[np.random.Generator], single_episode: bool = False, first: int = 0) -> EnvBatch:
        """One environment for each generator.

        `first` is the index of the first environment, from which their tasks follow.
        """

    def repeat_themselves(self) -> bool:
        """Whether episodes follow from their seeds and actions, as far as a few short ones show."""

    def close(self) -> None: ...
