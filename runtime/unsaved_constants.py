"""Checks that a custom encoder follows from its weights and the seed, which is all that actors and model files get."""

import numpy as np
import torch
from torch import Tensor, nn

from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError
from ..core.spaces import Spaces
from ..networks.encoders import example_input
from ..networks.torch_state import torch_seeded
from ..networks.torso import Torso
from .roles import build_network


def refuse_unsaved_constants(config: Config, spaces: Spaces) -> None:
    """For a new run only: models and runs that already have such an encoder still open."""
    if not encodes_alike(config, config.seed, spaces):
        raise InputError(
            f"net.encoder: {config.net.encoder} gives other features each time it is built, even with the same "
            "weights, so actors and saved models would differ from the learner. Keep its random constants with "
            "register_buffer, or draw them from torch's generator, which the run seeds"
        )


def encodes_alike(config: Config, seed: int, spaces: Spaces) -> bool:
    """Whether the network, built anew from `seed` and given the same weights, has the same features."""
    if not config.net.has_custom_encoder:
        return True
    first = build_network(config, spaces)
    second = build_network(config.model_copy(update={"seed": seed}), spaces)
    second.load_state_dict(first.state_dict())
    with user_code.wrap_errors(f"the encoder {config.net.encoder}"):
        features, rebuilt, repeated = _features(first), _features(second), _features(first)
    # Nothing can be told of an encoder that adds noise of its own to each pass.
    return _are_close(features, rebuilt) or not _are_close(features, repeated)


def _features(network: nn.Module) -> list[Tensor]:
    torsos = [module for module in network.modules() if isinstance(module, Torso)]
    with torch_seeded(np.random.default_rng(0)), torch.no_grad():
        return [torso.encoder(example_input(torso.encoder_shape, torch.rand)) for torso in torsos]


def _are_close(first: list[Tensor], second: list[Tensor]) -> bool:
    return all(torch.allclose(a, b, atol=1e-5, equal_nan=True) for a, b in zip(first, second, strict=True))
