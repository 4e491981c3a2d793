"""A network with a policy head and a value head."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..core.protocols import Observation
from ..core.sections import NetConfig
from ..core.spaces import Spaces
from .distributions import Distribution, Gaussian, categorical
from .initialization import with_init
from .observations import masked
from .torso import Torso

_POLICY_GAIN = 0.01  # so that the first policy is close to uniform


class ActorCritic(Torso):
    def __init__(self, net: NetConfig, spaces: Spaces, value_heads: int = 1) -> None:
        """The first value head is for the environment's rewards."""
        super().__init__(net, spaces)
        self.policy_head = with_init(nn.Linear(self.width, spaces.action_count), _POLICY_GAIN)
        self.value_head = with_init(nn.Linear(self.width, value_heads))
        # Models store it under this name.
        self.deviation = LogStd(net, self.width, spaces.action_count) if spaces.continuous else None

    def forward(self, observation: Observation | Tensor) -> tuple[Distribution, Tensor]:
        """The policy, and values [B] or [B, value_heads], in float32."""
        observation = self.parts_of(observation)
        policy_features, value_features = self.towers(observation)
        output = self.policy_head(policy_features).float()
        if self.deviation is None:
            policy: Distribution = categorical(masked(output, observation), self.spaces.action_parts)
        else:
            policy = Gaussian(output, self.deviation(policy_features).expand_as(output))
        return policy, self.value_head(value_features).float().squeeze(-1)

    def values(self, observation: Observation) -> Tensor:
        return self(observation)[1]  # type: ignore[no-any-return]


class LogStd(nn.Module):
    """The logarithm of a Gaussian policy's std: fixed, learned, or a function of the observation."""

    undecayed = True

    def __init__(self, net: NetConfig, width: int, size: int) -> None:
        super().__init__()
        start = torch.full((size,), math.log(net.std_start))
        # Models store it under this name.
        self.log_deviation = nn.Parameter(start) if net.std == "learned" else nn.Buffer(start, persistent=False)
        self.head = with_init(nn.Linear(width, size), _POLICY_GAIN) if net.std == "state" else None
        self._floor = -math.inf if net.std == "fixed" else math.log(net.std_floor)

    def forward(self, features: Tensor) -> Tensor:
        log_std = self.log_deviation if self.head is None else self.log_deviation + self.head(features).float()
        if log_std.requires_grad and torch.is_grad_enabled():
            return _Floor.apply(log_std, self._floor)  # type: ignore[no-any-return, no-untyped-call]
        return log_std.clamp(min=self._floor)


class _Floor(torch.autograd.Function):
    """`clamp(min=floor)`, except that a value below the floor still gets a gradient that would raise it."""

    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor, floor: float) -> Tensor:
        return values.clamp(min=floor)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
        ctx.save_for_backward(inputs[0])
        ctx.floor = inputs[1]

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None]:
        (values,) = ctx.saved_tensors
        return grad_output * ((values >= ctx.floor) | (grad_output < 0)), None
