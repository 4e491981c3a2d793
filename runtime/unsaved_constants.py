"""Checks that a user's network follows from its weights and the seed, which is all that actors and model files get."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from ..config.schema import Config
from ..core import user_code
from ..core.errors import InputError, RunError
from ..core.protocols import Observation, PolicyContext, Tensors, TimeStep
from ..core.spaces import Spaces
from ..networks import trees
from ..networks.torch_state import torch_defaults, torch_seeded
from ..networks.torso import torsos_of
from .roles import build_network

_ROWS = 16  # enough to tell two policies apart by their actions alone
_ROUNDING_OF_ROWS = 1e-3  # a kernel may choose its way by the whole batch


@torch_defaults()
def refuse_unsaved_constants(config: Config, spaces: Spaces) -> None:
    """For a new run only: models and runs that already have such a network still open."""
    if not _has_user_code(config):
        return
    learner, actor = Replica(config, spaces), Replica(config, spaces)
    _refuse_unregistered_layers(learner.network)
    if not learner.carries_over_to(actor):
        raise InputError(
            f"{network_source(config)} gives other outputs each time it is built, even with the same weights, so "
            "actors and saved models would differ from the learner. Keep its random constants with register_buffer, "
            "or draw them from torch's generator, which the run seeds"
        )
    if learner.mixes_rows():
        raise InputError(
            f"{network_source(config)} gives an observation other outputs beside other observations, so a saved model "
            "would not play as it trained. Take no statistics of the batch when acting, and leave batch norm's "
            "track_running_stats on"
        )
    attributes = _plain_arrays(learner.network)
    learner.pass_in_training_mode()
    # An array that changes with each pass can look like noise.
    hides_state = learner.is_noisy() and _plain_arrays(learner.network) != attributes
    if hides_state or not learner.carries_over_to(actor):
        raise InputError(
            f"{network_source(config)} changes as it runs, in a way that its weights do not record, so actors and "
            "saved models would differ from the learner. Keep a running statistic with register_buffer"
        )


@torch_defaults()
def acts_alike(config: Config, seed: int, spaces: Spaces) -> bool:
    """Whether the network, built anew from `seed` and given the same weights, has the same outputs."""
    if not _has_user_code(config):
        return True
    return Replica(config, spaces).carries_over_to(Replica(config.model_copy(update={"seed": seed}), spaces))


def network_source(config: Config) -> str:
    """The user's code in the network, for a message."""
    encoder = [f"the encoder {config.net.encoder}"] if config.net.has_custom_encoder else []
    algorithm = [f"the network of {config.algo.name}"] if config.has_custom_algorithm else []
    return " or ".join(encoder + algorithm)


def _has_user_code(config: Config) -> bool:
    return config.net.has_custom_encoder or config.has_custom_algorithm


