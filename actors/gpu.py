"""An actor's encoders on a GPU. The rest of the network stays on the CPU, where policies expect it."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from ..core.protocols import Observation, TimeStep
from ..networks.torch_state import acting
from ..networks.torso import Torso
from ..networks.transfers import download
from .inference import Inference, Inputs

Features: TypeAlias = Callable[[], Tensor]  # waits for the GPU


class GpuEncoders:
    """Moves the encoder of each torso in a network to the GPU. `Torso.encode` still takes and gives CPU tensors."""

    def __init__(self, network: nn.Module) -> None:
        if not torch.cuda.is_available():
            raise InputError("--actor-device cuda needs a GPU, and torch finds none; `joyride doctor` says why")
        self._encoders = {module: module.encode for module in network.modules() if isinstance(module, Torso)}
        if not self._encoders:
            raise InputError("--actor-device cuda computes the encoder of a joyride.Torso, and this network has none")
        self._observation: Observation = {}
        self._features: Mapping[Torso, Features] = {}
        for torso in self._encoders:
            for module in torso.encoding_modules:
                module.to("cuda")
            vars(torso)["encode"] = functools.partial(self._encode, torso)

    def start(self, observation: Observation) -> dict[Torso, Features]:
        """Returns without waiting for the GPU."""
        uploaded = {
            name: part.contiguous().pin_memory().to("cuda", non_blocking=True) for name, part in observation.items()
        }
        return {torso: download(encode(uploaded)) for torso, encode in self._encoders.items()}

    def expect(self, observation: Observation, features: Mapping[Torso, Features]) -> None:
        """Has `encode` answer with what `start` gave, if it is asked about these very tensors."""
        self._observation, self._features = observation, features

    def _encode(self, torso: Torso, observation: Observation | Tensor) -> Tensor:
        parts = torso.parts_of(observation)
        is_expected = self._features and all(parts.get(name) is part for name, part in self._observation.items())
        features = self._features if is_expected and "shift" not in parts else self.start(parts)
        return features[torso]().clone()  # a policy may ask twice, and change what it gets


class GpuInference(Inference):
    """Call `begin` before each step. Other groups can be stepped between the two."""

    def __init__(self, encoders: GpuEncoders, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._encoders = encoders

    def begin(self, inputs: Inputs) -> bool:
        with acting():
            self._step = super().time_step(inputs)
            # A custom encoder may draw, and the groups take turns with the GPU's generator.
            torch.cuda.manual_seed(torch.default_generator.initial_seed() ^ inputs.agent_steps)
            self._features = self._encoders.start(self._step.observation)
        return True

    def time_step(self, inputs: Inputs) -> TimeStep:
        self._encoders.expect(self._step.observation, self._features)
        return self._step
