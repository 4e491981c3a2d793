"""Finds the environment that a name stands for."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import re
import runpy
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

import ale_py
import cv2
import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ..core import user_code
from ..core.errors import InputError, unknown
from ..core.experience import State
from .atari import Atari, check_game
from .batch import EnvBatch, Traits
from .config import EnvConfig
from .environment import Environment
from .gym_environment import Factory, GymEnvironment, wrap_errors
from .recipe import Recipe
from .scores import is_named, wrappers_of
from .screens import RecordedAtari, RecordedGym
from .serial_batch import GymBatch, SerialBatch
from .spaces import reading
from .spaces.adapter import Adapter
from .spaces.raw_spaces import describe
from .trials import repeats_itself, step_seconds

_STOCK_ATARI_ARGUMENTS = {
    "game",
    "repeat_action_probability",
    "full_action_space",
    "frameskip",
    "max_num_frames_per_episode",
}


@dataclass(frozen=True)
class Entry:
    id: str
    implied: dict[str, object]  # the settings that the name stands for
    factory: Factory | None = None  # None for Atari
    raw_spaces: State | None = None
    normalizer: str | None = None  # a wrapper that scales observations by running statistics of its own

    def reading_for(self, given: Mapping[str, Any]) -> dict[str, object]:
        """The settings that say how a new run reads observations. `implied` alone gives the first release's reading."""
        if self.raw_spaces is None:
            return {"env.observation": "auto"} if given.get("env.observation") in (None, "image") else {}
        return reading.chosen(self.raw_spaces["observation"], given)

    def check_stands_in_for(self, trained: EnvConfig, name: str) -> None:
        """A game's screens are read in another way than any other environment's images."""
        if (self.factory is None) != (trained.kind == "atari"):
            raise InputError(f"only one of {name} and the model's {trained.id} is an Atari game")


class EnvironmentMaker:
    """Makes a run's environments. It is sent to remote actors, and carries what only the driver has registered."""

    def __init__(self, config: EnvConfig, entry: Entry | None = None) -> None:
        entry = entry or look_up(config.id, config)
        self.config = config
        self._factory, self._normalizer = entry.factory, entry.normalizer
        self.adapter = Adapter(config, entry.raw_spaces or _atari_spaces(config))
        self.spaces = self.adapter.spaces
        self.traits = Traits(exact_snapshots=entry.factory is None, runs_user_code=entry.factory is not None)

    def batch(
        self, rngs: Sequence[np.random.Generator], max_frames: int | None = None, single_episode: bool = False
    ) -> EnvBatch:
        """One environment for each generator, stepped in this process."""
        environments: list[Any] = []
        with contextlib.ExitStack() as unless_complete:
            for rng in rngs:
                environments.append(self.make(rng, max_frames))
                unless_complete.callback(environments[-1].close)
            unless_complete.pop_all()
        if self._factory is None:
            return SerialBatch(environments, single_episode)
        return GymBatch(environments, self.config.id, self.adapter, single_episode)

    def make(
        self, rng: np.random.Generator, max_frames: int | None = None, wrap: Callable[[Any], Any] = lambda env: env
    ) -> Environment:
        """`wrap` is applied last to a Gymnasium environment."""
        cv2.setNumThreads(0)
        config = self._capped(max_frames)
        if (factory := self._factory) is None:
            return Atari(config, rng)
        return GymEnvironment(config, lambda: wrap(factory()), self.adapter, rng)

    def refuse_normalizer(self) -> None:
        """For a new run only: models and runs that already have such a wrapper still open."""
        if self._normalizer:
            raise InputError(
                f"{self.config.id} is wrapped in {self._normalizer}, whose running statistics differ in each "
                "environment and are no part of a model, so the model would not play as it trained. Remove it, with "
                "any wrapper that clips its output, and set net.normalize_vectors, or for images net.normalize_pixels"
            )

    def repeat_themselves(self) -> bool:
        """Whether episodes follow from their seeds and actions, as far as a short trial shows."""
        if (factory := self._factory) is None:
            return True
        return repeats_itself(
            lambda: GymEnvironment(self.config, factory, self.adapter, np.random.default_rng(0)), self.spaces
        )

    def step_seconds(self) -> float:
        """How long a step takes, as far as a short trial shows."""
        with contextlib.closing(self.make(np.random.default_rng(0))) as environment:
            return step_seconds(environment, self.spaces)

    def make_recorded(
        self, rng: np.random.Generator, max_frames: int | None
    ) -> tuple[Environment, RecordedAtari | RecordedGym]:
        """An environment, and the part of it that keeps its screens."""
        config = self._capped(max_frames)
        if self._factory is None:
            game = RecordedAtari(config, rng)
            return game, game
        assert isinstance(self._factory, Recipe)
        with wrap_errors(config.id):
            recorded = RecordedGym(self._factory.rendering()(), self.adapter, config.id)
        return GymEnvironment(config, lambda: recorded, self.adapter, rng), recorded

    def _capped(self, max_frames: int | None) -> EnvConfig:
        return self.config.model_copy(update={"max_episode_frames": max_frames}) if max_frames else self.config


