"""Sampled transitions and sequences, and the learner's interface to replay."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypeVar

from ...core.spaces import Array

# A callable is evaluated later, on another thread, so that the learner need not wait for its GPU.
Priorities: TypeAlias = Array | Callable[[], Array]


class Transitions(NamedTuple):
    """N-step transitions. The target for Q(observation, action) is return + discount * V(next observation)."""

    observations: Array  # [B, stack, *frame_shape]
    actions: Array  # [B] int64, or [B, size] float32 for a Box
    returns: Array  # [B] float32
    discounts: Array  # [B] float32: γ^steps, or 0 after a termination
    next_observations: Array  # [B, stack, *frame_shape]


class Trajectories(NamedTuple):
    """Transitions whose returns are not summed yet, laid out as `trajectories.py` says."""

    frames: Array  # [B, stack + n, *frame_shape]; unset after a trajectory's last step
    records: Array  # [B], with named fields


class Sequences(NamedTuple):
    """Laid out as `sequences.py` says."""

    frames: Array  # [B, stack - 1 + rows, *frame_shape]
    rows: Array  # [B, rows], with named fields
    states: Array  # [B], with named fields


Records = TypeVar("Records", Transitions, Trajectories, Sequences)


@dataclass(frozen=True)
class Sample(Generic[Records]):
    records: Records  # only this learner's rows of the batch, unlike the other fields
    weights: Array  # [B] float32 importance weights; ones under uniform sampling
    keys: Array  # meaningful only to the source


class Source(Protocol):
    """A source of sampled batches, such as the replay client."""

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample[Any], None, None]:
        """One batch for each update, fetched and decoded ahead of need. Nothing is in flight once it ends."""

    def update_priorities(self, sample: Sample[Any], priorities: Priorities) -> None:
        """Under prioritized sampling, call this once for each batch before asking for the next."""
