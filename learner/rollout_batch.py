"""The `RolloutBatch` that algorithms are given: a round's arrays, and this rank's shard of each batch."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core import seeds
from ..core.errors import InputError
from ..core.experience import Rollout
from ..core.protocols import Columns, Observation, Tensors, TimeStep
from ..core.spaces import Array, Spaces
from ..networks.observations import named_parts
from ..networks.torch_state import eval_mode
from ..networks.weights import to_numpy
from .context import Context
from .rollout_frames import AllFrames, Positions, ShardedFrames, stacks


class _NextObservations(dict[str, Tensor]):
    """As a column, it stands for each batch's own rows, which are taken from the frames anew."""


class DeviceRollout:
    """`core.protocols.RolloutBatch` says what its fields and methods are. Its units are steps."""

    def __init__(
        self, rollout: Rollout, round_index: int, spaces: Spaces, context: Context, ranks: Array | None = None
    ) -> None:
        """With `ranks`, the rollout has the frames of only those environments for which it names this rank."""
        self.actions = rollout.actions
        self.rewards = rollout.rewards
        self.episode_over = rollout.episode_over
        self.discounts = np.float32(context.gamma) * ~rollout.terminated
        self.first = rollout.first
        self.extras = rollout.extras
        self.policy_state = rollout.policy_state
        self.previous_actions = rollout.previous_actions
        self.previous_rewards = rollout.previous_rewards

        self._rollout = rollout
        self._spaces = spaces
        self._context = context
        self._rng = seeds.generator(context.seed, seeds.Stream.MINIBATCHES, round_index)
        index = self._index_by_unit(rollout.index)
        self._units = len(index)
        if ranks is None:
            self.frames = AllFrames(rollout.frames, index, context)
        else:
            self.frames = ShardedFrames(rollout.frames, index, context, ranks, np.arange(self._units) % len(ranks))

    @torch.no_grad()
    def next_values(self, values: Array, value_of: Callable[[Observation], Tensor]) -> Array:
        device = self._context.device
        network = self._context.network
        steps = self._bootstrap_steps()
        # These few must not move a batch norm. Their number varies, and each would be compiled anew.
        with eval_mode(network), device.eager():
            bootstrap_values = self.frames.values(steps[1], lambda held: value_of(self._next_observation(steps, held)))
        next_values = np.roll(values, -1, axis=0)
        next_values[steps] = to_numpy(bootstrap_values)
        return next_values

    def minibatches(
        self, columns: Columns, epochs: int, size: int, standardize: Collection[str] = ()
    ) -> Iterator[tuple[Observation, dict[str, Any]]]:
        count = self._minibatch_count(size)
        arrays, following = _split(columns)
        uploaded = self._uploaded(arrays)
        orders = [self._rng.permutation(self._units) for _ in range(epochs)]
        for units, own, stacks_of in self.frames.minibatches(orders, count):
            minibatch = {name: column[units] for name, column in uploaded.items()}
            next_parts = {name: named_parts(stacks_of(self._next_index), self._spaces) for name in following}
            observation = self._observation(stacks_of(None), own, units)
            yield observation, self._sharded(minibatch, standardize, own) | next_parts

    def observations(self) -> Observation:
        return self._observation(self.frames.own_stacks(), self.frames.own_units())

    def next_observations(self) -> Observation:
        return _NextObservations(named_parts(self.frames.own_stacks(self._next_index), self._spaces))

    def tensors(self, columns: Columns, standardize: Collection[str] = ()) -> dict[str, Any]:
        arrays, following = _split(columns)
        return self._sharded(self._uploaded(arrays), standardize, self.frames.own_units()) | following

    def arrays(self, *tensors: Tensor) -> list[Array]:
        return list(self._gathered(torch.stack(tensors, 1)).T.reshape(len(tensors), *self.rewards.shape))

    @functools.cached_property
    def _next_index(self) -> Tensor:
        return self._context.device.upload(self._index_by_unit(self._rollout.next_index))

    def _gathered(self, own: Tensor) -> Array:
        return to_numpy(self.frames.gathered(own))

    def _index_by_unit(self, index: Array) -> Array:
        return index.reshape(self.rewards.size, 1, -1)

    def _minibatch_count(self, size: int) -> int:
        return -(-self._units // size)

    def _bootstrap_steps(self) -> tuple[Array, ...]:
        return self._rollout.bootstraps.nonzero()

    def _next_observation(self, steps: tuple[Array, ...], held: Array | slice) -> Observation:
        index = self._context.device.upload(self._rollout.next_index[steps][held])
        return named_parts(stacks(self.frames.tensor, index), self._spaces)

    def _observation(self, observations: Tensor, own: Positions, units: Tensor | None = None) -> Observation:
        """Of this rank's part of `units`, or of all units."""
        return named_parts(observations, self._spaces)

    def _sharded(self, batch: Tensors, standardize: Collection[str], own: Positions) -> Tensors:
        """Statistics are those of the whole batch, so the number of ranks does not change them."""
        batch = batch | {name: self._standardized(batch[name]) for name in standardize}
        return {name: self._rows(column[own]) for name, column in batch.items()}

    def _standardized(self, column: Tensor) -> Tensor:
        return standardized(self._rows(column)).view(column.shape)

    def _uploaded(self, columns: Mapping[str, Array]) -> Tensors:
        for name, column in columns.items():
            if column.shape[:2] != self.rewards.shape:
                raise InputError(f"the column {name!r} is {column.shape}, but the rollout is {self.rewards.shape}")
        return {name: self._by_unit(tensor) for name, tensor in self._on_device(columns).items()}

    def _on_device(self, arrays: Mapping[str, Array]) -> Tensors:
        return dict(zip(arrays, self._context.device.upload_all(list(arrays.values())), strict=True))

    def _by_unit(self, column: Tensor) -> Tensor:
        return column.flatten(0, 1)

    def _rows(self, units: Tensor) -> Tensor:
        return units


def _split(columns: Columns) -> tuple[dict[str, Array], dict[str, Observation]]:
    """The arrays, and the next observations."""
    following = {name: column for name, column in columns.items() if isinstance(column, Mapping)}
    for name, column in following.items():
        if not isinstance(column, _NextObservations):
            raise InputError(f"the column {name!r} is a dict; a column is an array, or rollout.next_observations()")
    return {name: column for name, column in columns.items() if not isinstance(column, Mapping)}, following


def standardized(values: Tensor) -> Tensor:
    return values if len(values) < 2 else (values - values.mean()) / (values.std() + 1e-8)


class SequenceRollout(DeviceRollout):
    """Its units are sequences, and a batch's size counts those. Row b T + t is step t of sequence b."""

    def __init__(
        self, rollout: Rollout, round_index: int, spaces: Spaces, context: Context, ranks: Array | None = None
    ) -> None:
        super().__init__(rollout, round_index, spaces, context, ranks)
        self._steps = len(self.rewards)
        inputs = {"first": self.first, "actions": self.previous_actions, "rewards": self.previous_rewards}
        self._inputs = list(self._uploaded(inputs).values())
        self._state = self._on_device(rollout.policy_state)

    def arrays(self, *tensors: Tensor) -> list[Array]:
        return list(self._gathered(torch.stack(tensors, 1).unflatten(0, (-1, self._steps))).T)

    def _index_by_unit(self, index: Array) -> Array:
        return index.swapaxes(0, 1)

    def _minibatch_count(self, size: int) -> int:
        if size < self._steps:
            raise InputError(f"a minibatch of {size} steps cannot hold a rollout of {self._steps} (algo.rollout_steps)")
        return -(-self._units // (size // self._steps))

    def _bootstrap_steps(self) -> tuple[Array, ...]:
        return self._rollout.bootstraps.T.nonzero()[::-1]  # in the order of the rollout's `bootstrap_states`

    def _next_observation(self, steps: tuple[Array, ...], held: Array | slice) -> Observation:
        """Sequences of one step, from the states that the actors had."""
        rollout = self._rollout
        observation = super()._next_observation(steps, held)
        actions, rewards = self._context.device.upload_all([rollout.actions[steps][held], rollout.rewards[steps][held]])
        step = TimeStep(observation, torch.zeros_like(rewards, dtype=torch.bool), actions, rewards)
        return step.with_state(self._on_device({name: part[held] for name, part in rollout.bootstrap_states.items()}))

    def _observation(self, observations: Tensor, own: Positions, units: Tensor | None = None) -> Observation:
        envs = own if units is None else units[own]
        inputs = (self._rows(column[envs]) for column in self._inputs)
        state = {name: part[envs] for name, part in self._state.items()}
        return TimeStep(super()._observation(observations, own), *inputs).with_state(state)

    def _by_unit(self, column: Tensor) -> Tensor:
        return column.transpose(0, 1).contiguous()

    def _rows(self, units: Tensor) -> Tensor:
        return units.flatten(0, 1)