def check_playable(config: EnvConfig) -> None:
    """Refuses what the simulator itself would, as far as that can be told without making an environment."""
    if config.kind == "atari":
        check_game(config)


def look_up(name: str, config: EnvConfig | None = None) -> Entry:
    """Of `config`, only the keyword arguments and the wrappers count, since they may change the spaces."""
    shaping = (config.kwargs, config.wrappers) if config else ({}, ())
    if name in user_code.FROM_MAIN:
        return _inspect(Recipe(name, user_code.find(name), *shaping))
    module_name, colon, member = name.rpartition(":")
    module = user_code.import_module(module_name) if colon else None
    if module and member not in gymnasium.registry and not hasattr(module, member):
        _register_plugins(module_name)
    spec = gymnasium.registry.get(member)
    if spec and _is_stock_atari(spec):
        implied = {"env.kind": "atari", "env.sticky": spec.kwargs["repeat_action_probability"]}
        return Entry(
            spec.kwargs["game"], implied | ({"env.full_action_set": True} if spec.kwargs["full_action_space"] else {})
        )
    if spec:
        return _inspect(Recipe(name, spec, *shaping))
    if module is not None:
        if callable(factory := getattr(module, member, None)):
            return _inspect(Recipe(name, factory, *shaping))
        defined = user_code.defined_in(module)
        raise InputError(
            unknown(f"factory or environment id in {module_name}:", member, [*defined, *gymnasium.registry])
        )
    games = ale_py.roms.get_all_rom_ids()
    for game in games:
        if _letters(game) == _letters(name):
            return Entry(game, {"env.kind": "atari"})
    package = re.split(r"\W", name)[0].lower()
    if package != name.lower() and package.isidentifier() and importlib.util.find_spec(package):
        raise InputError(f"unknown environment {name!r}; if {package} registers it, write {package}:{name}")
    hint = f"An id that a module registers is written with it, as module:{name}"
    newest_first = sorted(gymnasium.registry, key=lambda known: -(gymnasium.registry[known].version or 0))
    raise InputError(f"{unknown('environment', name, [*games, *newest_first])} {hint}")


def is_stock_id(name: str) -> bool:
    """Whether the id is an Atari game's, or is registered just as Gymnasium registers it."""
    spec = gymnasium.registry[name]
    return _is_stock_atari(spec) or (name in _gymnasiums_own_ids() and spec == _gymnasiums_own_ids()[name])


def _is_stock_atari(spec: EnvSpec) -> bool:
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


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def _inspect(factory: Recipe) -> Entry:
    name = factory.name
    with wrap_errors(name):
        try:
            env: gymnasium.Env[Any, Any] | Exception = factory()
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            env = error
    if isinstance(env, Exception):
        raise InputError(f"cannot make {name}: {' '.join(str(env).split())}")
    with wrap_errors(name):
        gym_spaces = env.observation_space, env.action_space
        normalizer = _normalizer(env)
        env.close()
    raw_spaces = describe(*gym_spaces)
    actions = "continuous" if raw_spaces["action"]["type"] == "box" else "discrete"
    implied: dict[str, object] = {"env.kind": reading.kind_of(raw_spaces["observation"]), "env.actions": actions}
    return Entry(name, implied, factory, raw_spaces, normalizer)


def _normalizer(env: gymnasium.Env[Any, Any]) -> str | None:
    """Gymnasium's NormalizeObservation, and its many copies, keep their statistics in `obs_rms`."""
    for wrapper in wrappers_of(env):
        has_statistics = "obs_rms" in vars(wrapper) or is_named(wrapper, {"NormalizeObservation"})
        if has_statistics and getattr(wrapper, "update_running_mean", True):
            return type(wrapper).__name__
    return None


def _atari_spaces(config: EnvConfig) -> State:
    check_game(config)
    game = Atari(config, np.random.default_rng(0))
    shape = (*game.ale.getScreenDims(), 3) if config.has_images else (game.ale.getRAMSize(),)
    return describe(gymnasium.spaces.Box(0, 255, shape, np.uint8), gymnasium.spaces.Discrete(len(game.actions)))
