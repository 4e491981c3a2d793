"""The order of an image's flattened features.

A run computes with channels last, which saves a copy each way. All that a user reads or writes has channels first, as
`nn.Flatten` gives them: model files, state dicts and `Policy.network`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor, from_numpy, nn

from ..core.spaces import Array


class FlattenChannelsLast(nn.Module):
    """Flattens in the order in which the features already lie in memory."""

    def __init__(self, channels: int, positions: int) -> None:
        super().__init__()
        self.shape = channels, positions

    def forward(self, features: Tensor) -> Tensor:
        return features.permute(0, 2, 3, 1).flatten(1) if features.ndim == 4 else features


@dataclass(frozen=True)
class FeatureOrder:
    """Turns weights from a run's order into torch's, and back."""

    channels: int = 1
    positions: int = 1
    axes: Sequence[tuple[str, int]] = ()  # each tensor and axis that begins with an entry for each feature

    def to_torch(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        return self._transposed(arrays, self.positions, self.channels)

    def from_torch(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        return self._transposed(arrays, self.channels, self.positions)

    def convert(self, network: nn.Module) -> None:
        """Gives a run's network `nn.Flatten`, and the weights to match. Its outputs change only by rounding."""
        if not self.axes:
            return
        for name, layer in list(network.named_modules(remove_duplicate=False)):
            if isinstance(layer, FlattenChannelsLast):
                network.set_submodule(name, nn.Flatten())
        state = network.state_dict()
        for name, array in self.to_torch({name: state[name].numpy() for name, _ in self.axes}).items():
            state[name].copy_(from_numpy(array))

    def _transposed(self, arrays: Mapping[str, Array], rows: int, columns: int) -> dict[str, Array]:
        arrays = dict(arrays)
        for name, axis in self.axes:
            if name in arrays:
                index = np.arange(arrays[name].shape[axis])
                index[: rows * columns] = index[: rows * columns].reshape(rows, columns).T.flatten()
                arrays[name] = arrays[name].take(index, axis)
        return arrays
