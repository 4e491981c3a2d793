"""The network of A2C and PPO."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ..config.schema import Config, NetConfig
from ..core.spaces import Spaces
from .distributions import Categorical, Distribution, Gaussian
from .encoders import Observations
from .kernels.sparse_linear import Dense
from .torso import Streams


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


class Deviation(nn.Module):
    """The logarithm of a Gaussian policy's deviation: fixed, learned, or a function of the state."""

    def __init__(self, config: NetConfig, width: int, size: int) -> None:
        super().__init__()
        start = torch.full((size,), math.log(config.deviation_start))
        self.log_deviation = (
            nn.Parameter(start) if config.deviation == "learned" else nn.Buffer(start, persistent=False)
        )
        self.head = Dense(width, size) if config.deviation == "state" else None
        self._log_floor = -math.inf if config.deviation == "fixed" else math.log(config.deviation_floor)

    def forward(self, hidden: Tensor) -> Tensor:
        log_deviation = self.log_deviation if self.head is None else self.log_deviation + self.head(hidden).float()
        if log_deviation.requires_grad:
            return _Floor.apply(log_deviation, self._log_floor)  # type: ignore[no-any-return, no-untyped-call]
        return log_deviation.clamp(min=self._log_floor)


class ActorCritic(Streams):
    def __init__(self, config: Config, spaces: Spaces) -> None:
        super().__init__(config, spaces)
        self.policy_head = Dense(self.width, spaces.action_count)
        self.value_head = nn.Linear(self.width, 1)
        self.deviation = Deviation(config.net, self.width, spaces.action_count) if spaces.continuous else None

    def forward(self, observations: Observations, shifts: Tensor | None = None) -> tuple[Distribution, Tensor]:
        """The policy, and values [B], in float32."""
        hidden, value_hidden = self.streams(observations, shifts)
        output = self.policy_head(hidden).float()
        if self.deviation is None:
            policy: Distribution = Categorical(output.log_softmax(-1))
        else:
            policy = Gaussian(output, self.deviation(hidden).expand_as(output))
        return policy, self.value_head(value_hidden).float().squeeze(-1)
