"""Data-parallel learning. All learners hold the same state and see the same batches; each computes its own rows."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
import torch.distributed as distributed
from torch import Tensor

from ..core.errors import RunError


class LearnerLost(RunError):
    """Another learner died or fell silent, in the middle of a round."""


class Team:
    """A team of one, the default, communicates nothing."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank, self.size = rank, size

    def rows(self, count: int) -> slice:
        """This learner's part of a batch."""
        return slice(self.rank * count // self.size, (self.rank + 1) * count // self.size)

    def share(self, count: int) -> float:
        rows = self.rows(count)
        return float((rows.stop - rows.start) / count)

    def sum(self, own: Tensor) -> Tensor:
        """Over all learners, in place."""
        if self.size > 1:
            with communicating():
                distributed.all_reduce(own)
        return own

    def average(self, means: Sequence[Tensor], count: int) -> None:
        """Turns means over each learner's rows into means over all `count` rows, in place."""
        if self.size == 1:
            return
        flat = self.sum(torch.cat([mean.flatten() for mean in means]).mul_(self.share(count)))
        for mean, part in zip(means, flat.split([mean.numel() for mean in means]), strict=True):
            mean.copy_(part.view(mean.shape))

    def joined(self, own: Tensor, count: int) -> Tensor:
        """All `count` rows, from each learner's own. No gradient flows back."""
        if self.size == 1:
            return own.detach()
        whole = own.new_zeros(count, *own.shape[1:])
        whole[self.rows(count)] = own.detach()
        return self.sum(whole)

    def broadcast(self, tensor: Tensor) -> None:
        """Gives every learner the first one's content."""
        with communicating():
            distributed.broadcast(tensor, 0)


@contextlib.contextmanager
def communicating() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise LearnerLost(f"lost touch with another learner ({str(error).splitlines()[0]:.200})") from None
