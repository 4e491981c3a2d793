"""The `RolloutBatch` of a recurrent algorithm. Minibatches and ranks get whole environments."""

from collections.abc import Collection, Iterator, Mapping

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.experience import Rollout
from ..core.protocols import Observation, Tensors, TimeStep
from ..core.spaces import Array, Spaces
from .context import Context
from .rollout_batch import DeviceRollout, sharded


class SequenceRollout(DeviceRollout):
    """Row b T + t is step t of environment b. The context's batch size counts sequences."""

    def __init__(self, rollout: Rollout, round_index: int, spaces: Spaces, context: Context) -> None:
        super().__init__(rollout, round_index, spaces, context)
        self._steps, self._envs = rollout.rewards.shape
        context.batch_size = self._envs
        inputs = {"first": self.first, "actions": self.previous_actions, "rewards": self.previous_rewards}
        self._inputs = list(self._uploaded({"index": rollout.index} | inputs).values())
        self._state = self._on_device(rollout.policy_state)

    def minibatches(
        self, columns: Mapping[str, Array], epochs: int, size: int, standardize: Collection[str] = ()
    ) -> Iterator[tuple[Observation, Tensors]]:
        if size < self._steps:
            raise InputError(f"a minibatch of {size} steps cannot hold a rollout of {self._steps} (algo.rollout_steps)")
        uploaded = self._uploaded(columns)
        for order in self._context.device.upload_all([self._rng.permutation(self._envs) for _ in range(epochs)]):
            for envs in order.tensor_split(-(-self._envs // (size // self._steps))):
                shard = self._shard(len(envs))
                minibatch = {name: self._of(envs, column) for name, column in uploaded.items()}
                yield self._sequences(envs[shard]), sharded(minibatch, standardize, self._rows_of(shard))

    def observations(self) -> Observation:
        return self._sequences(self._shard(self._envs))

    def tensors(self, columns: Mapping[str, Array], standardize: Collection[str] = ()) -> Tensors:
        return sharded(self._uploaded(columns), standardize, self._rows_of(self._shard(self._envs)))

    def arrays(self, *tensors: Tensor) -> list[Array]:
        own = torch.stack(tensors, 1).unflatten(0, (-1, self._steps))
        return list(self._context.parallel.all_gather(own, self._envs).cpu().numpy().T)

    def _bootstrap_steps(self) -> tuple[Array, ...]:
        return self._rollout.bootstraps.T.nonzero()[::-1]  # in the order of the rollout's `bootstrap_states`

    def _next_observation(self, steps: tuple[Array, ...]) -> Observation:
        """Sequences of one step, from the states that the actors had."""
        rollout = self._rollout
        actions, rewards = self._context.device.upload_all([rollout.actions[steps], rollout.rewards[steps]])
        step = TimeStep(super()._next_observation(steps), torch.zeros_like(rewards, dtype=torch.bool), actions, rewards)
        return step.with_state(self._on_device(rollout.bootstrap_states))

    def _sequences(self, envs: Tensor | slice) -> Observation:
        index, *rest = (self._of(envs, column) for column in self._inputs)
        state = {name: part[envs] for name, part in self._state.items()}
        return TimeStep(self._observation(index), *rest).with_state(state)

    def _of(self, envs: Tensor | slice, rows: Tensor) -> Tensor:
        return rows.unflatten(0, (self._envs, self._steps))[envs].flatten(0, 1)  # type: ignore[no-any-return]

    def _rows_of(self, envs: slice) -> slice:
        return slice(envs.start * self._steps, envs.stop * self._steps)

    def _rows(self, column: Tensor) -> Tensor:
        return column.transpose(0, 1).flatten(0, 1)
