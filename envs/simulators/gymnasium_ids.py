"""Gymnasium's registry of ids, which holds the Atari games too."""

import functools
import importlib.metadata
import runpy
import warnings
from unittest import mock

import ale_py
import gymnasium
from gymnasium.envs.registration import EnvSpec

from ...core import user_code

gymnasium.register_envs(ale_py)

_STOCK_ATARI_ARGUMENTS = {
    "game",
    "repeat_action_probability",
    "full_action_space",
    "frameskip",
    "max_num_frames_per_episode",
}


def find_spec(name: str) -> EnvSpec | None:
    """An id may be written after the module that registers it, as `module:id`."""
    if user_code.is_from_main(name):
        return None
    module_name, colon, member = name.rpartition(":")
    if colon:
        module = user_code.import_module(module_name)
        if member not in gymnasium.registry and not hasattr(module, member):
            _register_plugins(module_name)
    return gymnasium.registry.get(member)


def is_stock_id(name: str) -> bool:
    """Whether the id is an Atari game's, or is registered just as Gymnasium registers it."""
    if (spec := gymnasium.registry.get(name)) is None:
        return False
    return is_stock_atari(spec) or (name in _gymnasiums_own_ids() and spec == _gymnasiums_own_ids()[name])


def is_gymnasiums_name(name: str) -> bool:
    """Whether Gymnasium registers that id, whatever a program has made of it since."""
    return name in _gymnasiums_own_ids()


def is_stock_atari(spec: EnvSpec) -> bool:
    """A user's id may set more than the game, such as a difficulty; it then runs as a plain Gymnasium environment."""
    return spec.entry_point == "ale_py.env:AtariEnv" and spec.kwargs.keys() == _STOCK_ATARI_ARGUMENTS


@functools.cache
def _gymnasiums_own_ids() -> dict[str, EnvSpec]:
    """The registry does not say who registered an id, so Gymnasium's registrations are repeated into an empty one."""
    specs: dict[str, EnvSpec] = {}
    with mock.patch("gymnasium.envs.registration.registry", specs):
        runpy.run_path(gymnasium.envs.__file__)
    return specs


def _register_plugins(package: str) -> None:
    """Some packages, such as MinAtar, leave their ids to an entry point, which Gymnasium 1.0 stopped loading."""
    for plugin in importlib.metadata.entry_points(group="gymnasium.envs"):
        if plugin.module.partition(".")[0] == package:
            with user_code.wrap_errors(f"importing {plugin.value}"), warnings.catch_warnings(action="ignore"):
                if callable(register := plugin.load()):
                    register()
