"""Finds the algorithm that `algo.name` stands for. Nothing else knows which algorithms exist."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any, NoReturn

from pydantic import ConfigDict

from ..core import user_code
from ..core.algorithm import Algorithm, RolloutSpec
from ..core.errors import InputError, unknown
from ..core.machine import no_garbage_collection

# Imported on first use, since each needs torch.
BUILT_IN = {
    "a2c": "joyride.algorithms.a2c:A2C",
    "ppo": "joyride.algorithms.ppo:PPO",
    "dqn": "joyride.algorithms.dqn:DQN",
    "qr-dqn": "joyride.algorithms.qr_dqn:QRDQN",
    "iqn": "joyride.algorithms.iqn:IQN",
    "pqn": "joyride.algorithms.pqn:PQN",
    "r2d2": "joyride.algorithms.r2d2:R2D2",
    "sac": "joyride.algorithms.sac:SAC",
}
_BONUSES = {"icm": "joyride.algorithms.icm:ICM"}


class Unimported(Algorithm):
    """The stored settings of an algorithm outside the package, for readers that must not run its code."""

    model_config = ConfigDict(extra="allow")
    takes_box_actions = True
    bonus: Any = None

    def experience(self) -> RolloutSpec:
        return RolloutSpec()

    def network(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(f"the algorithm {self.name} has not been imported")

    policy = learner = network


def find(name: object, may_import: bool = True) -> type[Algorithm]:
    if isinstance(name, str) and name in BUILT_IN:
        with no_garbage_collection():
            return pkgutil.resolve_name(BUILT_IN[name])  # type: ignore[no-any-return]
    if not (isinstance(name, str) and ":" in name):
        problem = unknown("algorithm", str(name), BUILT_IN)
        raise InputError(f"algo.name: {problem} Your own is named as my_file:MyAlgorithm")
    if not may_import:
        return Unimported
    algorithm = user_code.find(name)
    if not (isinstance(algorithm, type) and issubclass(algorithm, Algorithm)):
        raise InputError(f"algo.name: {name} is not a subclass of joyride.Algorithm")
    if inspect.isabstract(algorithm):
        raise InputError(f"algo.name: {name} lacks the methods {', '.join(sorted(algorithm.__abstractmethods__))}")
    return algorithm


def find_bonus(name: str) -> Callable[..., Any]:
    return user_code.find(_BONUSES.get(name, name))


def bonus_defaults(name: object, env_kind: str) -> dict[str, object]:
    """A built-in bonus's arguments are stored with the run, as any other default is."""
    keywords = {"features": 6 if env_kind == "vector" else 64, "forward_weight": 0.2} if name == "icm" else {}
    return {f"algo.bonus_kwargs.{key}": value for key, value in keywords.items()}


def own_defaults(name: object) -> set[str]:
    """The `algo.*` keys to which a custom algorithm, or a base of it outside the package, gives a default."""
    algorithm = find(name)
    outside = [base for base in algorithm.__mro__ if not base.__module__.startswith("joyride.")]
    return {
        f"algo.{key}"
        for key, field in algorithm.model_fields.items()
        if not field.is_required() and any(key in inspect.get_annotations(base) for base in outside)
    }


def owners(key: str) -> list[str]:
    """The built-in algorithms that have this `algo.*` key."""
    return [
        algorithm.__name__
        for algorithm in map(find, BUILT_IN)
        if any(key == f"algo.{name}" for name in algorithm.model_fields)
    ]
