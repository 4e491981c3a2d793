"""Building a run's network, and moving its weights in and out."""

import contextlib
import math
from collections.abc import Iterator
from typing import TypeAlias

import torch
from torch import nn

from joyride.agents.actor_critic import ActorCritic
from joyride.agents.q_network import QNetwork
from joyride.core import seeds
from joyride.core.config import Config
from joyride.core.experience import Weights
from joyride.core.spaces import Spaces

Network: TypeAlias = ActorCritic | QNetwork
_HEAD_GAINS = {"policy_head": 0.01, "value_head": 1.0, "action_head": 1.0}


def build_network(config: Config, spaces: Spaces, initialize: bool = False) -> Network:
    """Leave `initialize` off where weights are about to be loaded: orthogonal matrices are slow to draw."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seeds.draw_seed(seeds.generator(config.seed, seeds.Stream.INITIAL_WEIGHTS)))
        network = QNetwork(config.net, config.algo, spaces) if config.uses_replay else ActorCritic(config.net, spaces)
        for name, layer in network.named_modules():
            if initialize and config.net.init == "orthogonal" and isinstance(layer, nn.Linear | nn.Conv2d):
                nn.init.orthogonal_(layer.weight, _HEAD_GAINS.get(name, math.sqrt(2)))
                nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    network.encoder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def export_weights(network: nn.Module, version: int) -> Weights:
    """A copy, so that learning on cannot change what was published."""
    return Weights(version, {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()})


def load_weights(network: nn.Module, weights: Weights) -> None:
    # torch.from_numpy would warn of the read-only arrays that arrive through Ray.
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.arrays.items()})


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """The thread count decides the order of sums, and so the last bit of every result."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
