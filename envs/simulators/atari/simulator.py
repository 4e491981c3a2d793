"""Finds a game by its name or its Gymnasium id, and checks its settings."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import ale_py
import gymnasium
import numpy as np
from ale_py import Action

from ....core.errors import InputError
from ....core.experience import State
from ...batch import Traits
from ...config import EnvConfig, Wrapper
from ...environment import Environment, Screens
from ...spaces.adapter import Adapter
from ...spaces.raw_spaces import describe
from ..base import Simulator
from ..gymnasium_ids import find_spec, is_stock_atari
from .emulator import Emulator
from .environment import Atari, RecordedAtari

_MULTIPLAYER = ("combat", "joust", "maze_craze", "warlords")
_FIRST_FRAMES = 8


class AtariSimulator(Simulator):
    description = "an Atari game"
    kinds = ("atari",)
    traits = Traits(exact_snapshots=True, runs_user_code=False)

    @classmethod
    def find(cls, name: str, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper]) -> "AtariSimulator | None":
        implied: dict[str, object] = {"env.kind": "atari"}
        if spec := find_spec(name):
            if not is_stock_atari(spec):
                return None
            implied["env.sticky"] = spec.kwargs["repeat_action_probability"]
            if spec.kwargs["full_action_space"]:
                implied["env.full_action_set"] = True
            return cls(spec.kwargs["game"], implied)
        games = {_letters(game): game for game in cls.names()}
        if ":" not in name and _letters(name) in games:
            return cls(games[_letters(name)], implied)
        return None

    @classmethod
    def names(cls) -> list[str]:
        return list(ale_py.roms.get_all_rom_ids())

    def raw_spaces(self, config: EnvConfig) -> State:
        self.check_settings(config)
        shape, action_count = _shape_and_action_count(config.id, config.has_images, config.full_action_set)
        return describe(gymnasium.spaces.Box(0, 255, shape, np.uint8), gymnasium.spaces.Discrete(action_count))

    def reading_for(self, given: Mapping[str, Any]) -> dict[str, object]:
        """`image` and `auto` both mean the screen."""
        return {"env.observation": "auto"} if given.get("env.observation") in (None, "image") else {}

    def check_settings(self, config: EnvConfig) -> None:
        # The emulator exits the process when given a game that has no single-player mode.
        if config.id in _MULTIPLAYER:
            raise InputError(f"{config.id} has no single-player mode in the emulator")
        for key, value in (("mode", config.mode), ("difficulty", config.difficulty)):
            if value is not None and value not in _choices(config.id)[key]:
                valid = ", ".join(map(str, _choices(config.id)[key]))
                raise InputError(f"env.{key} = {value} is no {key} of {config.id}, which has {valid}")
        if config.mode is not None and _is_over_at_once(config.id, config.mode, config.difficulty):
            raise InputError(
                f"the emulator ends every game of {config.id} in mode {config.mode} as it starts; "
                "choose another env.mode"
            )

    def make(self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator) -> Environment:
        return Atari(config, rng)

    @property
    def renders_safely(self) -> bool:
        return True

    def make_recorded(
        self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator
    ) -> tuple[Environment, Screens]:
        game = RecordedAtari(config, rng)
        return game, game


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


@functools.cache
def _shape_and_action_count(game: str, has_images: bool, full_action_set: bool | str) -> tuple[tuple[int, ...], int]:
    """Loading a game takes a tenth of a second."""
    emulator = Emulator(game, seed=0)
    ale = emulator.ale
    shape = (*ale.getScreenDims(), 3) if has_images else (ale.getRAMSize(),)
    return shape, len(emulator.actions(full_action_set))


@functools.cache
def _choices(game: str) -> dict[str, list[int]]:
    ale = Emulator(game, seed=0).ale
    return {"mode": ale.getAvailableModes(), "difficulty": ale.getAvailableDifficulties()}


@functools.cache
def _is_over_at_once(game: str, mode: int | None, difficulty: int | None) -> bool:
    emulator = Emulator(game, 0, mode, difficulty)
    emulator.reset()
    for _ in range(_FIRST_FRAMES):
        emulator.act(Action.NOOP)
    return emulator.ale.game_over()
