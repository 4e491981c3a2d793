"""The optimisers that `algo.optimizer` names, and their state as it is stored: by parameter name."""

import copy
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..core import user_code
from ..core.algorithm import TORCH_OPTIMIZERS, Algorithm
from ..core.errors import InputError
from ..core.experience import State
from ..core.fields import with_keywords
from ..core.spaces import Array
from ..networks import trees
from ..networks.initialization import is_head
from ..networks.weights import to_arrays
from .update_rules import Adam, Muon, TensorFlowRMSProp

# These keep step sizes of their own, which follow a new rate never, late, or only below a limit.
_SET_THEIR_OWN_STEPS = (torch.optim.Rprop, torch.optim.ASGD, torch.optim.Adafactor)
# What holds a layer's matrix: as it is, under one of torch's parametrisations, and under their older hooks.
_MATRIX_NAMES = (
    "weight",
    "parametrizations.weight.original",
    "parametrizations.weight.original1",
    "weight_orig",
    "weight_v",
)


class _Driven:
    """An optimiser that follows one of the rates, and what it was like when it was made with `lr`."""

    def __init__(self, optimizer: Optimizer, lr: float, rate_index: int) -> None:
        self.optimizer = optimizer
        self.rate_index = rate_index
        self._first_lr = lr
        self._ratios = [group.get("lr", lr) / lr if lr else 1 for group in optimizer.param_groups]
        self._obeys_rate = _obeys_rate(optimizer)
        self._first_groups = [copy.deepcopy(_without_parameters(group)) for group in optimizer.param_groups]
        self._first_states = {parameter: copy.deepcopy(state) for parameter, state in optimizer.state.items()}

    def step(self, lr: float | Tensor) -> None:
        rate = lr if self._obeys_rate else self._first_lr
        for group, ratio in zip(self.optimizer.param_groups, self._ratios, strict=True):
            group["lr"] = rate if ratio == 1 else rate * ratio
        if self._obeys_rate:
            self.optimizer.step()
        else:
            _take_share_of_step(self.optimizer, lr / rate if rate else 0.0)

    def reset(self, parameters: Set[Tensor]) -> None:
        states = self.optimizer.state
        for group, first in zip(self.optimizer.param_groups, self._first_groups, strict=True):
            chosen = [parameter for parameter in group["params"] if parameter in parameters]
            if _has_capturable_form(self.optimizer):  # in place, since a CUDA graph is tied to the address
                for parameter in chosen:
                    for key, tensor in states.get(parameter, {}).items():
                        tensor.fill_(_first_value(key, first))
                continue
            for parameter in chosen:
                states[parameter] = copy.deepcopy(self._first_states.get(parameter, {}))
            if all(parameter in parameters for parameter in group["params"] if parameter.requires_grad):
                members = group["params"]
                group.clear()
                group.update(copy.deepcopy(first), params=members)


