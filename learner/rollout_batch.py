"""The `RolloutBatch` that algorithms are given: a round's frames on the device, and this rank's shard of each batch."""

from collections.abc import Callable, Collection, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from ..core import seeds
from ..core.errors import InputError
from ..core.experience import Rollout
from ..core.protocols import Observation, Tensors
from ..core.spaces import Array, Spaces
from ..networks.observations import named_parts
from .context import Context


class DeviceRollout:
    """`core.protocols.RolloutBatch` says what its fields and methods are."""

    def __init__(self, rollout: Rollout, round_index: int, spaces: Spaces, context: Context) -> None:
        self.actions, self.rewards, self.episode_over = rollout.actions, rollout.rewards, rollout.episode_over
        self.discounts = np.float32(context.algo.gamma) * ~rollout.terminated
        self.first, self.extras, self.policy_state = rollout.first, rollout.extras, rollout.policy_state
        self.previous_actions, self.previous_rewards = rollout.previous_actions, rollout.previous_rewards

        self._rollout, self._spaces, self._context, self._count = rollout, spaces, context, rollout.rewards.size
        context.batch_size = self._count
        self._rng = seeds.generator(context.seed, seeds.Stream.MINIBATCHES, round_index)
        self.frames, self._index = context.device.upload_all([rollout.frames, rollout.index.reshape(self._count, -1)])

    @torch.no_grad()
    def next_values(self, values: Array, value_of: Callable[[Observation], Tensor]) -> Array:
        device, network = self._context.device, self._context.network
        steps = self._bootstrap_steps()
        network.eval()  # these few must not move a batch norm
        with device.eager():  # their number varies, and each would be compiled anew
            bootstrap_values = value_of(self._next_observation(steps))
        network.train()
        next_values = np.roll(values, -1, axis=0)
        next_values[steps] = bootstrap_values.cpu().numpy()
        return next_values

    def minibatches(
        self, columns: Mapping[str, Array], epochs: int, size: int, standardize: Collection[str] = ()
    ) -> Iterator[tuple[Observation, Tensors]]:
        uploaded = self._uploaded(columns)
        for order in self._context.device.upload_all([self._rng.permutation(self._count) for _ in range(epochs)]):
            for rows in order.tensor_split(-(-self._count // size)):
                shard = self._shard(len(rows))
                minibatch = {name: column[rows] for name, column in uploaded.items()}
                yield self._observation(self._index[rows[shard]]), sharded(minibatch, standardize, shard)

    def observations(self) -> Observation:
        return self._observation(self._index[self._shard(self._count)])

    def tensors(self, columns: Mapping[str, Array], standardize: Collection[str] = ()) -> Tensors:
        return sharded(self._uploaded(columns), standardize, self._shard(self._count))

    def arrays(self, *tensors: Tensor) -> list[Array]:
        gathered = self._context.parallel.all_gather(torch.stack(tensors, 1), self._count)
        return list(gathered.cpu().numpy().T.reshape(len(tensors), *self.rewards.shape))

    def _bootstrap_steps(self) -> tuple[Array, ...]:
        return self._rollout.bootstraps.nonzero()

    def _next_observation(self, steps: tuple[Array, ...]) -> Observation:
        return self._observation(self._context.device.upload(self._rollout.next_index[steps]))

    def _shard(self, batch_size: int) -> slice:
        self._context.batch_size = batch_size
        return self._context.parallel.shard(batch_size)

    def _observation(self, index: Tensor) -> Observation:
        return named_parts(stacks(self.frames, index), self._spaces)

    def _uploaded(self, columns: Mapping[str, Array]) -> Tensors:
        for name, column in columns.items():
            if column.shape[:2] != self.rewards.shape:
                raise InputError(f"the column {name!r} is {column.shape}, but the rollout is {self.rewards.shape}")
        return {name: self._rows(tensor) for name, tensor in self._on_device(columns).items()}

    def _on_device(self, arrays: Mapping[str, Array]) -> Tensors:
        return dict(zip(arrays, self._context.device.upload_all(list(arrays.values())), strict=True))

    def _rows(self, column: Tensor) -> Tensor:
        return column.flatten(0, 1)


def stacks(frames: Tensor, index: Tensor) -> Tensor:
    """`frames[index]`, by whole rows, which is several times faster."""
    return frames.index_select(0, index.flatten()).view(*index.shape, *frames.shape[1:])


def standardized(values: Tensor) -> Tensor:
    return values if len(values) < 2 else (values - values.mean()) / (values.std() + 1e-8)


def sharded(batch: Tensors, standardize: Collection[str], shard: slice) -> Tensors:
    """Statistics are those of the whole batch, so the number of ranks does not change them."""
    batch = batch | {name: standardized(batch[name]) for name in standardize}
    return {name: column[shard] for name, column in batch.items()}
