"""Finds a batched simulator by its factory or its id, and checks it."""

import contextlib
from collections.abc import Sequence

import numpy as np
from gymnasium import Env
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from ....core.errors import InputError
from ...batch import EnvBatch
from ...config import EnvConfig
from ...spaces.adapter import Adapter
from ..gym.environment import wrap_errors
from ..gym.scores import LEARNING_AIDS, RECORDERS, is_named, wrappers_of
from ..gym.simulator import GymSimulator, find_source, normalizer, steady_frames
from . import packages
from .batch import VectorBatch
from .factory import VectorFactory, takes


class VectorSimulator(GymSimulator):
    """A group is one vector environment. Everything else sees a batch of one, as a Gymnasium environment."""

    factory: VectorFactory

    def __init__(self, factory: VectorFactory) -> None:
        super().__init__(factory)
        self.implied["env.vectorized"] = True
        # Two, so that a factory which ignores `num_envs` is refused whatever size it has.
        with wrap_errors(self.id), contextlib.closing(factory.environments(2, None)) as environments:
            simulator = environments.simulator
            self._is_atari = packages.is_atari(simulator)
            self._is_plain_pool = packages.is_envpool(environments.env)
            self._steady_frames = min(map(steady_frames, _simulators_in(simulator)))
            copies = []
            self._hides_masks = False
            if isinstance(simulator, SyncVectorEnv | AsyncVectorEnv):
                with contextlib.closing(simulator.env_fns[0]()) as one:
                    copies = list(wrappers_of(one))
                    self._steady_frames = steady_frames(one.unwrapped)
                    self._hides_masks = one.has_wrapper_attr("action_masks")
        self._normalizer = normalizer([*environments.layers[:-1], *copies])
        self._score_hider = _score_hider(copies)

    @classmethod
    def find_batched(cls, name: str, config: EnvConfig | None) -> "VectorSimulator | None":
        """None if the name and the settings stand for single environments."""
        is_asked = config.vectorized if config and "vectorized" in config.model_fields_set else None
        if is_asked is False or not (is_asked or ":" in name):
            return None
        source = find_source(name)
        if is_asked and source is None:
            raise InputError(f"env.vectorized needs a Gymnasium id, as CartPole-v1 and ALE/Pong-v5 are, not {name!r}")
        if source is None or not (is_asked or takes(source, "num_envs")):
            return None
        if isinstance(source, EnvSpec) and source.vector_entry_point is None:
            raise InputError(f"{name} has no vector entry point. Without env.vectorized, Joyride makes the copies")
        return cls(VectorFactory(name, source, config.kwargs if config else {}, config.wrappers if config else ()))

    def whole_batch(self, config: EnvConfig, adapter: Adapter, rngs: Sequence[np.random.Generator]) -> EnvBatch:
        return VectorBatch(config, self.factory.environments, adapter, rngs)

    def defaults(self) -> dict[str, object]:
        """These Atari games stack their own frames."""
        return super().defaults() | ({"env.stack": 1, "env.clip_rewards": True} if self._is_atari else {})

    def problem(self, config: EnvConfig, adapter: Adapter) -> str | None:
        way_on = "Return one of them from a function without num_envs, and Joyride makes the copies"
        if self._score_hider:
            return f"the environments of {config.id} are wrapped in {self._score_hider}, which hides scores. {way_on}"
        if self._hides_masks and not self._offers_mask:
            return f"the environments of {config.id} have action_masks(), which a batch does not pass on. {way_on}"
        return None if self._is_plain_pool else super().problem(config, adapter)  # each episode there makes a pool

    def repeats_itself(self, config: EnvConfig, adapter: Adapter) -> bool:
        return self._is_plain_pool or super().repeats_itself(config, adapter)


def _simulators_in(batch: object) -> list[object]:
    """It, and the environments and batches that it holds."""
    found = [batch]
    for holder in found:  # which grows
        parts = [part for held in vars(holder).values() for part in (held if type(held) in (list, tuple) else [held])]
        inner = [part.unwrapped for part in parts if isinstance(part, Env | VectorEnv)]
        found += [each for each in inner if not any(each is known for known in found)]
    return found


def _score_hider(wrappers: Sequence[object]) -> str | None:
    """Of one environment's wrappers, from the outermost inwards. A recorder reports the rewards that reach it."""
    is_recorded = False
    for wrapper in reversed(wrappers):
        is_recorded |= is_named(wrapper, RECORDERS)
        if is_named(wrapper, {"EpisodicLifeEnv"} if is_recorded else LEARNING_AIDS):
            return type(wrapper).__name__
    return None
