"""Finds a game by its name or its Gymnasium id, and checks its settings."""

import contextlib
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
from ...environment import Environment, EnvironmentFailure, Screens, random_action
from ...spaces.adapter import Adapter
from ...spaces.raw_spaces import describe, leaves
from ..base import Simulator
from ..gym.factory import RecordedGym
from ..gym.scores import Env, wrappers_of
from ..gym.simulator import GymSimulator
from ..gymnasium_ids import find_spec, is_stock_atari
from .emulator import Emulator
from .environment import Atari, RecordedAtari
from .wrapped import Game, WrappedAtari, factory_of, frame_space

_MULTIPLAYER = ("combat", "joust", "maze_craze", "warlords")
_FIRST_FRAMES = 8
_TRIED_STEPS = 50


class AtariSimulator(Simulator):
    description = "an Atari game"
    kinds = ("atari",)
    traits = Traits(exact_snapshots=True, runs_user_code=False)

    @classmethod
    def find(cls, name: str, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper]) -> "AtariSimulator | None":
        implied: dict[str, object] = {"env.kind": "atari"}
        make = functools.partial(WrappedAtariSimulator, wrappers=wrappers) if wrappers else AtariSimulator
        if spec := find_spec(name):
            if not is_stock_atari(spec):
                return None
            implied["env.sticky"] = spec.kwargs["repeat_action_probability"]
            if spec.kwargs["full_action_space"]:
                implied["env.full_action_set"] = True
            return make(spec.kwargs["game"], implied)
        games = {_letters(game): game for game in cls.names()}
        if ":" not in name and _letters(name) in games:
            return make(games[_letters(name)], implied)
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


class WrappedAtariSimulator(AtariSimulator):
    traits = Traits(exact_snapshots=False, runs_user_code=True)

    def __init__(self, game: str, implied: dict[str, object], wrappers: Sequence[Wrapper]) -> None:
        super().__init__(game, implied)
        plain = EnvConfig(id=game, kind="atari", kwargs={}, wrappers=tuple(wrappers))
        self.check_settings(plain)
        # The kind of action decides the preset, so it has to be known before the preset's `env.size` is.
        with contextlib.suppress(EnvironmentFailure):
            self.implied["env.actions"] = _as_gym(plain).implied["env.actions"]

    def raw_spaces(self, config: EnvConfig) -> State:
        """Where the wrappers keep the space of observations, a model takes screens as any other game's does."""
        plain = super().raw_spaces(config)
        wrapped = _as_gym(config).raw_spaces(config)
        observation = wrapped["observation"]
        if observation == describe(frame_space(config), gymnasium.spaces.Discrete(1))["observation"]:
            return wrapped | {"observation": plain["observation"]}
        if config.has_images and not any(all(leaf.space.get("channel_bounds", [None])) for leaf in leaves(observation)):
            raise InputError(
                f"env.wrappers give no image of {config.id} that has bounds. For vectors, set env.observation=ram, "
                "and replace NormalizeObservation by net.normalize_pixels"
            )
        return wrapped | {"observation": observation | {"from_wrappers": True}}

    def make(self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator) -> Environment:
        return WrappedAtari(config, adapter, rng)

    @property
    def renders_safely(self) -> bool:
        return False

    def make_recorded(
        self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator
    ) -> tuple[Environment, Screens]:
        recorded: list[RecordedGym] = []

        def recording(env: Env) -> Env:
            recorded.append(RecordedGym(env, adapter, config.id))
            maps_actions = any(isinstance(each, gymnasium.ActionWrapper) for each in wrappers_of(env))
            if env.action_space is env.unwrapped.action_space and not maps_actions:
                recorded[0].action_names = env.get_wrapper_attr("get_action_meanings")()
            return recorded[0]

        return WrappedAtari(config, adapter, rng, RecordedAtari, recording), recorded[0]

    def problem(self, config: EnvConfig, adapter: Adapter) -> str | None:
        return _as_gym(config).problem(config, adapter)

    def repeats_itself(self, config: EnvConfig, adapter: Adapter) -> bool:
        """Whether a new copy can restore a second episode."""
        rng = np.random.default_rng(0)
        with contextlib.suppress(EnvironmentFailure), contextlib.ExitStack() as stack:
            played, new = (
                stack.enter_context(contextlib.closing(self.make(config, adapter, each))) for each in rng.spawn(2)
            )
            for _ in range(2):
                frame = played.reset()
                for _ in range(_TRIED_STEPS):
                    step = played.step(random_action(rng, adapter.spaces, frame))
                    frame = played.reset() if step.terminated or step.truncated else step.frame
            return new.restore(played.state_dict())
        return True


class _RepeatingGame(Game):
    """Every episode starts alike, so that any other difference between two is the wrappers' doing."""

    def __init__(self, config: EnvConfig) -> None:
        super().__init__(config, Atari(config, np.random.default_rng(0)))
        self._first = self.atari.state_dict()

    def reset(self, **kwargs: Any) -> Any:
        self.atari.restore(self._first)
        return super().reset(**kwargs)


def _as_gym(config: EnvConfig) -> GymSimulator:
    """To inspect and to check the wrappers as those of any environment."""
    return GymSimulator(factory_of(config, lambda: _RepeatingGame(config)))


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
