"""Runs a policy on a group's arrays, and carries its state from step to step."""

from collections.abc import Mapping
from typing import NamedTuple

import torch

from ..core.protocols import ActingPolicy, PolicyOutput, Progress, TimeStep
from ..core.spaces import Array, Spaces
from ..networks.observations import named_parts


class Inputs(NamedTuple):
    """A `TimeStep` as arrays, with the number of agent steps that the run has taken."""

    observations: Array
    first: Array
    previous_actions: Array
    previous_rewards: Array | None
    agent_steps: int


class Inference:
    def __init__(
        self, policy: ActingPolicy, spaces: Spaces, batch_size: int, state: Mapping[str, Array], budget: int = 1
    ) -> None:
        """An empty `state` means the policy's initial state."""
        self.policy, self._spaces, self._budget = policy, spaces, budget
        self.state = {name: torch.tensor(array) for name, array in state.items()} or policy.initial_state(batch_size)

    def __call__(self, inputs: Inputs) -> PolicyOutput:
        output = self.policy.act(self.time_step(inputs), self.state, Progress(inputs.agent_steps, self._budget))
        self.state = output.state
        return output

    def time_step(self, inputs: Inputs) -> TimeStep:
        observations, first, actions, rewards, _ = inputs
        return TimeStep(
            named_parts(torch.from_numpy(observations), self._spaces),
            torch.from_numpy(first),
            torch.from_numpy(actions),
            None if rewards is None else torch.from_numpy(rewards),
        )

    def state_arrays(self) -> dict[str, Array]:
        return {name: tensor.numpy().copy() for name, tensor in self.state.items()}
