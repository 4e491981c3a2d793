"""The parts of the trained modules that a user freezes, resets, gives a rate of their own, or changes by hand."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from ..core.errors import InputError
from ..core.protocols import LearnerContext, Module, Part
from ..networks.normalization import RunningMeanStd
from ..networks.weights import with_prefixes

# By the prefix of their tensors' names: the network under an empty one, and each kept module under its name.
Modules: TypeAlias = Mapping[str, nn.Module]


def parameters_of(modules: Modules) -> dict[str, nn.Parameter]:
    """One that several layers share has all its names."""
    return {
        name: parameter
        for prefix, module in modules.items()
        for name, parameter in module.named_parameters(prefix, remove_duplicate=False)
    }


def trained_in(part: Part, modules: Modules, caller: str) -> dict[nn.Parameter, str]:
    """The part's parameters that are not frozen, each with a name."""
    named = parameters_of(modules)
    names = {parameter: name for name, parameter in reversed(named.items())}
    if isinstance(part, str):
        chosen = [named[name] for name in with_prefixes(named, [part], caller)]
    elif isinstance(part, nn.Module) and all(parameter in names for parameter in part.parameters()):
        chosen = list(part.parameters())
    else:
        raise InputError(
            f"{caller} takes a prefix, or a part of the network or of a kept module; this {type(part).__name__} is none"
        )
    if not any(parameter.requires_grad for parameter in chosen):
        shown = repr(part) if isinstance(part, str) else f"this {type(part).__name__}"
        raise InputError(f"{caller}: {shown} has no parameter that is trained")
    return {parameter: names[parameter] for parameter in chosen if parameter.requires_grad}


def freeze(prefixes: Sequence[str], modules: Modules) -> None:
    """Makes each prefix a fixed function: it has no gradients, no dropout, and statistics that stand still."""
    parameters = parameters_of(modules)
    layers = {
        name: layer
        for prefix, module in modules.items()
        for name, layer in module.named_modules(prefix=prefix, remove_duplicate=False)
    }
    statistics = [name for name, layer in layers.items() if isinstance(layer, RunningMeanStd)]
    for name in with_prefixes([*parameters, *statistics], prefixes, "net.freeze"):
        if name in parameters:
            parameters[name].requires_grad_(False)
        else:
            vars(layers[name])["is_frozen"] = True
    for prefix in layers.keys() & prefixes:
        layers[prefix].eval()
    if not any(parameter.requires_grad for parameter in modules[""].parameters()):
        tops = dict.fromkeys(name.partition(".")[0] for name, _ in modules[""].named_parameters())
        raise InputError(f"net.freeze leaves none of the network to train. Leave out one of {', '.join(tops)}")


class Snapshot:
    """What modules hold, and where. A graph is tied to all of that, and follows only changes of a tensor in place."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        self._entries = [
            (f"{type(layer).__name__}.{name}", table, name, value, _mark(value))
            for layer in nn.ModuleList(modules).modules()
            for table in (layer._modules, layer._parameters, layer._buffers, vars(layer))
            for name, value in table.items()
            if isinstance(value, nn.Module | Tensor) or type(value) in (int, float)
        ]

    def first_change(self) -> str | None:
        return next((label for label, table, name, _, mark in self._entries if _mark(table.get(name)) != mark), None)


def _mark(value: object) -> object:
    """The snapshot keeps the value alive, so that no other takes its id."""
    if isinstance(value, Tensor):
        return id(value), value.requires_grad, value.layout == torch.strided and value.data_ptr()
    return value if isinstance(value, int | float) else id(value)


class FreshModules:
    """Stands in for the context in another call of `learner()`, which alone knows how its kept modules start."""

    def __init__(self, network: nn.Module, context: LearnerContext) -> None:
        self.kept: dict[str, nn.Module] = {}
        self._network = network
        self._context = context

    def keep(self, name: str, module: Module, lr: object = None) -> Module:
        self.kept[name] = module
        return module

    def set_lr(self, part: Part, lr: object) -> None:
        pass

    def target_network(self, kept: nn.Module | None = None) -> nn.Module:
        return copy.deepcopy(self._network if kept is None else kept)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)
