"""A rollout's frames on the device, and this rank's observations of each batch.

Batches are made of units. A unit is a step or, for a recurrent algorithm, an environment's sequence of steps.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..core.spaces import Array
from .context import Context
from .data_parallel import Rows

Positions: TypeAlias = Tensor | slice  # of this rank's units in a batch
Stacks: TypeAlias = Callable[[Tensor | None], Tensor]


class AllFrames:
    """Every rank holds every frame."""

    def __init__(self, frames: Array, index: Array, context: Context) -> None:
        """`index` is [units, steps, stack]."""
        self._context = context
        self.tensor, self._index = context.device.upload_all([frames, index])
        self.rows = context.parallel.rows(len(index))  # of the batch that was last taken

    def own_units(self) -> Positions:
        """In the batch of all units."""
        return self._start_batch(len(self._index))

    def own_stacks(self, index: Tensor | None = None) -> Tensor:
        """`index` names other frames than the observations' for each unit."""
        return self._rows_of(self.own_units(), index)

    def gathered(self, own: Tensor) -> Tensor:
        """Takes a value for each of `own_units`, and gives those of all units. The current batch stays as it is."""
        return self._context.parallel.all_gather(own, len(self._index))

    def minibatches(self, orders: Sequence[Array], count: int) -> Iterator[tuple[Tensor, Positions, Stacks]]:
        """Splits each order of the units. Gives a minibatch's units, this rank's among them, and their `own_stacks`."""
        for order in self._context.device.upload_all(orders):
            for units in order.tensor_split(count):
                own = self._start_batch(len(units))
                yield units, own, functools.partial(self._rows_of, units[own])

    def values(self, envs: Array, values_of: Callable[[Array | slice], Tensor]) -> Tensor:
        """One for each entry of `envs`. `values_of` is asked for the entries whose frames this rank holds."""
        return values_of(slice(None))

    def update_input_statistics(self) -> None:
        self._context.update_input_statistics(self.tensor)

    def _start_batch(self, size: int) -> slice:
        self.rows = self._context.parallel.rows(size)
        return self._context.parallel.shard(size)

    def _stacks(self, units: Tensor | slice, index: Tensor | None) -> Tensor:
        return stacks(self.tensor, (self._index if index is None else index)[units])

    def _rows_of(self, units: Tensor | slice, index: Tensor | None) -> Tensor:
        return self._stacks(units, index).flatten(0, 1)


class ShardedFrames(AllFrames):
    """Each rank holds the frames of some environments, and computes their units.

    Batches are those that a single learner would draw. Where one has more of a rank's units than that rank's shard
    holds, the surplus goes to its neighbours, so shards keep the sizes that a compiled update was made for.
    """

    def __init__(self, frames: Array, index: Array, context: Context, ranks: Array, envs: Array) -> None:
        """`ranks` says who holds each environment, and `envs` which environment each unit is of."""
        super().__init__(frames, index, context)
        self._ranks = ranks
        self._holders = ranks[envs]
        self._own = self._positions(self._holders)
        self._all_rows = self.rows

    def own_units(self) -> Positions:
        self.rows = self._all_rows
        return self._own

    def own_stacks(self, index: Tensor | None = None) -> Tensor:
        self.own_units()
        return self._rebalanced(np.arange(len(self._holders)), index)

    def gathered(self, own: Tensor) -> Tensor:
        return self._context.parallel.all_gather(own, len(self._holders), self._own)

    def minibatches(self, orders: Sequence[Array], count: int) -> Iterator[tuple[Tensor, Positions, Stacks]]:
        for order in orders:
            for units in np.array_split(order, count):
                uploaded = self._context.device.upload(units)
                own = self._positions(self._holders[units])
                yield uploaded, own, functools.partial(self._rebalanced, units)

    def values(self, envs: Array, values_of: Callable[[Array | slice], Tensor]) -> Tensor:
        parallel = self._context.parallel
        held = np.flatnonzero(self._ranks[envs] == parallel.rank)
        return parallel.all_gather(values_of(held), len(envs), self._context.device.upload(held))

    def update_input_statistics(self) -> None:
        self._context.update_input_statistics(self.tensor, self._context.parallel.all_reduce)

    def _positions(self, holders: Array) -> Tensor:
        """Starts a batch whose units those ranks hold."""
        own = np.argsort(holders, kind="stable")[self._context.parallel.shard(len(holders))]
        self.rows = Rows(len(holders), own)
        return self._context.device.upload(own)

    def _rebalanced(self, units: Array, index: Tensor | None) -> Tensor:
        parallel = self._context.parallel
        holders = self._holders[units]
        held = self._stacks(self._context.device.upload(units[holders == parallel.rank]), index)
        return parallel.rebalance(held, np.bincount(holders, minlength=parallel.size).tolist()).flatten(0, 1)


def stacks(frames: Tensor, index: Tensor) -> Tensor:
    """`frames[index]`, by whole rows, which is several times faster."""
    return torch.index_select(frames, 0, index.flatten()).view(*index.shape, *frames.shape[1:])
