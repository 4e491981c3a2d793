"""A run's replay settings, and estimates of replay's memory use."""

from dataclasses import dataclass
from typing import Literal

from ..core.spaces import Spaces, frame_bytes
from .records.chunks import ChunkReader
from .records.sequences import SequenceLayout, SequenceReader
from .records.trajectories import TrajectoryReader

_INDEX_BYTES = 16  # a transition's slot and its share of a chunk's overhead
_PRIORITY_BYTES = 8
_BEST_IMAGE_RATIO = 100  # about what the plainest Atari screens compress by
_BEST_VECTOR_RATIO = 2


@dataclass(frozen=True)
class ReplaySettings:
    run_id: str
    seed: int
    spaces: Spaces
    n_step: int
    capacity: int  # records, which are transitions or sequences, over all shards
    prioritized: bool
    alpha: float
    normalize: Literal["batch", "memory"]  # whose largest importance weight becomes 1
    priority_delay_updates: int  # batch k sees the priorities from batches up to k minus this
    sequences: SequenceLayout | None = None  # None for transitions
    trajectories: bool = False  # in place of transitions, where γ or n changes

    @property
    def record_steps(self) -> int:
        """How many agent steps a record stands for."""
        return self.sequences.length if self.sequences else 1

    def reader(self) -> ChunkReader | TrajectoryReader | SequenceReader:
        if self.sequences:
            return SequenceReader(self.sequences)
        return (TrajectoryReader if self.trajectories else ChunkReader)(self.spaces, self.n_step)


def estimate_bytes(settings: ReplaySettings) -> int:
    """The memory of a full buffer.

    A low estimate, since how well frames compress is known only once some are stored.
    """
    return settings.capacity * settings.record_steps * transition_bytes(settings.spaces, settings.prioritized)


def transition_bytes(spaces: Spaces, prioritized: bool) -> int:
    stored = frame_bytes(spaces) // (_BEST_IMAGE_RATIO if spaces.is_image else _BEST_VECTOR_RATIO)
    return stored + _INDEX_BYTES + _PRIORITY_BYTES * prioritized
