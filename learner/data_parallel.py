"""Data-parallel learning. All ranks hold the same state, and each computes its shard of a batch."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as distributed
from torch import Tensor

from ..core.errors import InputError, StateLost
from ..core.spaces import Array
from ..core.stopwatch import timing


class LearnerLost(StateLost):
    """Another learner died or stopped answering, in the middle of a round."""


class Rows(NamedTuple):
    """Of a batch. Where it holds sequences, each counts as one."""

    total: int  # over all ranks
    own: Array | slice  # this rank's among them


class DataParallel:
    """With one rank, the default, nothing is communicated."""

    def __init__(self, rank: int = 0, size: int = 1) -> None:
        self.rank = rank
        self.size = size

    def shard(self, batch_size: int, rank: int | None = None) -> slice:
        """A rank's rows of a batch; by default this rank's."""
        if batch_size < self.size:
            raise InputError(f"layout.learners is above the {batch_size} samples of a batch")
        rank = self.rank if rank is None else rank
        return slice(rank * batch_size // self.size, (rank + 1) * batch_size // self.size)

    def rows(self, batch_size: int) -> Rows:
        return Rows(batch_size, self.shard(batch_size))

    def share(self, batch_size: int) -> float:
        rows = self.shard(batch_size)
        return float((rows.stop - rows.start) / batch_size)

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """Sums over the ranks, in place."""
        if self.size > 1:
            _run(distributed.all_reduce, tensor)
        return tensor

    def average(self, means: Sequence[Tensor], batch_size: int) -> None:
        """Turns means over each rank's shard into means over the batch, in place."""
        if self.size == 1:
            return
        flat = self.all_reduce(torch.cat([mean.flatten() for mean in means]).mul_(self.share(batch_size)))
        for mean, part in zip(means, flat.split([mean.numel() for mean in means]), strict=True):
            mean.copy_(part.view(mean.shape))

    def all_gather(self, shard: Tensor, batch_size: int, rows: Tensor | None = None) -> Tensor:
        """All rows of a batch, from each rank's shard, or each rank's `rows`. No gradient flows back."""
        if self.size == 1:
            return shard.detach()
        batch = shard.new_zeros(batch_size, *shard.shape[1:])
        batch[self.shard(batch_size) if rows is None else rows] = shard.detach()
        return self.all_reduce(batch)

    def rebalance(self, held: Tensor, counts: Sequence[int]) -> Tensor:
        """This rank's shard of a batch, of which each rank in turn holds `counts` rows."""
        holding = [slice(*edges) for edges in itertools.pairwise(itertools.accumulate(counts, initial=0))]
        shards = [self.shard(sum(counts), rank) for rank in range(self.size)]
        if holding == shards:
            return held
        sent = [_overlap(holding[self.rank], shard) for shard in shards]
        received = [_overlap(rows, shards[self.rank]) for rows in holding]
        shard = held.new_empty(sum(received), *held.shape[1:])
        _run(distributed.all_to_all_single, shard, held, received, sent)
        return shard

    def all_gather_json(self, data: Any) -> list[Any]:
        """Each rank's plain data, which may differ in size."""
        if self.size == 1:
            return [data]
        text = json.dumps(data).encode()
        longest = int(self.all_gather(torch.tensor([len(text)]), self.size).max())
        rows = self.all_gather(torch.tensor([list(text.ljust(longest))], dtype=torch.uint8), self.size)
        return [json.loads(bytes(row)) for row in rows.tolist()]

    def scatter(self, messages: Sequence[bytes]) -> None:
        """On rank 0: sends each other rank its message, which that has to `receive`."""
        with communicating():
            for rank, message in enumerate(messages, 1):
                distributed.send(torch.tensor([len(message)]), rank)
                if message:
                    distributed.send(torch.frombuffer(bytearray(message), dtype=torch.uint8), rank)

    def receive(self) -> bytes:
        with communicating():
            length = torch.tensor([0])
            distributed.recv(length, 0)
            message = torch.empty(int(length), dtype=torch.uint8)
            if len(message):
                distributed.recv(message, 0)
        return message.numpy().tobytes()


def _run(collective: Callable[..., Any], *arguments: Any) -> None:
    """NCCL times out only in `wait`, which torch does not call for a synchronous collective."""
    with communicating():
        collective(*arguments, async_op=True).wait()


def _overlap(a: slice, b: slice) -> int:
    return int(max(0, min(a.stop, b.stop) - max(a.start, b.start)))


@contextlib.contextmanager
def communicating() -> Iterator[None]:
    try:
        with timing("transfer"):
            yield
    except RuntimeError as error:
        raise LearnerLost(f"lost touch with another learner ({str(error).splitlines()[0]:.200})") from None
