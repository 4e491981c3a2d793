"""Normalisation of pixels, vectors and rewards. Running statistics are buffers, so they are part of the weights."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from ..core.sections import NetConfig
from ..core.spaces import Array, Spaces

_EPSILON = 1e-8  # added to a variance
_SMALLEST_FLOAT = torch.finfo(torch.float32).tiny

# A scaling of pixels as clip((pixel - offset) * gain, -limit, limit), with offsets and gains [C, positions].
Terms: TypeAlias = tuple[Array, Array, float]
AllReduce: TypeAlias = Callable[[Tensor], Tensor]  # sums over all learners


class RunningMeanStd(nn.Module):
    """The mean and variance of all samples so far, merged batch by batch (Chan et al. 1979)."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    is_frozen = False  # by `net.freeze`

    def __init__(self, shape: tuple[int, ...], first_variance: float = 1.0) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(1))
        self.register_buffer("mean", torch.zeros(shape))
        self.register_buffer("variance", torch.full(shape, first_variance))

    def update(self, samples: Tensor, all_reduce: AllReduce | None = None) -> None:
        """Merges in a batch of samples [N, *shape]. With `all_reduce`, each learner has a part of that batch."""
        if self.is_frozen:
            return
        copy = samples.to(torch.float32, copy=True)
        count = all_reduce(copy.new_full((1,), len(copy))) if all_reduce else len(copy)

        def mean_of(values: Tensor) -> Tensor:
            return all_reduce(values.sum(0)) / count if all_reduce else values.mean(0)

        mean = mean_of(copy)
        variance = mean_of(copy.sub_(mean).square_())
        self.count += count
        share = count / self.count
        shift = mean - self.mean
        self.variance.copy_((1 - share) * self.variance + share * variance + share * (1 - share) * shift**2)
        self.mean += share * shift
        self.refresh()

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        self.refresh()

    def refresh(self) -> None:
        """Recomputes what a subclass derives from the statistics. In place, as a CUDA graph is tied to its address."""

    def _own_floor(self) -> Tensor:
        """A floor for each variance that is in proportion to the samples. The mean's part keeps the rounding errors of
        a constant from being magnified."""
        return self.variance + 1e-6 * self.mean**2


class DividedPixels(nn.Module):
    def __init__(self, divisor: int) -> None:
        super().__init__()
        self._divisor = divisor

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.div_(self._divisor)

    def terms(self, shape: tuple[int, ...]) -> Terms:
        offset = np.zeros(shape, np.float32).reshape(shape[0], -1)
        return offset, offset + 1 / self._divisor, math.inf


class UnitCells(nn.Module):
    """Scales each channel of a grid, in place, so that its bounds are 0 and 1."""

    def __init__(self, spaces: Spaces) -> None:
        super().__init__()
        low, span = _channel_ranges(spaces)
        self.offset = nn.Buffer(low.repeat(spaces.stack, 1, 1), persistent=False)
        self.gain = nn.Buffer(span.reciprocal().repeat(spaces.stack, 1, 1), persistent=False)

    def forward(self, cells: Tensor) -> Tensor:
        return cells.sub_(self.offset).mul_(self.gain)

    def terms(self, shape: tuple[int, ...]) -> Terms:
        offset, gain = (each[:, 0].numpy().repeat(math.prod(shape[1:]), 1) for each in (self.offset, self.gain))
        return offset, gain, math.inf


class NormalizedPixels(RunningMeanStd):
    """Standardises each pixel, in place.

    This removes the static background and amplifies small objects, like a ball.
    """

    MIN_STD = 4.0  # grey levels, or 255ths of a grid's range
    LIMIT = 5.0

    def __init__(self, spaces: Spaces, relative_floor: bool = True) -> None:
        super().__init__(spaces.image_shape)
        low, span = _channel_ranges(spaces)
        self.mean.copy_(low)
        self.variance.copy_(span**2)
        self._stack = spaces.stack
        self._lowers_floor = relative_floor and bool(spaces.grid_bounds)
        # Bytes need no lower floor than that at which a step of 1 reaches the limit.
        self._lowest_floor = 1 / self.LIMIT if spaces.image_dtype == "uint8" else 0.0
        self.min_std = nn.Buffer(self.MIN_STD * span / 255, persistent=False)
        stacked = self.mean.repeat(spaces.stack, 1, 1)[None]
        self.offset = nn.Buffer(stacked.clone(memory_format=torch.channels_last), persistent=False)
        self.gain = nn.Buffer(stacked.clone(memory_format=torch.channels_last), persistent=False)
        self.refresh()

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.sub_(self.offset).mul_(self.gain).clamp_(-self.LIMIT, self.LIMIT)

    def terms(self, shape: tuple[int, ...]) -> Terms:
        flat = shape[0], math.prod(shape[1:])  # in full, so that images of another size are an error
        return self.offset.numpy().reshape(flat), self.gain.numpy().reshape(flat), self.LIMIT

    def refresh(self) -> None:
        std = self.variance.sqrt().clamp(min=self._floor())
        self.offset.copy_(self.mean.repeat(self._stack, 1, 1))
        self.gain.copy_(std.reciprocal().repeat(self._stack, 1, 1))

    def _floor(self) -> Tensor:
        """Of each channel's std. A grid's bounds may be far wider than its values, which `min_std` would then hide."""
        if not self._lowers_floor:
            return self.min_std
        largest_std = self._own_floor().amax((1, 2), keepdim=True).sqrt()
        lowered = largest_std.clamp(min=self._lowest_floor).minimum(self.min_std)
        return torch.where(largest_std > 0, lowered, self.min_std)


