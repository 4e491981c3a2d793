"""Priorities for new transitions, from the actor's network, as in Ape-X."""

from dataclasses import replace

import torch
from torch import nn

from ..core.algorithm import Algorithm
from ..core.chunks import Chunk, decode_chunk
from ..core.protocols import TransitionBatch
from ..core.spaces import Spaces
from ..networks.normalization import reward_scaler
from ..networks.observations import named_parts
from ..networks.torch_state import acting


@acting()
def with_priorities(algo: Algorithm, network: nn.Module, spaces: Spaces, n_step: int, chunk: Chunk) -> Chunk:
    before, actions, returns, discounts, after = map(torch.tensor, decode_chunk(chunk, spaces, n_step))
    if scaler := reward_scaler(network):
        returns = scaler(returns)
    observation, next_observation = named_parts(before, spaces), named_parts(after, spaces)
    batch = TransitionBatch(observation, actions, returns, discounts, next_observation, torch.ones_like(returns))
    return replace(chunk, priorities=algo.priorities(network, batch).abs().numpy())