class Replica:
    """A newly built network, and its outputs for made-up observations."""

    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._config = config
        self._spaces = spaces
        self.network = build_network(config, spaces)
        with torch_seeded(np.random.default_rng(0)), torch.no_grad():
            self._step = _example_step(spaces)
            self._training_step = _example_step(spaces)
            for parameter in self.network.parameters():
                # A layer that starts at 0 would hide all before it. A frozen one may be the learner's too.
                if parameter.requires_grad and not parameter.any():
                    parameter.normal_(std=0.1)

    def carries_over_to(self, other: "Replica") -> bool:
        """Whether the weights give `other` the same outputs. Nothing can be told of a network with its own noise."""
        other.network.load_state_dict(self.network.state_dict())
        return _are_close(self._outputs(self._step), other._outputs(self._step)) or self.is_noisy()

    def is_noisy(self) -> bool:
        return not _are_close(self._outputs(self._step), self._outputs(self._step))

    def mixes_rows(self) -> bool:
        """Whether the encoders' features of the first row change with the other rows."""
        mine, others = self._step.observation, self._training_step.observation
        mixed = {name: torch.cat([mine[name][:1], others[name][1:]]) for name in mine}
        first, second = ([each[0] for each in self._features(observation)] for observation in (mine, mixed))
        return not (_are_close(first, second, _ROUNDING_OF_ROWS) or self.is_noisy())

    def pass_in_training_mode(self) -> None:
        """Floats also get a wider range than before, which a running maximum or minimum shows."""
        observation = {
            name: torch.linspace(-9, 9, part.numel()).view_as(part) if part.is_floating_point() else part
            for name, part in self._training_step.observation.items()
        }
        self.network.train()
        self._outputs(self._training_step)
        with contextlib.suppress(RunError):  # it may take its inputs for indices
            self._features(observation)
        self.network.eval()

    def policy_outputs(self) -> list[Tensor]:
        return self._outputs(self._step, with_features=False)

    @torch.no_grad()
    def _outputs(self, step: TimeStep, with_features: bool = True) -> list[Tensor]:
        """The encoders' features, and all that the policy gives."""
        config = self._config
        context = PolicyContext(self._spaces, np.random.default_rng(0), range(_ROWS), _ROWS, config.eval)
        features = self._features(step.observation) if with_features else []
        with user_code.wrap_errors(network_source(config)), torch_seeded(np.random.default_rng(0)):
            policy = config.algo.policy(self.network, context)
            return features + trees.tensors(policy.outputs(step, policy.initial_state(_ROWS)))

    @torch.no_grad()
    def _features(self, observation: Observation) -> list[Tensor]:
        torsos = [torso for torso in torsos_of(self.network) if torso.spaces == self._spaces]
        with user_code.wrap_errors(network_source(self._config)), torch_seeded(np.random.default_rng(0)):
            return [torso.encode(observation) for torso in torsos]


def _example_step(spaces: Spaces) -> TimeStep:
    observation: Tensors = {}
    for part in spaces.parts:
        # 0s and 1s are within any bounds, and can be indices. An image needs all its grey levels.
        values = 256 if part.name == "image" and not spaces.grid_bounds else 2
        shape = _ROWS, spaces.stack, *part.shape
        observation[part.name] = torch.randint(values, shape, dtype=getattr(torch, part.dtype))
    if spaces.masked:
        observation["action_mask"] = torch.ones(_ROWS, spaces.action_count, dtype=torch.bool)
    first = torch.ones(_ROWS, dtype=torch.bool)
    return TimeStep(observation, first, torch.from_numpy(spaces.zero_actions(_ROWS)), torch.zeros(_ROWS))


def _are_close(first: list[Tensor], second: list[Tensor], tolerance: float = 1e-6) -> bool:
    return all(torch.allclose(a, b, atol=tolerance, equal_nan=True) for a, b in zip(first, second, strict=True))


def _refuse_unregistered_layers(network: nn.Module) -> None:
    registered = set(network.parameters())
    for name, value in _plain_attributes(network):
        tensors = value.parameters() if isinstance(value, nn.Module) else [value]
        if any(isinstance(each, nn.Parameter) and each.requires_grad and each not in registered for each in tensors):
            raise InputError(
                f"{name} holds layers or parameters in a plain list, tuple or dict, where they would be neither "
                "trained nor saved. Use nn.ModuleList, nn.ModuleDict or nn.ParameterList; or, if they are meant to "
                "stay as they are, call requires_grad_(False) on them"
            )


def _plain_arrays(network: nn.Module) -> list[bytes]:
    values = [value for _, value in _plain_attributes(network)]
    arrays = [value.detach().to_dense().double().numpy() if isinstance(value, Tensor) else value for value in values]
    return [array.tobytes() for array in arrays if isinstance(array, np.ndarray)]


def _plain_attributes(network: nn.Module) -> Iterator[tuple[str, object]]:
    """What the modules hold besides their registered parts, also inside containers, with each attribute's name."""
    for module in network.modules():
        for (name, *_), value in trees.leaves(vars(module)).items():
            if name not in ("_parameters", "_buffers", "_modules"):
                yield f"{type(module).__name__}.{name}", value
