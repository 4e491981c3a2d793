"""Finds the simulator that a name stands for, and makes a run's environments with it."""

import contextlib
import importlib.util
import re
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from ..core.errors import InputError, unknown
from .batch import EnvBatch
from .config import EnvConfig, about_evaluation, task_names
from .environment import Environment, Screens, random_action
from .simulators.atari.simulator import AtariSimulator
from .simulators.base import Simulator
from .simulators.gym.simulator import GymSimulator
from .simulators.tasks import TaskBatch, Tasks
from .simulators.vector.simulator import VectorSimulator
from .spaces.adapter import Adapter

# The first that knows a name gets it.
SIMULATORS: tuple[type[Simulator], ...] = (AtariSimulator, GymSimulator)

_TIMED_STEPS = 50
_TIMED_SECONDS = 0.5


def look_up(name: str, config: EnvConfig | None = None) -> Simulator:
    """Of `config`, only `kwargs`, `wrappers` and `vectorized` count, since they may change the spaces."""
    if len(names := task_names(name)) > 1:
        parts = [look_up(each, config) for each in names]
        if batched := [part.id for part in parts if isinstance(part, VectorSimulator)]:
            raise InputError(f"{batched[0]} is a batched simulator, which cannot share a run with other environments")
        return Tasks(parts)
    if whole := VectorSimulator.find_batched(name, config):
        return whole
    kwargs = config.kwargs if config else {}
    wrappers = config.wrappers if config else ()
    for candidate in SIMULATORS:
        if simulator := candidate.find(name, kwargs, wrappers):
            return simulator
    package = re.split(r"\W", name)[0].lower()
    if package != name.lower() and package.isidentifier() and importlib.util.find_spec(package):
        raise InputError(f"unknown environment {name!r}; if {package} registers it, write {package}:{name}")
    hint = f"An id that a module registers is written with it, as module:{name}"
    known = [each for candidate in SIMULATORS for each in candidate.names()]
    raise InputError(f"{unknown('environment', name, known)} {hint}")


class EnvironmentMaker:
    """Makes a run's environments. It is sent to remote actors, and carries what only the driver has registered."""

    def __init__(self, config: EnvConfig, simulator: Simulator | None = None) -> None:
        self.config = config
        self.simulator = simulator or look_up(config.id, config)
        self.adapter = Adapter(config, self.simulator.raw_spaces(config))
        self.spaces = self.adapter.spaces
        self.traits = self.simulator.traits
        parts = self.simulator.parts if isinstance(self.simulator, Tasks) else ()
        self._tasks = [EnvironmentMaker(config.of_task(part.id), part) for part in parts]

    def for_evaluation(self, changes: Mapping[str, Any]) -> "EnvironmentMaker":
        """The environments under `eval.env`, which have to fit the same agent."""
        if not changes:
            return self
        config = self.config.changed_by(changes)
        with about_evaluation():
            simulator = (
                look_up(config.id, config)
                if changes.keys() & {"id", "kwargs", "wrappers", "vectorized"}
                else self.simulator
            )
            simulator.check_stands_in_for(self.config, config.id)
            other = EnvironmentMaker(config, simulator)
        if other.spaces != self.spaces:
            raise InputError(
                f"eval.env has to keep the spaces, but training has ({self.adapter.summary()}) "
                f"and evaluation ({other.adapter.summary()})"
            )
        return other

    def batch(self, rngs: Sequence[np.random.Generator], single_episode: bool = False, first: int = 0) -> EnvBatch:
        """One environment for each generator, stepped in this process."""
        if self._tasks:
            return self._task_batch(rngs, single_episode, first)
        if not single_episode and (whole := self.simulator.whole_batch(self.config, self.adapter, rngs)):
            return whole
        environments: list[Environment] = []
        with contextlib.ExitStack() as unless_complete:
            for rng in rngs:
                environments.append(self.make(rng))
                unless_complete.callback(environments[-1].close)
            unless_complete.pop_all()
        return self.simulator.batch(environments, self.config, self.adapter, single_episode)

    def _task_batch(self, rngs: Sequence[np.random.Generator], single_episode: bool, first: int) -> EnvBatch:
        count = len(self._tasks)
        batches: list[EnvBatch] = []
        with contextlib.ExitStack() as unless_complete:
            for row in range(min(count, len(rngs))):
                batches.append(self._tasks[(first + row) % count].batch(rngs[row::count], single_episode))
                unless_complete.callback(batches[-1].close)
            unless_complete.pop_all()
        return TaskBatch(batches, len(rngs))

    def make(self, rng: np.random.Generator) -> Environment:
        cv2.setNumThreads(0)
        return self.simulator.make(self.config, self.adapter, rng)

    def make_recorded(self, rng: np.random.Generator) -> tuple[Environment, Screens]:
        """An environment, and the part of it that keeps its screens."""
        return self.simulator.make_recorded(self.config, self.adapter, rng)

    def problem(self) -> str | None:
        """Why a new run would give a wrong result."""
        return self.simulator.problem(self.config, self.adapter)

    def repeat_themselves(self) -> bool:
        """Whether episodes follow from their seeds and actions, as far as a few short ones show."""
        return self.simulator.repeats_itself(self.config, self.adapter)

    def step_seconds(self) -> float:
        """How long a step takes: the median, since first steps may be slow."""
        rng = np.random.default_rng(0)
        seconds: list[float] = []
        with contextlib.closing(self.make(np.random.default_rng(0))) as environment:
            frame = environment.reset()
            while len(seconds) < _TIMED_STEPS and sum(seconds) < _TIMED_SECONDS:
                action = random_action(rng, self.spaces, frame)
                started = time.perf_counter()
                step = environment.step(action)
                seconds.append(time.perf_counter() - started)
                frame = environment.reset() if step.terminated or step.truncated else step.frame
        return statistics.median(seconds)
