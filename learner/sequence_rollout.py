"""The `RolloutBatch` of a recurrent algorithm. Minibatches and ranks get whole environments."""

import torch
from torch import Tensor

from ..core.errors import InputError
from ..core.experience import Rollout
from ..core.protocols import Observation, TimeStep
from ..core.spaces import Array, Spaces
from .context import Context
from .rollout_batch import DeviceRollout
from .rollout_frames import Positions


class SequenceRollout(DeviceRollout):
    """Its units are sequences, and the context's batch size counts those. Row b T + t is step t of sequence b."""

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

    def _index_by_unit(self) -> Array:
        return self._rollout.index.swapaxes(0, 1)

    def _minibatch_count(self, size: int) -> int:
        if size < self._steps:
            raise InputError(f"a minibatch of {size} steps cannot hold a rollout of {self._steps} (algo.rollout_steps)")
        return -(-self._units // (size // self._steps))

    def _bootstrap_steps(self) -> tuple[Array, ...]:
        return self._rollout.bootstraps.T.nonzero()[::-1]  # in the order of the rollout's `bootstrap_states`

    def _next_observation(self, steps: tuple[Array, ...], held: Array | slice) -> Observation:
        """Sequences of one step, from the states that the actors had."""
        rollout, observation = self._rollout, super()._next_observation(steps, held)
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