class Optimizers:
    """torch optimisers that share out the parameters of some modules."""

    def __init__(self, parameters: Mapping[str, Tensor], optimizers: Sequence[Optimizer], lr: float) -> None:
        """They were made with `lr`. A parameter group that chose another rate keeps its ratio to the schedule."""
        self._parameters = parameters
        self._driven = [_Driven(optimizer, lr, 0) for optimizer in optimizers]
        self._rate_count = 1
        self._is_capturable = False

    def add_rate(self, optimizers: Sequence[Optimizer], lr: float) -> None:
        """From now on `step` takes one more rate, for these optimisers."""
        self._driven += [_Driven(optimizer, lr, self._rate_count) for optimizer in optimizers]
        self._rate_count += 1

    def make_capturable(self) -> str | None:
        """Lets a CUDA graph hold `step`, with a tensor for the rate. Otherwise it says what stands in the way."""
        for optimizer in self._optimizers:
            if not _has_capturable_form(optimizer):
                return f"the optimiser {type(optimizer).__name__} has no form that a graph can hold"
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")  # of the warm-up
        self._is_capturable = True
        for optimizer in self._optimizers:
            self._mark(optimizer.param_groups)
        return None

    def holds(self, parameter: Tensor) -> bool:
        return any(parameter is each for each in self._parameters.values())

    @property
    def gradients(self) -> list[Tensor | None]:
        return [parameter.grad for parameter in self._parameters.values()]

    @gradients.setter
    def gradients(self, gradients: Sequence[Tensor | None]) -> None:
        for parameter, gradient in zip(self._parameters.values(), gradients, strict=True):
            parameter.grad = gradient

    def backward(self, loss: Tensor) -> list[Tensor]:
        """Returns the parameters that got a gradient."""
        for parameter in self._parameters.values():
            parameter.grad = None
        loss.backward()
        return [parameter for parameter in self._parameters.values() if parameter.grad is not None]

    def step(self, lr: float | Tensor, *own_rates: float | Tensor) -> None:
        rates = lr, *own_rates
        for each in self._driven:
            each.step(rates[each.rate_index])

    def reset(self, parameters: Set[Tensor]) -> None:
        """Their next steps are those of a new optimiser. What a group shares starts anew only with all of the group."""
        for each in self._driven:
            each.reset(parameters)

    def state_dict(self) -> State:
        states = {parameter: state for optimizer in self._optimizers for parameter, state in optimizer.state.items()}
        by_name = {name: states.get(parameter, {}) for name, parameter in self._parameters.items()}
        # Some optimisers keep state in their groups too.
        groups = [[_without_parameters(group) for group in each.param_groups] for each in self._optimizers]
        state = {"optimizer": by_name, "optimizer_groups": groups}
        arrays = iter(to_arrays([tensor.detach() for tensor in trees.tensors(state)]))
        return trees.map_tensors(lambda _: next(arrays), state)

    def load_state_dict(self, state: State) -> None:
        names = {parameter: name for name, parameter in self._parameters.items()}
        for number, optimizer in enumerate(self._optimizers):
            loaded = optimizer.state_dict()
            for index, parameter in enumerate(_parameters_of(optimizer)):
                if saved := state["optimizer"].get(names[parameter]):
                    loaded["state"][index] = _map_arrays(functools.partial(_like, parameter), saved)
            # The last group may be one that is spared from decay, which a checkpoint need not have.
            for group, saved in zip(loaded["param_groups"], state["optimizer_groups"][number], strict=False):
                group |= _map_arrays(torch.tensor, saved)
            self._mark(loaded["param_groups"])
            optimizer.load_state_dict(loaded)

    @property
    def _optimizers(self) -> list[Optimizer]:
        return [each.optimizer for each in self._driven]

    def _mark(self, groups: Iterable[dict[str, Any]]) -> None:
        """Whether a group is capturable follows the device, and not the checkpoint."""
        for group in groups:
            if "capturable" in group:
                group["capturable"] = self._is_capturable


def build_optimizers(
    algo: Algorithm, modules: Mapping[str, nn.Module], own_rates: Sequence[tuple[Set[Tensor], float]] = ()
) -> Optimizers:
    """For the modules' parameters, whose stored names get each module's key as a prefix.

    `own_rates` has some of the parameters and their highest rate, for each further rate that `step` is to take. Where
    they overlap, the last counts.
    """
    named = {name: p for prefix, module in modules.items() for name, p in module.named_parameters(prefix)}
    rate_of = dict.fromkeys(named.values(), 0)
    for index, (parameters, _) in enumerate(own_rates, 1):
        rate_of |= dict.fromkeys(parameters, index)  # type: ignore[arg-type]

    def optimizers_for(index: int, lr: float) -> list[Optimizer]:
        parameters: list[Tensor] = [parameter for parameter in rate_of if rate_of[parameter] == index]
        return _made_by_name(algo, parameters, lr, modules.values()) if parameters else []

    optimizers = Optimizers(named, optimizers_for(0, algo.lr.highest), algo.lr.highest)
    for index, (_, lr) in enumerate(own_rates, 1):
        optimizers.add_rate(optimizers_for(index, lr), lr)
    return optimizers


