"""The actors of a run: which holds which groups, and replacing or adding one. A subclass sets the pace."""

import abc
import itertools
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ..config.schema import Config
from ..core.chunks import Sink
from ..core.experience import GroupResult, State, Weights
from ..core.journal import Journal
from ..envs.catalog import EnvironmentMaker
from ..envs.environment import EnvironmentFailure
from ..monitor.status import ActorVitals, Process
from .faults import Faults
from .roles import build_actor
from .workers import Call, Host, Worker, WorkerLost

_GROWTH_CHECK_SECONDS = 2.0
_LONGEST_GAP_SECONDS = 0.5  # between looks; more is this process being busy or paused, and no actor's fault


@dataclass(frozen=True)
class Order:
    call: Call
    group: int | None = None  # None for all that the actor holds
    serial: int = 0


@dataclass(eq=False)
class Seat:
    """A place for one actor, which outlives the processes that fill it."""

    name: str
    worker: Worker
    groups: list[int]
    has_cpu: bool = True  # of its own, on a cluster
    setting_up: deque[Call] = field(default_factory=deque)  # calls that come before the orders
    orders: deque[Order] = field(default_factory=deque)
    process: Process | None = None
    usual_seconds: float | None = None
    silent_seconds: float = 0.0
    env_failures: int = 0  # since each of its groups last played a round
    unproven: set[int] = field(default_factory=set)  # the groups that have not, since a failure
    vitals: ActorVitals = field(default_factory=ActorVitals)

    @property
    def next_call(self) -> Call:
        return self.setting_up[0] if self.setting_up else self.orders[0].call


