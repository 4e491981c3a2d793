"""What Joyride asks of a simulator."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from ...core.errors import InputError
from ...core.experience import State
from ..batch import EnvBatch, Traits
from ..config import EnvConfig, Wrapper
from ..environment import Environment, Screens
from ..serial_batch import SerialBatch
from ..spaces.adapter import Adapter


class Simulator(ABC):
    """The source of the environments that one name stands for. It is pickled for remote actors."""

    description: ClassVar[str]  # for messages, as in "an Atari game"
    kinds: ClassVar[tuple[str, ...]]  # the values of `env.kind` that it gives
    traits: ClassVar[Traits]

    def __init__(self, env_id: str, implied: dict[str, object]) -> None:
        self.id = env_id
        self.implied = implied  # the settings that the name stands for, with at least `env.kind`

    @classmethod
    @abstractmethod
    def find(cls, name: str, kwargs: Mapping[str, Any], wrappers: Sequence[Wrapper]) -> "Simulator | None":
        """None if the name is not one of this simulator's."""

    @classmethod
    @abstractmethod
    def names(cls) -> list[str]:
        """Those to suggest for a mistyped one."""

    @abstractmethod
    def raw_spaces(self, config: EnvConfig) -> State:
        """The observation and action spaces, as `spaces.raw_spaces.describe` gives them."""

    @abstractmethod
    def make(self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator) -> Environment:
        """An environment that takes all its randomness from `rng`."""

    def batch(self, environments: Sequence[Any], config: EnvConfig, adapter: Adapter, single_episode: bool) -> EnvBatch:
        """Steps environments that `make` gave."""
        return SerialBatch(environments, single_episode)

    def whole_batch(self, config: EnvConfig, adapter: Adapter, rngs: Sequence[np.random.Generator]) -> EnvBatch | None:
        """A group's batch, if the simulator makes it in one piece."""
        return None

    def make_recorded(
        self, config: EnvConfig, adapter: Adapter, rng: np.random.Generator
    ) -> tuple[Environment, Screens]:
        """An environment, and the part of it that keeps its screens."""
        raise InputError(f"cannot record {self.id}: it shows no image")

    @property
    def renders_safely(self) -> bool:
        """Whether `make_recorded` is known to have no side effects, and never to crash its process."""
        return False

    def reading_for(self, given: Mapping[str, Any]) -> dict[str, object]:
        """The settings that say how a new run reads observations, where the user has chosen those `given`."""
        return {}

    def defaults(self) -> dict[str, object]:
        """Settings for a new run. Like a preset's, they give way to the user's, and are dropped where inactive."""
        return {}

    def check_settings(self, config: EnvConfig) -> None:
        """Refuses what the simulator itself would, as far as that can be told without making an environment."""
        return

    def problem(self, config: EnvConfig, adapter: Adapter) -> str | None:
        """Why a new run would give a wrong result. Runs and models that exist are not asked."""
        return None

    def repeats_itself(self, config: EnvConfig, adapter: Adapter) -> bool:
        """Whether episodes follow from their seeds and actions."""
        return True

    def check_stands_in_for(self, trained: EnvConfig, name: str) -> None:
        """Each simulator prepares observations in its own way."""
        if trained.kind not in self.kinds:
            raise InputError(f"{name} is {self.description}, and the model's {trained.id} is not")
