"""Sampled transitions, and the learner's interface to replay."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from .spaces import Array

# A callable is evaluated later, on another thread, so that the learner need not wait for its GPU.
Priorities: TypeAlias = Array | Callable[[], Array]


class Transitions(NamedTuple):
    """N-step transitions. The target for Q(observation, action) is return + discount * V(next observation)."""

    observations: Array  # [B, stack, *frame_shape]
    actions: Array  # [B] int64
    returns: Array  # [B] float32
    discounts: Array  # [B] float32: γ^steps, or 0 after a termination
    next_observations: Array  # [B, stack, *frame_shape]


@dataclass(frozen=True)
class Sample:
    transitions: Transitions
    weights: Array  # [B] float32 importance weights; ones under uniform sampling
    keys: Array  # meaningful only to the source


class Source(Protocol):
    """A source of sampled batches, such as the replay client."""

    def samples(self, updates: range, batch_size: int, beta: float) -> Generator[Sample, None, None]:
        """One batch for each update, fetched and decoded ahead of need. Nothing is in flight once it ends."""

    def update_priorities(self, sample: Sample, priorities: Priorities) -> None:
        """Under prioritized sampling, call this once for each batch before asking for the next."""