class ActorPool(abc.ABC):
    """Its state is the journals and the last weights versions. Rounds in flight follow from those, so they are
    played again after a fault or a resume, and a checkpoint needs no word from any actor."""

    def __init__(self, config: Config, environments: EnvironmentMaker, faults: Faults, weights: Weights) -> None:
        self._config = config
        self._environments = environments
        self._faults = faults
        self._journals = [Journal() for _ in config.env.groups]
        self._versions = deque([weights], maxlen=config.algo.policy_lag + 1)
        self._seats: list[Seat] = []
        self._recruits: list[Worker] = []
        self._recruited_at = self._checked_at = self._looked_at = time.monotonic()
        self.restarts = 0
        self.acting_seconds = 0.0  # the most of the last gathering that acting explains

    @abc.abstractmethod
    def gather(self, meanwhile: Callable[[], None]) -> list[GroupResult]:
        """The next round's results. If this raises, the pool's state is unchanged."""

    @abc.abstractmethod
    def _order_from_journals(self, seat: Seat) -> None:
        """Orders all that should be in flight, from an actor that is just taking over its groups."""

    @property
    def weights(self) -> Weights:
        """The newest version, whose number is also that of the next round to be gathered."""
        return self._versions[-1]

    @property
    def processes(self) -> list[Process]:
        return [seat.process for seat in self._seats if seat.process and self._host.is_remote]

    @property
    def vitals(self) -> list[ActorVitals]:
        return [seat.vitals for seat in self._seats]

    def start(self, host: Host, sink: Callable[[], Sink | None]) -> None:
        self._host, self._sink = host, sink
        self._shared = deque(map(host.share, self._versions), maxlen=self._versions.maxlen)
        for number in range(host.actors):
            self._add_seat(self._spawn(cpus=1), list(range(number, len(self._journals), host.actors)))

    def publish(self, weights: Weights) -> None:
        self._versions.append(weights)
        self._shared.append(self._host.share(weights))

    def use_new_nodes(self) -> None:
        """Starts actors on CPUs that a cluster has gained, and gives them groups once they are up."""
        if time.monotonic() - self._checked_at < _GROWTH_CHECK_SECONDS:
            return
        self._checked_at = time.monotonic()
        for worker in [worker for worker in self._recruits if worker.started.ready(0)]:
            self._recruits.remove(worker)
            try:
                worker.started.result()
            except WorkerLost:
                continue
            self._seat_recruit(worker)
        if self._recruits and self._checked_at - self._recruited_at > self._faults.patience("a new actor", None):
            self._host.stop(*self._recruits)  # another job took their CPUs
            self._recruits = []
        wanted = len(self._seats) if self._config.layout.actors else len(self._journals)
        room = wanted - sum(seat.has_cpu for seat in self._seats)
        if room > 0 and not self._recruits and all(seat.process for seat in self._seats if seat.has_cpu):
            self._recruits = [self._spawn(cpus=1) for _ in range(min(room, self._host.free_cpus()))]
            self._recruited_at = self._checked_at

    def stop(self) -> None:
        if self._seats:
            self._host.stop(*(seat.worker for seat in self._seats), *self._recruits)

    def state_dict(self) -> State:
        return {
            "journals": [journal.state_dict() for journal in self._journals],
            "versions": [weights.state_dict() for weights in self._versions],
            "restarts": self.restarts,
        }

    def load_state_dict(self, state: State) -> None:
        for journal, saved in zip(self._journals, state["journals"], strict=True):
            journal.load_state_dict(saved)
        self._versions = deque(map(Weights.from_state, state["versions"]), maxlen=self._versions.maxlen)
        self.restarts = state["restarts"]

    def _spawn(self, cpus: int) -> Worker:
        return self._host.spawn(build_actor, self._config, self._environments, cpus=cpus)

    def _add_seat(self, worker: Worker, groups: list[int]) -> None:
        self._seats.append(Seat(f"actor {len(self._seats)}", worker, groups))
        self._fill(self._seats[-1], worker, has_cpu=True)

    def _fill(self, seat: Seat, worker: Worker, has_cpu: bool, reseed: tuple[int, ...] = ()) -> None:
        taking_over = worker.call("restore", {group: self._journals[group] for group in seat.groups}, reseed)
        seat.worker, seat.has_cpu, seat.process, seat.silent_seconds = worker, has_cpu, None, 0.0
        seat.setting_up, seat.orders = deque([worker.started, taking_over]), deque()
        seat.vitals.groups = len(seat.groups)
        self._order_from_journals(seat)

    def _seat_recruit(self, worker: Worker) -> None:
        """It relieves an actor that shares a CPU, or else takes an even share from those that hold the most groups."""
        if crowded := next((seat for seat in self._seats if not seat.has_cpu), None):
            self._host.stop(crowded.worker)
            self._fill(crowded, worker, has_cpu=True)
            return
        taken: list[int] = []
        while len((donor := max(self._seats, key=lambda seat: len(seat.groups))).groups) > len(taken) + 1:
            taken.append(donor.groups.pop())
            donor.worker.call("release", taken[-1:])
            donor.orders = deque(order for order in donor.orders if order.group != taken[-1])
            donor.vitals.groups -= 1
        self._add_seat(worker, sorted(taken))

    def _ready(self, seats: Sequence[Seat], count: int, wait_seconds: float) -> list[Seat]:
        """Those whose next call is answered. Any that were silent for too long are replaced, all at once."""
        answered = self._host.ready([seat.next_call for seat in seats], count, wait_seconds)
        gap, self._looked_at = min(time.monotonic() - self._looked_at, _LONGEST_GAP_SECONDS), time.monotonic()
        for seat, is_answered in zip(seats, answered, strict=True):
            seat.silent_seconds = 0.0 if is_answered else seat.silent_seconds + gap
        if silent := [seat for seat in seats if seat.silent_seconds and seat.silent_seconds > self._patience(seat)]:
            self._host.stop(*(seat.worker for seat in silent))
            for seat in silent:
                self._replace(seat, WorkerLost.silent(self._patience(seat)))
        return list(itertools.compress(seats, answered))

    def _take(self, seat: Seat) -> list[GroupResult]:
        """The answer to its next call. Empty if that was part of setting up, or if the actor had to be replaced."""
        try:
            answer = seat.next_call.result()
        except (WorkerLost, EnvironmentFailure) as cause:
            self._replace(seat, cause)
            return []
        if seat.setting_up:
            if seat.setting_up.popleft() is seat.worker.started:
                seat.process = Process("actor", *answer)
            return []
        seat.orders.popleft()
        results = [answer[group] for group in seat.groups if group in answer]  # and not those that it gave away
        self._answered(seat, results)
        return results

    def _answered(self, seat: Seat, results: Sequence[GroupResult]) -> None:
        self._faults.answered(seat.name)
        seconds = sum(result.seconds for result in results)
        seat.usual_seconds = max(seconds, 0.99 * (seat.usual_seconds or 0))
        seat.unproven = seat.unproven.intersection(seat.groups) - {result.group for result in results}
        seat.env_failures = seat.env_failures if seat.unproven else 0
        seat.vitals.steps += sum(result.actions.shape[0] * result.actions.shape[1] for result in results)
        seat.vitals.busy_seconds += seconds

    def _patience(self, seat: Seat) -> float:
        return self._faults.patience(seat.name, None if seat.setting_up else seat.usual_seconds)

    def _replace(self, seat: Seat, cause: WorkerLost | EnvironmentFailure) -> None:
        if isinstance(cause, WorkerLost):
            self._faults.lost(seat.name, str(cause))
        else:
            self._faults.environment_failed(seat.name, cause)
            seat.env_failures, seat.unproven = seat.env_failures + 1, set(seat.groups)
        # The first retry repeats the round exactly. If that fails too, the episodes themselves lead to the error.
        reseed = (self.weights.version, self.restarts) if seat.env_failures > 1 else ()
        if reseed:
            self._faults.warn(f"{seat.name} starts new episodes; the weights will differ from an undisturbed run's")
        self._host.stop(seat.worker)
        # It reserves no CPU, since a cluster that has lost a node may have none to spare.
        self._fill(seat, self._spawn(cpus=0), has_cpu=False, reseed=reseed)
        self.restarts += 1
        seat.vitals.restarts += 1
