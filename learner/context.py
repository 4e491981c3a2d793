"""A network under gradient descent: what every algorithm's learner is built on."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from ..config.schema import Config
from ..core import seeds
from ..core.errors import RunError
from ..core.experience import State, Weights
from ..core.spaces import Spaces
from ..networks.weights import build_network, export_weights, load_weights, torch_seeded, torch_threads
from .data_parallel import Team
from .device import Device
from .optimizers import build_optimizer


class Diverged(RunError):
    def __init__(self, what: str, updates: int) -> None:
        super().__init__(
            f"training diverged by update {updates:,}: {what} became NaN or infinite. "
            "Those weights were neither published nor saved; try a lower algo.lr"
        )


class Descent:
    def __init__(self, config: Config, spaces: Spaces, rank: int = 0) -> None:
        self._config = config
        self.team = Team(rank, config.layout.learners)
        with torch_threads(config.learner.threads):
            network = build_network(config, spaces, initialize=True)
        self.device = Device(config, sum(parameter.numel() for parameter in network.parameters()), rank)
        self.network = network.to(self.device.torch).train()
        self._parameters = list(self.network.parameters())
        self._optimizer = build_optimizer(config.algo, self.network)
        self._terms: dict[str, list[Tensor]] = defaultdict(list)
        self._lr = 0.0
        self.updates = 0

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """Wraps a round. A user's code may draw from torch's own generator, as dropout does, so that is seeded too."""
        with contextlib.ExitStack() as stack:
            stack.enter_context(self.device.computing())
            if self._config.import_paths:
                rng = seeds.generator(self._config.seed, seeds.Stream.USER_CODE, self.updates, self.team.rank)
                stack.enter_context(torch_seeded(rng, self.device.torch))
            yield

    def step(self, terms: Mapping[str, Tensor], agent_steps: int, batch_size: int) -> None:
        """One update down `terms["loss"]`. Terms are means over this learner's rows. Nothing waits for the device."""
        config = self._config
        self._lr = config.algo.lr.at_update(self.updates, agent_steps, config.steps)
        gradients = self._optimizer.backward(terms["loss"])
        self.team.average(gradients, batch_size)
        norm = nn.utils.get_total_norm(gradients)
        if config.algo.max_grad_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, config.algo.max_grad_norm, norm)
        self._optimizer.step(self._lr)
        self.updates += 1
        self.record({**terms, "grad_norm": norm}, batch_size)
        self.device.update_done()

    def record(self, terms: Mapping[str, Tensor], batch_size: int) -> None:
        values = torch.stack([value.detach().float() for value in terms.values()])
        if self.team.size > 1:
            values *= self.team.share(batch_size)
        for name, value in zip(terms, values, strict=True):
            self._terms[name].append(value)

    def metrics(self) -> dict[str, float]:
        """Means over the updates since the last call. All learners have to call it together."""
        terms, self._terms = self._terms, defaultdict(list)
        if not terms:
            return {}
        means = self.team.sum(torch.stack([torch.stack(values).mean() for values in terms.values()])).tolist()
        metrics = dict(zip(terms, means, strict=True))
        if broken := [name for name, value in metrics.items() if not math.isfinite(value)]:
            raise Diverged(", ".join(broken), self.updates)
        return metrics | {"lr": self._lr}

    def weights(self, version: int) -> Weights:
        with self.device.computing():
            weights = export_weights(self.network, version)
            for name, array in weights.arrays.items():
                # The sum is the quick test, but it may overflow.
                if not math.isfinite(torch.from_numpy(array).sum()) and not np.isfinite(array).all():
                    raise Diverged(name, self.updates)
        return weights

    def state_dict(self) -> State:
        moments = self._optimizer.state_dict()
        return {"network": export_weights(self.network, 0).arrays, "optimizer": moments, "updates": self.updates}

    def load_state_dict(self, state: State) -> None:
        load_weights(self.network, Weights(0, state["network"]))
        self._optimizer.load_state_dict(state["optimizer"])
        self.updates = state["updates"]
