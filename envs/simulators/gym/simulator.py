"""Finds a Gymnasium environment by its id or its factory, and inspects its spaces."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ....core import user_code
from ....core.errors import InputError, unknown
from ....core.experience import State
from ...batch import EnvBatch, Traits
from ...config import EnvConfig, Wrapper
from ...environment import Environment, EnvironmentFailure, Screens
from ...spaces import reading
from ...spaces.adapter import Adapter
from ...spaces.masks import find_mask
from ...spaces.raw_spaces import describe
from ..base import Simulator
from ..gymnasium_ids import find_spec
from .batch import GymBatch
from .checks import FIRST_FRAMES, Checks
from .environment import GymEnvironment, wrap_errors
from .factory import Factory, RecordedGym
from .scores import Env, is_named, wrappers_of

# MuJoCo is not among them: it needs OpenGL, without which it may end the process.
_DRAWN_BY_PYGAME = ("gymnasium.envs.classic_control.", "gymnasium.envs.box2d.", "gymnasium.envs.toy_text.")


class GymSimulator(Simulator):
    description = "a Gymnasium environment"
    kinds = ("image", "vector", "mixed")
    traits = Traits(exact_snapshots=False, runs_user_code=True)

    def __init__(self, factory: Factory) -> None:
        self.factory = factory
        env = _first_instance(factory)
        with wrap_errors(factory.name):
            gym_spaces = env.observation_space, env.action_space
            self._normalizer = normalizer(wrappers_of(env))
            layers = [*wrappers_of(env), env.unwrapped]
            self._carries_state = any(getattr(layer, "carries_state", False) is True for layer in layers)
            self._steady_frames = steady_frames(env.unwrapped)
            env.close()
        self._raw_spaces = describe(*gym_spaces)
        kind = reading.kind_of(self._raw_spaces["observation"], "uint8_image")
        actions = "continuous" if self._raw_spaces["action"]["type"] == "box" else "discrete"
        super().__init__(factory.name, {"env.kind": kind, "env.actions": actions})

    @classmethod
    def find(cls, name: str, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper]) -> "GymSimulator | None":
        source = find_source(name)
        return None if source is None else cls(Factory(name, source, kwargs, wrappers))

    @classmethod
    def names(cls) -> list[str]:
        """The newest versions first."""
        return sorted(gymnasium.registry, key=lambda name: -(gymnasium.registry[name].version or 0))

    def raw_spaces(self, config: EnvConfig) -> State:
        return self._raw_spaces

    def make(self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator) -> GymEnvironment:
        return GymEnvironment(config, self.factory, adapter, rng)

    def batch(self, environments: Sequence[Any], config: EnvConfig, adapter: Adapter, single_episode: bool) -> EnvBatch:
        return GymBatch(environments, config.id, adapter, single_episode)

    def make_recorded(
        self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator
    ) -> tuple[Environment, Screens]:
        with wrap_errors(config.id):
            recorded = RecordedGym(self.factory.rendering()(), adapter, config.id)
        return GymEnvironment(config, lambda: recorded, adapter, rng), recorded

    @property
    def renders_safely(self) -> bool:
        spec = self.factory.source
        if not isinstance(spec, EnvSpec) or spec.additional_wrappers or self.factory.wrappers:
            return False
        return isinstance(spec.entry_point, str) and spec.entry_point.startswith(_DRAWN_BY_PYGAME)

    def reading_for(self, given: Mapping[str, Any]) -> dict[str, object]:
        return reading.chosen(self._raw_spaces["observation"], given)

    def defaults(self) -> dict[str, object]:
        action = self._raw_spaces["action"]
        if action["type"] == "box":
            return {}
        defaults: dict[str, object] = {}
        if action["shape"]:
            defaults["env.action_heads"] = "separate"
        if self._offers_mask:
            defaults["env.action_mask"] = True
        return defaults

    def problem(self, config: EnvConfig, adapter: Adapter) -> str | None:
        if self._normalizer:
            return (
                f"{config.id} is wrapped in {self._normalizer}, whose running statistics differ in each "
                "environment and are no part of a model, so the model would not play as it trained. Remove it, with "
                "any wrapper that clips its output, and set net.normalize_vectors, or for images net.normalize_pixels"
            )
        return Checks(config, self.factory, adapter, self._carries_state, self._steady_frames).problem()

    def repeats_itself(self, config: EnvConfig, adapter: Adapter) -> bool:
        return Checks(config, self.factory, adapter).repeats_itself()

    @functools.cached_property
    def _offers_mask(self) -> bool:
        """A failure is left for training to report."""
        with contextlib.suppress(EnvironmentFailure), wrap_errors(self.id), contextlib.closing(self.factory()) as env:
            observation, info = env.reset(seed=0)
            return find_mask(observation, info, env) is not None
        return False


def find_source(name: str) -> EnvSpec | Callable[..., Any] | None:
    return find_spec(name) or _find_function(name)


def _find_function(name: str) -> Callable[..., Any] | None:
    if user_code.is_from_main(name):
        return user_code.find(name)
    module_name, colon, member = name.rpartition(":")
    if not colon:
        return None
    module = user_code.import_module(module_name)
    function: Callable[..., Any] | None = getattr(module, member, None)
    if not callable(function):
        known = [*user_code.defined_in(module), *gymnasium.registry]
        raise InputError(unknown(f"factory or environment id in {module_name}:", member, known))
    return function


def _first_instance(factory: Factory) -> Env:
    """A missing package is bad input, and no failure of the environment."""
    with wrap_errors(factory.name):
        try:
            return factory()
        except (gymnasium.error.DependencyNotInstalled, ImportError) as error:
            missing = " ".join(str(error).split())
    raise InputError(f"cannot make {factory.name}: {missing}")


def steady_frames(env: object) -> int:
    """A physics engine's first step may depend on its world's past, and Box2D's environments step in their reset."""
    if any(type(held).__module__.startswith("Box2D") for held in vars(env).values()):
        return 0
    return 1 if user_code.is_installed(inspect.getmodule(type(env)) or gymnasium) else FIRST_FRAMES


def normalizer(wrappers: Iterable[object]) -> str | None:
    """Gymnasium's NormalizeObservation, and its many copies, keep their statistics in `obs_rms`."""
    for wrapper in wrappers:
        has_statistics = "obs_rms" in vars(wrapper) or is_named(wrapper, {"NormalizeObservation"})
        if has_statistics and getattr(wrapper, "update_running_mean", True):
            return type(wrapper).__name__
    return None
