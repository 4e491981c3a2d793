"""The methods that a user's subclass of a built-in algorithm overrides. docs/extending.md shows them in use."""

import abc
import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from torch import nn

from ..core.algorithm import Algorithm
from ..core.errors import InputError
from ..core.protocols import LearnerContext, Progress, Tensors
from ..core.schedules import Schedule

_METHODS = ("network", "setup", "targets", "losses", "after_update")
_LIKENESS = 0.8  # that of loss to losses
_APPLIED_ELSEWHERE = ("lr", "gamma", "n_step", "epsilon")  # each schedule costs a GPU one more input in every step


class Learner(NamedTuple):
    """What `targets` and `losses` compute with. An algorithm itself holds only settings."""

    network: Any
    target: Any  # DQN's target network, or SAC's target critics
    kept: Mapping[str, Any]  # the modules given to `context.keep`, by name
    schedules: Mapping[str, Any]  # the present value of each setting that is a `Schedule`; a float or a tensor
    context: LearnerContext
    noise: Any = None  # drawn before the step, since a CUDA graph cannot: SAC's noise, and IQN's levels
    output: Callable[[], Any] | None = None  # the network's for the batch, where that pass serves twice


class Extensible(Algorithm):
    """An algorithm whose update calls `targets`, takes steps on `losses`, and ends with `after_update`."""

    def setup(self, network: Any, context: LearnerContext) -> None:
        """Called once on each learner, before any update. The place for `context.keep`."""

    @abc.abstractmethod
    def targets(self, batch: Any, learner: Learner) -> Mapping[str, Any]:
        """What the network is to learn from a batch, by name. It is called without gradients."""

    @abc.abstractmethod
    def losses(self, batch: Any, targets: Tensors, learner: Learner) -> Tensors:
        """Named terms, which are all logged. Only the one named `loss` is minimised."""

    def after_update(self, network: Any, context: LearnerContext, at: Progress) -> None:
        """Called after a round's last optimiser step. With replay, after each step and the target network's refresh."""

    def _set_up(self, network: nn.Module, context: LearnerContext, target: nn.Module | None = None) -> Learner:
        self.setup(network, context)
        return Learner(network, target, context.kept, {}, context)

    def _schedules(self) -> Callable[[Progress], dict[str, float]]:
        """Gives `Learner.schedules`."""
        used = {name: value for name, value in self if isinstance(value, Schedule) and name not in _APPLIED_ELSEWHERE}
        return lambda at: {name: at.value(schedule) for name, schedule in used.items()}

    def _overrides(self, *names: str) -> bool:
        """Whether a class outside the package defines one of these methods."""
        bases = [base for base in type(self).__mro__ if not _is_built_in(base)]
        return any(name in vars(base) for base in bases for name in names)

    def _check_targets(self, targets: Any, shapes: Mapping[str, Any], logged: Collection[str] = ()) -> None:
        """A wrong shape would be broadcast in silence, and a misspelt name would leave the built-in target in force.

        A shape of None allows any.
        """
        if not isinstance(targets, Mapping):
            raise InputError(f"{self.name}: targets should return a dict, not a {type(targets).__name__}")
        for name, shape in shapes.items():
            if name not in targets:
                raise InputError(f"{self.name}: targets gave {list(targets)}, but the losses need {name!r}")
            if shape is not None and targets[name].shape != shape:
                given = tuple(targets[name].shape)
                raise InputError(f"{self.name}: the target {name!r} has the shape {given}, but needs {tuple(shape)}")
        unused = [name for name in targets if name not in shapes and name not in logged]
        if unused and not self._overrides("losses"):
            raise InputError(
                f"{self.name}: nothing reads the target {unused[0]!r}. The built-in losses read {list(shapes)}; "
                "override losses to use others"
            )

    def _checked_losses(self, batch: Any, targets: Tensors, learner: Learner) -> Tensors:
        terms = self.losses(batch, targets, learner)
        if not isinstance(terms, dict) or "loss" not in terms:
            raise InputError(f"{self.name}: losses should return a dict of tensors, with one named 'loss'")
        return terms

    def __init_subclass__(cls, **options: Any) -> None:
        """A misspelt method would never be called."""
        super().__init_subclass__(**options)
        if _is_built_in(cls):
            return
        missing = [name for name in _METHODS if name not in vars(cls)]
        for name, member in vars(cls).items():
            is_new = inspect.isfunction(member) and not (name.startswith("_") or hasattr(super(cls, cls), name))
            if name in _METHODS:
                _check_arguments(cls, name)
            elif is_new and (close := difflib.get_close_matches(name, missing, 1, _LIKENESS)):
                raise InputError(
                    f"Joyride never calls {cls.__name__}.{name}; did you mean {close[0]}? "
                    "If it is a method of your own, begin its name with an underscore"
                )


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("joyride.")


def _check_arguments(cls: type, name: str) -> None:
    if not inspect.isfunction(method := vars(cls)[name]):
        return
    expected = list(inspect.signature(getattr(Extensible, name)).parameters)
    try:
        inspect.signature(method).bind(*expected)
    except TypeError:
        raise InputError(f"{cls.__name__}.{name} should take the arguments ({', '.join(expected)})") from None
