"""Spreads the episodes of evaluations over workers. An episode depends on its number, not on its worker."""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...actors.evaluation import EvaluationProgress, Evaluator
from ...cluster.workers import Call, Host, Worker, WorkerLost, wait_for
from ...core.errors import InputError, RunError
from ...core.experience import Episode, Weights
from ...core.stopwatch import timing
from ...envs.batch import Traits
from ...envs.environment import EnvironmentFailure
from ...monitor.status import Process
from .supervisor import CLOSE_SECONDS, SupervisedEvaluation, SupervisedEvaluator, Supervisor

SLICE_SECONDS = 2.0
_TICK_SECONDS = 0.2


@dataclass(eq=False)
class Job(SupervisedEvaluation):
    """One evaluation."""

    weights: Weights
    numbers: range  # of its episodes
    finished: dict[int, Episode] = field(default_factory=dict)
    shared: Any = None  # the weights, as workers get them

    @property
    def is_over(self) -> bool:
        return self.failure is not None or len(self.finished) == len(self.numbers)

    @property
    def episodes(self) -> list[Episode]:
        return [self.finished[number] for number in self.numbers]


@dataclass(eq=False, kw_only=True)
class EvaluatorSlot(SupervisedEvaluator):
    index: int
    worker: Worker
    call: Call | None  # its start, or a time slice
    job: Job | None = None
    numbers: Sequence[int] = ()  # of the episodes that it holds; between slices, only one that it has begun
    process: Process | None = None


class EvaluatorPool:
    """Starts with `least` workers, and adds more, up to `most`, while it is behind."""

    def __init__(
        self,
        host: Host,
        build: Callable[[], Evaluator],
        supervisor: Supervisor,
        least: int,
        most: int,
        traits: Traits,
        gpus: float = 0,
    ) -> None:
        self._host = host
        self._build = build
        self._supervisor = supervisor
        self._traits = traits
        self._size = least
        self._most = most
        self._gpus = gpus  # for each worker
        self._slots: list[EvaluatorSlot] = []
        self._advanced_at = time.monotonic()

    @property
    def processes(self) -> list[Process]:
        return [slot.process for slot in list(self._slots) if slot.process and self._host.is_remote]

    def advance(self, jobs: Sequence[Job], must_wait: bool) -> None:
        """Takes the time slices that have ended, and asks for the next. The earlier jobs come first."""
        # In a single process, a slice lasts as long as the round before it did.
        shares_process = not (self._host.is_remote or must_wait)
        seconds = min(time.monotonic() - self._advanced_at, SLICE_SECONDS) if shares_process else SLICE_SECONDS
        if busy := [slot for slot in self._slots if slot.call]:
            self._supervisor.check_stop()
            calls = [slot.call for slot in busy if slot.call]
            ended = self._host.ready(calls, 1, _TICK_SECONDS if must_wait else 0)
            for slot, has_ended in zip(busy, ended, strict=True):
                if has_ended or slot.is_overdue:
                    self._take(slot, is_behind=must_wait or len(jobs) > 1)
        if open_jobs := [job for job in jobs if not job.is_over]:
            self._fill()
            self._assign_episodes(open_jobs, seconds)
        self._advanced_at = time.monotonic()

    @timing("clips")
    def clip(self, job: Job, steps: int) -> bytes | None:
        """None if it has to be asked for again, or the job has failed."""
        self._fill()
        slot = self._slots[0]
        try:
            clip: bytes = self._supervisor.wait_for_slow_call(slot.name, slot.worker.call("clip", job.weights, steps))
        except (WorkerLost, EnvironmentFailure) as cause:
            self._supervisor.restart_evaluator(self, slot, cause, job, episodes=[0])
            return None
        return clip

    def stop(self) -> None:
        if self._slots:
            self.stop_evaluators(self._slots, close_environments=True)

    def stop_evaluators(self, evaluators: Sequence[EvaluatorSlot], close_environments: bool) -> None:
        self._slots = [slot for slot in self._slots if slot not in evaluators]
        workers = [slot.worker for slot in evaluators]
        if close_environments and self._traits.runs_user_code:  # a simulator may take seconds to close
            for call in [worker.call("close") for worker in workers]:
                with contextlib.suppress(RunError, InputError):
                    wait_for(call, CLOSE_SECONDS + SLICE_SECONDS)
        self._host.stop(*workers)

    def _fill(self) -> None:
        """Starts workers until there are `_size`."""
        taken = {slot.index for slot in self._slots}
        free = (index for index in itertools.count() if index not in taken)
        for index in itertools.islice(free, self._size - len(taken)):
            name = f"evaluator {index}" if index else "the evaluator"
            worker = self._host.spawn(self._build, gpus=self._gpus)
            timeout = self._supervisor.timeout(name, usual_seconds=None)
            self._slots.append(
                EvaluatorSlot(name=name, index=index, timeout=timeout, worker=worker, call=worker.started)
            )

    def _take(self, slot: EvaluatorSlot, is_behind: bool) -> None:
        assert slot.call is not None
        try:
            result = self._supervisor.wait_for_evaluator(slot, slot.call)
        except (WorkerLost, EnvironmentFailure) as cause:
            self._supervisor.restart_evaluator(self, slot, cause, slot.job, slot.numbers)
            return
        slot.call = None
        if slot.job is None:  # it has only started
            host, pid = result
            slot.process = Process("evaluator", host, pid, slot.index, self._supervisor.restarts[slot.name])
            return
        played: EvaluationProgress = result
        slot.job.finished |= {episode.env: episode for episode in played.finished}
        left = slot.numbers[len(played.finished) :]
        slot.numbers = left[:1] if played.has_begun_next else ()
        if played.finished:
            self._supervisor.answered(slot.name)
        have_all_started = all(each.job or not each.call for each in self._slots)
        if is_behind and len(left) > 1 and have_all_started:
            self._size = max(self._size, min(2 * len(self._slots), self._most))

    def _assign_episodes(self, jobs: Sequence[Job], seconds: float) -> None:
        """An idle worker gets the episode that it has begun, and a share of those that nobody holds."""
        for slot in self._slots:
            if not slot.call and (slot.job not in jobs or not slot.numbers):
                slot.job = None
                slot.numbers = ()
        for job in jobs:
            held = {number for slot in self._slots if slot.job is job for number in slot.numbers}
            free = [number for number in job.numbers if number not in held and number not in job.finished]
            share = math.ceil(len(free) / len(self._slots))
            idle = [slot for slot in self._slots if not slot.call and slot.job in (job, None)]
            for slot in sorted(idle, key=lambda slot: len(slot.numbers)):
                slot.numbers = [*slot.numbers, *free[:share]]
                free = free[share:]
                if slot.numbers:
                    job.shared = job.shared or self._host.share(job.weights)
                    # Its first slice also makes an environment and compiles the kernels.
                    usual = SLICE_SECONDS if slot.job is job else None
                    slot.job = job
                    slot.timeout = self._supervisor.timeout(slot.name, usual)
                    slot.called_at = time.monotonic()
                    slot.call = slot.worker.call("advance", job.shared, seconds, slot.numbers)
