"""The learner of an algorithm with replay: batches in, and priorities out."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from torch import Tensor

from ..core.errors import InputError
from ..core.experience import State
from ..core.protocols import Observation, Progress
from ..core.sections import ReplayConfig
from ..core.spaces import Array
from ..core.stopwatch import stopwatch, timing
from ..networks.torso import update_input_statistics
from ..networks.weights import download
from ..replay.records.transitions import Priorities, Sample, Source
from .bonus import BonusLearner
from .context import Context
from .metrics import Diverged
from .replay_batches import SequenceBatches, TransitionBatches
from .shared_source import ReadChunks, ReceivingSource


@dataclass(frozen=True)
class UpdateSchedule:
    """Ties each update to the agent step at which it is due, so the replay ratio and the target period hold for any
    number of environments, on any hardware, and across resumes."""

    steps_per_update: Fraction
    warmup_steps: int
    round_steps: int
    budget: int

    def due_in(self, round_index: int) -> range:
        steps = (round_index * self.round_steps, (round_index + 1) * self.round_steps)
        return range(*(max(0, step - self.warmup_steps) // self.steps_per_update for step in steps))

    def progress(self, update: int) -> Progress:
        previous, steps = (self.warmup_steps + math.floor(n * self.steps_per_update) for n in (update, update + 1))
        return Progress(steps, self.budget, update, previous)


class ReplayLearner:
    def __init__(
        self,
        context: Context,
        batches: TransitionBatches | SequenceBatches,
        replay: ReplayConfig,
        batch_size: int,
        schedule: UpdateSchedule,
        bonus: BonusLearner | None,
    ) -> None:
        self.context = context
        self.schedule = schedule
        self._batches = batches
        self._replay = replay
        self._batch_size = batch_size
        self._bonus = bonus
        self.calls = 0  # of the update, in this process; one may make any number of optimiser steps

    def learn(self, source: Source, updates: range) -> None:
        at = self.schedule.progress(updates.start)
        self.context.begin_round(at)
        beta = at.value(self._replay.beta)
        samples = source.samples(updates, self._batch_size, beta)
        pairs = self._with_next_observations(self._with_returns(samples, updates))
        watch = stopwatch()
        with self.context.learning(), timing("replay"), contextlib.closing(samples), contextlib.closing(pairs):
            for offset, (sample, next_observation) in enumerate(pairs):
                watch.switch("forward_backward")
                if offset == 0:
                    self._update_input_statistics(sample)
                rows = functools.partial(self.context.parallel.rows, len(sample.weights))
                self.context.at = at = self.schedule.progress(updates[offset])
                batch = self._batches.batch(sample, next_observation)
                priorities = self.context.update(batch, at, rows)
                self.calls += 1
                if self._replay.prioritized:
                    source.update_priorities(sample, self._gathered(priorities, len(sample.weights)))
                watch.switch("replay")

    def follow(self, updates: range, read: ReadChunks) -> None:
        """Makes the updates of rank 0, on this rank's rows of its draws."""
        self.learn(ReceivingSource(read, self._batches.reader.gather, self.context.parallel), updates)

    def state_dict(self) -> State:
        return self.context.state_dict() | ({"bonus": self._bonus.state_dict()} if self._bonus else {})

    def load_state_dict(self, state: State) -> None:
        self.context.load_state_dict(state)
        if self._bonus:
            self._bonus.load_state_dict(state["bonus"])

    def _with_returns(self, samples: Iterator[Sample[Any]], updates: range) -> Iterator[Sample[Any]]:
        """Sums them with each update's own γ and n, where those change."""
        if not (isinstance(self._batches, TransitionBatches) and self._batches.returns.are_scheduled):
            return samples
        transitions = self._batches.returns.transitions
        return (
            replace(sample, records=transitions(sample.records, self.schedule.progress(updates[offset])))
            for offset, sample in enumerate(samples)
        )

    def _with_next_observations(
        self, samples: Iterator[Sample[Any]]
    ) -> Generator[tuple[Sample[Any], Observation | None], None, None]:
        """They are None unless the target network runs ahead."""
        lookahead = self.context.lookahead
        if lookahead and isinstance(self._batches, TransitionBatches):
            return lookahead.over(samples, self._batches.next_observation)
        return ((sample, None) for sample in samples)

    def _update_input_statistics(self, sample: Sample[Any]) -> None:
        if not (self.context.has_input_statistics or self._bonus):
            return
        own = self.context.device.upload(self._batches.frames(sample))
        frames = self.context.parallel.all_gather(own, len(sample.weights))
        self.context.update_input_statistics(frames)
        if self._bonus:
            update_input_statistics(self._bonus.module, frames)

    def _gathered(self, priorities: object, batch_size: int) -> Priorities:
        context = self.context
        shard = self.context.parallel.shard(batch_size)
        if not isinstance(priorities, Tensor) or priorities.shape != (shard.stop - shard.start,):
            raise InputError(
                f"replay.prioritized needs the update of {context.algo.name} to return a priority for each "
                "transition or sequence"
            )
        arriving = download(context.parallel.all_gather(priorities, batch_size).abs().float())
        return functools.partial(_finite, arriving, context.updates)


def _finite(arriving: Callable[[], Tensor], updates: int) -> Array:
    priorities = arriving().numpy()
    if not np.isfinite(priorities).all():
        raise Diverged("loss", updates)
    return priorities
