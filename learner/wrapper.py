"""Changes how the learner calls a network, and leaves the network itself as its source says."""

from collections.abc import Callable
from typing import Any

from torch import nn

from ..core.protocols import Module


def wrapped(network: Module, forward: Callable[..., Any]) -> Module:
    """A wrapper whose forward pass is `forward`. In all else it is the network, and shares its attributes and weights.

    It extends the network's class, since an algorithm may index it, check its type, or use a method that calls it.
    """

    class Wrapper(type(network)):  # type: ignore[misc]
        def forward(self, *arguments: Any, **options: Any) -> Any:
            if self is wrapper:
                return forward(*arguments, **options)
            return super().forward(*arguments, **options)  # a copy, or a slice of an `nn.Sequential`

    Wrapper.__name__ = type(network).__name__  # for messages
    wrapper: Module = object.__new__(Wrapper)
    object.__setattr__(wrapper, "__dict__", vars(network))
    return wrapper


def is_same_network(first: nn.Module, second: nn.Module) -> bool:
    """Whether or not either is wrapped."""
    return vars(first) is vars(second)
