"""Optimisers."""

from collections.abc import Iterable

import torch
from torch import nn

from joyride.core.config import AlgoConfig
from joyride.core.experience import State


class TensorFlowRMSProp(torch.optim.Optimizer):
    """RMSProp as TensorFlow 1 had it, and as A2C was tuned with: ε inside the root, and the mean square starting at 1.
    torch's own takes far larger first steps."""

    DECAY = 0.99

    def __init__(self, parameters: Iterable[nn.Parameter], eps: float, start: float = 1.0) -> None:
        super().__init__(parameters, {"lr": 0.0, "eps": eps, "start": start})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                state, gradient = self.state[parameter], parameter.grad
                if gradient is None:
                    continue
                if not state:
                    state["mean_square"] = torch.full_like(parameter, group["start"])
                state["mean_square"].mul_(self.DECAY).addcmul_(gradient, gradient, value=1 - self.DECAY)
                parameter.addcdiv_(gradient, state["mean_square"].add(group["eps"]).sqrt_(), value=-group["lr"])


def build_optimizer(config: AlgoConfig, network: nn.Module) -> torch.optim.Optimizer:
    """The learning rate is set before each update."""
    if config.optimizer == "rmsprop":
        return TensorFlowRMSProp(network.parameters(), config.optimizer_eps, config.rmsprop_start)
    return torch.optim.Adam(network.parameters(), 0.0, config.adam_betas, config.optimizer_eps, fused=True)


def export_moments(optimizer: torch.optim.Optimizer, network: nn.Module) -> State:
    return {
        name: {key: value.cpu().numpy().copy() for key, value in optimizer.state[parameter].items()}
        for name, parameter in network.named_parameters()
    }


def load_moments(optimizer: torch.optim.Optimizer, network: nn.Module, moments: State) -> None:
    for name, parameter in network.named_parameters():
        # Fused Adam walks memory in order, so each moment must be laid out as its parameter is.
        optimizer.state[parameter] = {
            key: torch.empty_like(parameter).copy_(torch.tensor(array))
            if array.shape == parameter.shape
            else torch.tensor(array, device=parameter.device)
            for key, array in moments[name].items()
        }
