"""Spreads the episodes of evaluations over workers. An episode depends on its number, not on its worker."""

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...actors.evaluation import Evaluator, Played
from ...cluster.workers import Call, Host, Worker, WorkerLost, wait_for
from ...core.errors import InputError, RunError
from ...core.experience import Episode, Weights
from ...envs.batch import Traits
from ...envs.environment import EnvironmentFailure
from ...monitor.status import Process
from .supervisor import CLOSE_SECONDS, CRASHES_TO_BLAME_THE_EPISODE, Faults

SLICE_SECONDS = 2.0
_TICK_SECONDS = 0.2
_LAST_CHANCE_SECONDS = 5  # counted in short waits, so that a suspended machine is not taken for a hang


@dataclass(eq=False)
class Job:
    """One evaluation."""

    weights: Weights
    numbers: range  # of its episodes
    finished: dict[int, Episode] = field(default_factory=dict)
    failure: RunError | None = None  # why it can have no result
    crashes: Counter[int] = field(default_factory=Counter)  # of the workers that held each episode
    shared: Any = None  # the weights, as workers get them

    @property
    def is_over(self) -> bool:
        return self.failure is not None or len(self.finished) == len(self.numbers)

    @property
    def episodes(self) -> list[Episode]:
        return [self.finished[number] for number in self.numbers]


@dataclass(eq=False)
class _Member:
    name: str
    worker: Worker
    call: Call | None  # its start, or a time slice
    timeout: float
    job: Job | None = None
    numbers: Sequence[int] = ()  # of the episodes that it holds; between slices, only one that it has begun
    process: Process | None = None
    called_at: float = field(default_factory=time.monotonic)


class EvaluatorPool:
    """Starts with `least` workers, and adds more, up to `most`, while it is behind."""

    def __init__(
        self,
        host: Host,
        build: Callable[[], Evaluator],
        faults: Faults,
        least: int,
        most: int,
        traits: Traits,
        gpus: float = 0,
    ) -> None:
        self._host, self._build, self._faults, self._traits = host, build, faults, traits
        self._size, self._most = least, most
        self._gpus = gpus  # for each worker
        self._members: list[_Member] = []
        self._advanced_at = time.monotonic()

    @property
    def processes(self) -> list[Process]:
        return [member.process for member in list(self._members) if member.process and self._host.is_remote]

    def advance(self, jobs: Sequence[Job], must_wait: bool, poll: Callable[[], None]) -> None:
        """Takes the time slices that have ended, and asks for the next. The earlier jobs come first."""
        # In a single process, a slice lasts as long as the round before it did.
        shares_process = not (self._host.is_remote or must_wait)
        seconds = min(time.monotonic() - self._advanced_at, SLICE_SECONDS) if shares_process else SLICE_SECONDS
        if busy := [member for member in self._members if member.call]:
            poll()
            calls = [member.call for member in busy if member.call]
            ended = self._host.ready(calls, 1, _TICK_SECONDS if must_wait else 0)
            for member, has_ended in zip(busy, ended, strict=True):
                if has_ended or time.monotonic() > member.called_at + member.timeout:
                    self._take(member, poll, is_behind=must_wait or len(jobs) > 1)
        if open_jobs := [job for job in jobs if not job.is_over]:
            self._fill()
            self._deal(open_jobs, seconds)
        self._advanced_at = time.monotonic()

    def clip(self, job: Job, poll: Callable[[], None]) -> bytes | None:
        """None if it has to be asked for again, or the job has failed."""
        self._fill()
        member = self._members[0]
        try:
            return wait_for(member.worker.call("clip", job.weights), self._faults.timeout(member.name, None), poll)  # type: ignore[no-any-return]
        except (WorkerLost, EnvironmentFailure) as error:
            self._replace(member, job, [0], error)
            return None

    def stop(self) -> None:
        members, self._members = self._members, []
        self._stop([member.worker for member in members], closes=True)

    def _fill(self) -> None:
        names = (f"evaluator {index}" if index else "the evaluator" for index in itertools.count())
        taken = {member.name for member in self._members}
        for name in itertools.islice((name for name in names if name not in taken), self._size - len(taken)):
            worker = self._host.spawn(self._build, gpus=self._gpus)
            self._members.append(_Member(name, worker, worker.started, self._faults.timeout(name, None)))

    def _take(self, member: _Member, poll: Callable[[], None], is_behind: bool) -> None:
        assert member.call is not None
        try:
            result = wait_for(member.call, _LAST_CHANCE_SECONDS, poll, waited=member.timeout)
        except (WorkerLost, EnvironmentFailure) as error:
            return self._replace(member, member.job, member.numbers, error)
        member.call = None
        if member.job is None:  # it has only started
            member.process = Process("evaluator", *result)
            return None
        played: Played = result
        member.job.finished |= {episode.env: episode for episode in played.finished}
        left = member.numbers[len(played.finished) :]
        member.numbers = left[: played.has_begun_next]
        if played.finished:
            self._faults.answered(member.name)
        if is_behind and len(left) > 1 and all(each.job or not each.call for each in self._members):
            self._size = max(self._size, min(2 * len(self._members), self._most))
        return None

    def _deal(self, jobs: Sequence[Job], seconds: float) -> None:
        """An idle worker gets the episode that it has begun, and a share of those that nobody holds."""
        for member in self._members:
            if not member.call and (member.job not in jobs or not member.numbers):
                member.job, member.numbers = None, ()
        for job in jobs:
            held = {number for member in self._members if member.job is job for number in member.numbers}
            free = [number for number in job.numbers if number not in held and number not in job.finished]
            share = -(-len(free) // len(self._members))
            idle = [member for member in self._members if not member.call and member.job in (job, None)]
            for member in sorted(idle, key=lambda member: len(member.numbers)):
                member.numbers, free = [*member.numbers, *free[:share]], free[share:]
                if member.numbers:
                    job.shared = job.shared or self._host.share(job.weights)
                    # Its first slice also makes an environment and compiles the kernels.
                    usual = SLICE_SECONDS if member.job is job else None
                    member.job, member.timeout = job, self._faults.timeout(member.name, usual)
                    member.called_at = time.monotonic()
                    member.call = member.worker.call("advance", job.shared, seconds, member.numbers)

    def _replace(self, member: _Member, job: Job | None, numbers: Sequence[int], error: RunError) -> None:
        self._members.remove(member)
        self._stop([member.worker], closes=isinstance(error, EnvironmentFailure))
        if isinstance(error, EnvironmentFailure):
            if job is None:
                raise error
            job.failure = job.failure or error
        elif job and self._traits.runs_user_code and self._crashed(job, numbers) >= CRASHES_TO_BLAME_THE_EPISODE:
            job.failure = RunError(f"{member.name} {error}, {CRASHES_TO_BLAME_THE_EPISODE} times in one evaluation")
            self._faults.answered(member.name)
        else:
            self._faults.lost(member.name, str(error))

    def _crashed(self, job: Job, numbers: Sequence[int]) -> int:
        """Counts by episode, since a lost node takes many workers at once."""
        job.crashes.update(numbers)
        return max(job.crashes.values())

    def _stop(self, workers: Sequence[Worker], closes: bool) -> None:
        if closes and self._traits.runs_user_code:  # a simulator may take seconds to close
            for call in [worker.call("close") for worker in workers]:
                with contextlib.suppress(RunError, InputError):
                    wait_for(call, CLOSE_SECONDS + SLICE_SECONDS)
        if workers:
            self._host.stop(*workers)
