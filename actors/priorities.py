"""Priorities for new transitions, from the actor's network, as in Ape-X."""

from dataclasses import replace

import torch
from torch import Tensor

from ..core.protocols import TransitionBatch
from ..core.spaces import Spaces
from ..networks.normalization import reward_scaler
from ..networks.observations import named_parts
from ..replay.records.chunks import Chunk, decode_chunk
from .acting_network import ActingNetwork


def with_priorities(network: ActingNetwork, spaces: Spaces, n_step: int, chunk: Chunk) -> Chunk:
    def priorities(before: Tensor, actions: Tensor, returns: Tensor, discounts: Tensor, after: Tensor) -> Tensor:
        if scaler := reward_scaler(network.module):
            returns = scaler(returns)
        observation, next_observation = named_parts(before, spaces), named_parts(after, spaces)
        batch = TransitionBatch(observation, actions, returns, discounts, next_observation, torch.ones_like(returns))
        return network.algo.priorities(network.module, batch).abs()

    transitions = map(torch.tensor, decode_chunk(chunk, spaces, n_step))
    return replace(chunk, priorities=network.compute(priorities, *transitions).numpy())
