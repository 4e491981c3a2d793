"""Runs a policy on a group's arrays, and carries its state from step to step."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

from ..core.errors import InputError
from ..core.protocols import ActingPolicy, PolicyOutput, Progress, Tensors, TimeStep
from ..core.spaces import Array, Spaces, allows, masks_of
from ..core.stopwatch import timing
from ..networks.observations import named_parts
from ..networks.torch_state import TorchStream, acting
from .acting_network import GraphPolicy
from .gpu import GpuPolicy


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
        self.policy = policy
        self._spaces = spaces
        self._budget = budget
        with acting():
            saved = {name: torch.tensor(array) for name, array in state.items()}
            self.state = saved or policy.initial_state(batch_size)

    def __call__(self, inputs: Inputs) -> PolicyOutput:
        return self._act(inputs, Progress(inputs.agent_steps, self._budget))

    def begin(self, inputs: Inputs) -> bool:
        """Starts what part of the next step can run in the background, and says whether there is any."""
        if not isinstance(self.policy, GpuPolicy):
            return False
        with timing("inference"), acting():
            return self.policy.begin(self.time_step(inputs), self.state, Progress(inputs.agent_steps, self._budget))

    def time_step(self, inputs: Inputs) -> TimeStep:
        observations, first, actions, rewards, _ = inputs
        return TimeStep(
            named_parts(torch.from_numpy(observations), self._spaces),
            torch.from_numpy(first),
            torch.from_numpy(actions),
            None if rewards is None else torch.from_numpy(rewards),
        )

    def state_arrays(self) -> dict[str, Array]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.state.items()}

    def _act(self, inputs: Inputs, at: Progress) -> PolicyOutput:
        with acting():  # only here, as an environment may take gradients
            output = self.policy.act(self.time_step(inputs), self.state, at)
        if output.state.keys() != self.state.keys():
            raise InputError(
                f"{type(self.policy).__name__} was given a state with the keys {sorted(self.state)}, and returned "
                f"{sorted(output.state)}; a policy has to return the keys of its initial_state"
            )
        if self._spaces.masked:
            self._check_allowed(inputs, output)
        self.state = output.state
        return output

    def _check_allowed(self, inputs: Inputs, output: PolicyOutput) -> None:
        if not allows(masks_of(inputs.observations[:, -1], self._spaces), output.actions, self._spaces).all():
            raise InputError(
                f"{type(self.policy).__name__} chose an action that the mask forbids; under env.action_mask a policy "
                'has to obey step.observation["action_mask"], as with joyride.masked'
            )


class EpisodeInference(Inference):
    """For episodes outside training, in which the run's progress stands still."""

    def __init__(
        self,
        make_policy: Callable[[], ActingPolicy],
        spaces: Spaces,
        at: Progress,
        stream: TorchStream,
        batch_size: int = 1,
    ) -> None:
        """torch draws from `stream`."""
        self._at = at
        self._stream = stream
        with stream.drawing():
            super().__init__(make_policy(), spaces, batch_size, {})

    def __call__(self, inputs: Inputs) -> PolicyOutput:
        if isinstance(self.policy, GraphPolicy):  # which is built in, and so draws only from NumPy
            return self._act(inputs, self._at)
        with self._stream.drawing():
            return self._act(inputs, self._at)


class Greedy(ActingPolicy):
    """Always takes the `action` of another policy's outputs."""

    def __init__(self, policy: ActingPolicy) -> None:
        self._policy = policy

    def initial_state(self, batch_size: int) -> Tensors:
        return self._policy.initial_state(batch_size)

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        return self._policy.outputs(step, state)

    def act(self, step: TimeStep, state: Tensors, at: Progress) -> PolicyOutput:
        outputs, state = self.outputs(step, state)
        return PolicyOutput(outputs["action"].numpy(), state=state)
