"""Prepares the parts of an observation for an encoder that takes them by key."""

from typing import Literal

from torch import Tensor, nn

from ..core.protocols import Observation, Tensors
from ..core.sections import NetConfig
from ..core.spaces import KEY_PREFIX, FramePart, Spaces
from .normalization import RunningMeanStd, pixel_scaling, vector_scaling
from .observations import channels_last, shifted


class KeyedInputs(nn.Module):
    """Scales each part by itself, and joins its stack along its first axis."""

    def __init__(self, net: NetConfig, spaces: Spaces) -> None:
        super().__init__()
        self._parts = {part.name.removeprefix(KEY_PREFIX): part for part in spaces.keyed}
        self.shapes = {key: (spaces.stack * part.shape[0], *part.shape[1:]) for key, part in self._parts.items()}
        self.scalings = nn.ModuleList(_scaling(net, part, spaces.stack) for part in spaces.keyed)

    def forward(self, observation: Observation) -> Tensors:
        inputs = {}
        for (key, part), scaling in zip(self._parts.items(), self.scalings, strict=True):
            values = observation[part.name]
            if part.bounds:
                planes: Tensor = scaling(channels_last(values.flatten(1, 2)))
                inputs[key] = shifted(planes, observation["shift"]) if "shift" in observation else planes
            else:  # copied, since how the input is aligned in memory can change the last bit of a matrix product
                inputs[key] = scaling(values).flatten(1, 2).clone()
        return inputs

    def statistics(self) -> dict[str, RunningMeanStd]:
        """By the name of the part that each is of."""
        pairs = zip(self._parts.values(), self.scalings, strict=True)
        return {part.name: scaling for part, scaling in pairs if isinstance(scaling, RunningMeanStd)}


def _scaling(net: NetConfig, part: FramePart, stack: int) -> nn.Module:
    if not part.bounds:
        return vector_scaling(net, part.shape)
    dtype: Literal["uint8", "float32"] = "uint8" if part.dtype == "uint8" else "float32"
    return pixel_scaling(net, Spaces(part.shape, stack, action_count=0, grid_bounds=part.bounds, image_dtype=dtype))