def _made_by_name(
    algo: Algorithm, parameters: list[Tensor], lr: float, modules: Iterable[nn.Module]
) -> list[Optimizer]:
    betas = algo.adam_betas
    eps = algo.optimizer_eps
    match algo.optimizer:
        case "adam":
            optimizers: list[Optimizer] = [_of_torch(Adam, parameters, lr, algo, betas=betas, eps=eps, fused=True)]
        case "radam":
            optimizers = [_of_torch(torch.optim.RAdam, parameters, lr, algo, betas=betas, eps=eps, foreach=True)]
        case "rmsprop":
            optimizers = [TensorFlowRMSProp(parameters, lr, eps, algo.rmsprop_start)]
        case "muon":
            hidden = _hidden_weights(modules)
            others = [parameter for parameter in parameters if parameter not in hidden]
            optimizers = [Adam(others, lr, betas, eps, fused=True)] if others else []
            if matrices := [parameter for parameter in parameters if parameter in hidden]:
                optimizers.append(Muon(matrices, lr, betas[0], algo.muon_scale))
        case name if name in TORCH_OPTIMIZERS:
            optimizers = [_of_torch(getattr(torch.optim, TORCH_OPTIMIZERS[name]), parameters, lr, algo)]
        case path:
            make = with_keywords(user_code.find(path), algo.optimizer_kwargs, "algo.optimizer_kwargs")
            with user_code.wrap_errors(f"the optimiser {path}"):
                optimizers = [make(parameters, lr=lr)]
            if not isinstance(optimizers[0], Optimizer):
                raise InputError(f"algo.optimizer: {path} gave a {type(optimizers[0]).__name__}, not a torch optimiser")
            if isinstance(optimizers[0], torch.optim.LBFGS | torch.optim.SparseAdam):
                raise InputError(f"algo.optimizer: {path} needs a closure or sparse gradients, and gets neither")
    _spare_from_decay(optimizers[0], _undecayed(modules))
    return optimizers


def _of_torch(
    kind: type[Optimizer], parameters: Sequence[Tensor], lr: float, algo: Algorithm, **defaults: Any
) -> Optimizer:
    make = with_keywords(kind, defaults | algo.optimizer_kwargs, "algo.optimizer_kwargs")
    try:
        return make(parameters, lr=lr)  # type: ignore[no-any-return]
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        raise InputError(
            f"algo.optimizer_kwargs = {algo.optimizer_kwargs}: torch's {kind.__name__} says: {error}"
        ) from None


def _has_capturable_form(optimizer: Optimizer) -> bool:
    """A user's subclass may count or branch in Python."""
    is_torchs = type(optimizer).__module__.startswith("torch.optim.")
    return type(optimizer) in (Adam, TensorFlowRMSProp, Muon) or (is_torchs and "capturable" in optimizer.defaults)


def _first_value(key: str, group: Mapping[str, Any]) -> float:
    """What an optimiser with a capturable form fills that tensor of its state with, before its first step."""
    match key:
        case "mean_square":  # TensorFlow's RMSProp
            return float(group["start"])
        case "eta" | "step_size":  # ASGD and Rprop
            return float(group["lr"])
        case "mu" | "mu_product":  # ASGD and NAdam
            return 1
    return 0


def _obeys_rate(optimizer: Optimizer) -> bool:
    has_rates = all("lr" in group for group in optimizer.param_groups)
    return has_rates and not isinstance(optimizer, _SET_THEIR_OWN_STEPS)


def _parameters_of(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _take_share_of_step(optimizer: Optimizer, share: float | Tensor) -> None:
    parameters = _parameters_of(optimizer)
    starts = [parameter.detach().clone() for parameter in parameters]
    optimizer.step()
    for parameter, start in zip(parameters, starts, strict=True):
        parameter.detach().lerp_(start, 1 - share)


def _undecayed(modules: Iterable[nn.Module]) -> set[Tensor]:
    """Decay would pull the logarithm of a temperature or a std towards 0, which is no neutral value."""
    layers = [layer for module in modules for layer in module.modules()]
    return {p for layer in layers if getattr(layer, "undecayed", False) for p in layer.parameters(recurse=False)}


def _spare_from_decay(optimizer: Optimizer, spared: set[Tensor]) -> None:
    for group in list(optimizer.param_groups):
        moved = [parameter for parameter in group["params"] if parameter in spared]
        if moved and group.get("weight_decay"):
            group["params"] = [parameter for parameter in group["params"] if parameter not in spared]
            optimizer.add_param_group(group | {"params": moved, "weight_decay": 0})


def _hidden_weights(modules: Iterable[nn.Module]) -> set[Tensor]:
    return {
        parameter
        for module in modules
        for name, layer in module.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d) and not is_head(name)
        for key, parameter in layer.named_parameters()
        if key in _MATRIX_NAMES and parameter.ndim > 1
    }


def _without_parameters(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key != "params"}


def _like(parameter: Tensor, array: Any) -> Tensor:
    """Fused Adam walks memory in order, so a moment has to be laid out as its parameter is."""
    tensor = torch.tensor(array)
    is_moment = tensor.shape == parameter.shape and tensor.ndim > 0
    return torch.empty_like(parameter, dtype=tensor.dtype).copy_(tensor) if is_moment else tensor


def _map_arrays(function: Callable[[Array], Tensor], tree: Any) -> Any:
    return trees.map_leaves(lambda leaf: function(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)
