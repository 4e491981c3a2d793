"""The two usual policies: sampling from a distribution, and ε-greedy."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from ..core.protocols import (
    Draws,
    Observation,
    PolicyContext,
    PolicyOutput,
    Progress,
    SplitPolicy,
    Tensors,
    TimeStep,
)
from ..core.spaces import Array, random_allowed
from ..networks.actor_critic import ActorCritic
from ..networks.distributions import categorical, from_outputs
from ..networks.observations import masked
from ..networks.torso import Torso


class Sampling(SplitPolicy):
    """Samples from an actor-critic's policy. In training, its extras are `log_probs` and `values`."""

    def __init__(self, network: ActorCritic, context: PolicyContext, random_env_steps: int = 0) -> None:
        self._network = network
        self._context = context
        self._torso = _recurrent_torso(network)
        self._random_steps = 0 if context.evaluation else random_env_steps * context.env_count

    def initial_state(self, batch_size: int) -> Tensors:
        return self._torso.initial_state(batch_size) if self._torso else {}

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        observation, state = _unrolled(self._torso, step, state)
        policy, values = self._network(observation)
        heads = {"value": values} if values.ndim == 1 else {"value": values[:, 0], "values": values}
        return {"action": policy.mode(), **policy.outputs(), **heads}, state

    def forward(self, step: TimeStep, state: Tensors, noise: Tensors) -> tuple[Tensors, Tensors]:
        """Without the outputs that sampling does not read, which a graph then leaves out."""
        outputs, state = self.outputs(step, state)
        unread = ("action", "value", "values") if self._context.evaluation else ("action",)
        return {name: output for name, output in outputs.items() if name not in unread}, state

    def draw(self, step: TimeStep, at: Progress) -> Draws:
        return Draws({}, functools.partial(self._sample, step, at))

    def _sample(self, step: TimeStep, at: Progress, outputs: Tensors) -> PolicyOutput:
        parts = self._context.spaces.action_parts
        policy = from_outputs(outputs, parts)
        if at.agent_steps < self._random_steps:
            policy = categorical(masked(torch.zeros_like(outputs["log_probs"]), step.observation), parts)
        if evaluation := self._context.evaluation:  # from which nothing learns
            return PolicyOutput(policy.mode().numpy() if evaluation.greedy else policy.sample(self._context.rng))
        actions = policy.sample(self._context.rng)
        log_probs = policy.log_prob(torch.from_numpy(actions))
        values = outputs.get("values", outputs["value"])
        return PolicyOutput(actions, {"log_probs": log_probs.numpy(), "values": values.numpy()})


class EpsilonGreedy(SplitPolicy):
    """Takes a random action with probability ε, and otherwise the one with the highest Q-value. Both obey a mask.

    `epsilon` gives one value, or one for each environment. Evaluation uses `eval.epsilon` instead. If the network
    may be recurrent, give it or its `torso`.
    """

    def __init__(
        self,
        q_values: Callable[[Observation], Tensor],
        epsilon: Callable[[Progress], float | Array],
        context: PolicyContext,
        torso: nn.Module | None = None,
    ) -> None:
        self._q_values = q_values
        self._epsilon = epsilon
        self.context = context
        self._torso = _recurrent_torso(torso)

    def initial_state(self, batch_size: int) -> Tensors:
        return self._torso.initial_state(batch_size) if self._torso else {}

    def outputs(self, step: TimeStep, state: Tensors) -> tuple[Tensors, Tensors]:
        observation, state = _unrolled(self._torso, step, state)
        q_values = masked(self._q_values(observation), step.observation)
        return {"action": q_values.argmax(1), "q_values": q_values}, state

    def draw(self, step: TimeStep, at: Progress) -> Draws:
        explores, random_actions = self.explore(step, at)
        if explores.all():  # saves the forward pass
            return Draws(None, lambda _: PolicyOutput(random_actions))

        def choose(outputs: Tensors) -> PolicyOutput:
            return PolicyOutput(np.where(explores, random_actions, outputs["action"].numpy()))

        return Draws(self.noise(), choose)

    def noise(self) -> Tensors:
        """The random inputs of `forward`."""
        return {}

    def explore(self, step: TimeStep, at: Progress) -> tuple[Array, Array]:
        """Whether each environment explores, and its action if so."""
        context = self.context
        count = len(context.envs)
        epsilon = context.evaluation.epsilon if context.evaluation else self._epsilon(at)
        explores = context.rng.random(count) < epsilon
        if context.spaces.masked:
            return explores, random_allowed(context.rng, step.observation["action_mask"].numpy(), context.spaces)
        return explores, context.rng.integers(context.spaces.action_count, size=count)


def _recurrent_torso(network: nn.Module | None) -> Torso | None:
    """The recurrent torso that a network is, or holds."""
    if network is None:
        return None
    return next((module for module in network.modules() if isinstance(module, Torso) and module.is_recurrent), None)


def _unrolled(torso: Torso | None, step: TimeStep, state: Tensors) -> tuple[Observation, Tensors]:
    """What to give the network, and the next state."""
    if torso is None:
        return step.observation, state
    observation, changed = torso.unroll(step.with_state(state))
    return observation, state | changed
