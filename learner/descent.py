"""A network under gradient descent: what every algorithm's learner is built on."""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor, nn

from joyride.agents.networks import build_network, export_weights, load_weights
from joyride.core.config import Config
from joyride.core.errors import RunError
from joyride.core.experience import State, Weights
from joyride.core.spaces import Spaces
from joyride.learner.device import Device
from joyride.learner.optimizers import build_optimizer


class Diverged(RunError):
    def __init__(self, what: str, updates: int) -> None:
        super().__init__(
            f"training diverged by update {updates:,}: {what} became NaN or infinite. "
            "Those weights were neither published nor saved; try a lower algo.lr"
        )


class Descent:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._config = config
        self.device = Device(config)
        with self.device.computing():
            self.network = build_network(config, spaces, initialize=True).to(self.device.torch)
        self._parameters = list(self.network.parameters())
        self._optimizer = build_optimizer(config.algo, self.network)
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        self.updates = 0

    def step(self, terms: dict[str, Tensor], agent_steps: int) -> None:
        """One update down `terms["loss"]`. Nothing here waits for the device."""
        self._optimizer.param_groups[0]["lr"] = self._config.algo.lr.at(agent_steps, self._config.steps)
        self._optimizer.zero_grad()
        terms["loss"].backward()
        norm = nn.utils.get_total_norm([p.grad for p in self._parameters if p.grad is not None])
        if self._config.algo.max_grad_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self._config.algo.max_grad_norm, norm)
        self._optimizer.step()
        self.updates += 1
        for name, value in (terms | {"grad_norm": norm}).items():
            self._terms[name].append(value.detach())

    def metrics(self) -> dict[str, float]:
        """Means over the updates since the last call."""
        terms, self._terms = self._terms, defaultdict(list)
        if not terms:
            return {}
        means = torch.stack([torch.stack(values).mean() for values in terms.values()]).tolist()
        metrics = dict(zip(terms, means, strict=True))
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise Diverged(", ".join(broken), self.updates)
        return metrics | {"lr": self._optimizer.param_groups[0]["lr"]}

    def weights(self, version: int) -> Weights:
        weights = export_weights(self.network, version)
        for name, array in weights.arrays.items():
            if not np.isfinite(array).all():
                raise Diverged(name, self.updates)
        return weights

    def state_dict(self) -> State:
        moments = {
            name: {key: value.cpu().numpy().copy() for key, value in self._optimizer.state[parameter].items()}
            for name, parameter in self.network.named_parameters()
        }
        return {"network": export_weights(self.network, 0).arrays, "optimizer": moments, "updates": self.updates}

    def load_state_dict(self, state: State) -> None:
        load_weights(self.network, Weights(0, state["network"]))
        for name, parameter in self.network.named_parameters():
            # Fused Adam walks memory in order, so each moment must be laid out as its parameter is.
            self._optimizer.state[parameter] = {
                key: torch.empty_like(parameter).copy_(torch.tensor(array))
                if array.shape == parameter.shape
                else torch.tensor(array, device=parameter.device)
                for key, array in state["optimizer"][name].items()
            }
        self.updates = state["updates"]