PixelScaling: TypeAlias = DividedPixels | UnitCells | NormalizedPixels


def pixel_scaling(net: NetConfig, spaces: Spaces) -> PixelScaling:
    if net.normalize_pixels and spaces.image_shape:
        return NormalizedPixels(spaces, net.relative_floor)
    if not net.scale_pixels:
        return DividedPixels(1)
    return UnitCells(spaces) if spaces.grid_bounds else DividedPixels(255)


def _channel_ranges(spaces: Spaces) -> tuple[Tensor, Tensor]:
    """Each channel's lowest value and its range, as [C, 1, 1]."""
    low, high = torch.tensor(spaces.grid_bounds or [(0, 255)], dtype=torch.float32).T[:, :, None, None]
    return low, torch.where(high > low, high - low, 1)


class NormalizedVectors(RunningMeanStd):
    """Standardises each element."""

    LIMIT = 10.0

    def __init__(self, shape: tuple[int, ...], relative_floor: bool = True) -> None:
        super().__init__(shape)
        self._lowers_floor = relative_floor
        self.std = nn.Buffer(torch.ones(shape), persistent=False)

    def forward(self, vectors: Tensor) -> Tensor:
        return ((vectors - self.mean) / self.std).clamp(-self.LIMIT, self.LIMIT)

    def refresh(self) -> None:
        torch.sqrt(self.variance + self._epsilon(), out=self.std)

    def _epsilon(self) -> Tensor | float:
        """Smaller for an element that is so small that the usual one would hide it."""
        if not self._lowers_floor:
            return _EPSILON
        floor = self._own_floor()
        is_signal = floor > 1e-24 * floor.amax()  # and not 0, or a simulator's rounding error beside the other elements
        return torch.where(is_signal, floor.clamp(max=_EPSILON), _EPSILON)


def vector_scaling(net: NetConfig, shape: tuple[int, ...]) -> nn.Module:
    return NormalizedVectors(shape, net.relative_floor) if net.normalize_vectors else nn.Identity()


class RewardScaler(RunningMeanStd):
    """Divides rewards by the running std of returns.

    The mean is not subtracted: that would reward the agent for ending its episodes, or for prolonging them.
    """

    LIMIT = 10.0

    def __init__(self, around_zero: bool, clamps: bool) -> None:
        """`around_zero` uses the root mean square: for returns that can all be equal, like CartPole's n-step ones."""
        super().__init__((1,))
        self._around_zero = around_zero
        self._clamps = clamps

    def fit(self, returns: Tensor, rewards: Tensor) -> None:
        """Merges in the returns. Unless it `clamps`, the divisor then grows until no reward is beyond the limit, where
        the good and the better would become the same."""
        self.update(returns.reshape(-1, 1))
        if self._clamps:
            return
        largest = rewards.abs().amax()
        if self._around_zero:
            self.variance.clamp_(min=(largest / self.LIMIT).square() - self.mean**2)
        else:  # to 1: a rare reward that is magnified makes the value loss swamp a policy that shares its layers
            self.variance.clamp_(min=largest.square())

    def forward(self, rewards: Tensor) -> Tensor:
        return (rewards / self.divisor()).clamp(-self.LIMIT, self.LIMIT)

    def divisor(self) -> Tensor:
        square = self.variance + self.mean**2 if self._around_zero else self.variance
        epsilon = _EPSILON if self._clamps else square.clamp(_SMALLEST_FLOAT, _EPSILON)  # which hides no tiny reward
        return (square + epsilon).sqrt()


class ReturnScaler(RunningMeanStd):
    """Divides rewards by the running std of their discounted sum, which goes on across episodes (Burda et al. 2018)."""

    def __init__(self, env_count: int, gamma: float) -> None:
        super().__init__((1,))
        self._gamma = gamma
        self.returns = nn.Buffer(torch.zeros(env_count))

    def forward(self, rewards: Array) -> Array:
        """Takes a rollout's rewards [T, B], and merges them into the statistics first."""
        latest = self.returns[: rewards.shape[1]]  # an asynchronous round may be narrower
        returns = [latest.cpu().numpy()]
        for row in rewards:
            returns.append(self._gamma * returns[-1] + row)
        samples = torch.from_numpy(np.stack(returns[1:])).to(latest.device)
        latest.copy_(samples[-1])
        self.update(samples.reshape(-1, 1))
        return rewards / math.sqrt(max(self.variance.item(), _SMALLEST_FLOAT))
