"""The defaults that have changed since the first release, whose run folders do not record their command."""

from collections.abc import Callable, Set
from typing import NamedTuple

from . import layers
from .layers import Layer
from .schema import Config


class _Default(NamedTuple):
    key: str
    value: object
    applies: Callable[[Config], bool]
    successors: tuple[str, ...] = ()  # newer keys, which a command may set in its place


_DEFAULTS = (
    _Default("net.hidden", [], lambda config: (config.preset, config.env.kind) == ("dqn-parl", "vector")),
    _Default("icm.weight", 0.01, lambda config: config.icm.enabled, ("icm.normalize",)),
    _Default("icm.normalize", False, lambda config: config.icm.enabled),
)


def with_first_defaults(config: Config, chosen: Set[str]) -> Config:
    """What the first release made of the command that comes to `config` today, and that set the keys `chosen`."""
    defaults = {
        default.key: default.value
        for default in _DEFAULTS
        if default.applies(config) and chosen.isdisjoint((default.key, *default.successors))
    }
    return layers.build([Layer("the first release", layers.to_values(config) | defaults, False)])
