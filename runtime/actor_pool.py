"""Lockstep collection: round r is played with weights version r - policy_lag, by whichever actor holds the group."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from joyride.actors.actor import Actor
from joyride.actors.catalog import EnvironmentMaker
from joyride.actors.environment import EnvironmentFailure
from joyride.core.chunks import Sink
from joyride.core.config import Config
from joyride.core.experience import GroupResult, Journal, State, Weights
from joyride.monitor.status import Process
from joyride.runtime.faults import Faults
from joyride.runtime.workers import Call, Host, Worker, WorkerLost, wait_for


@dataclass
class _Seat:
    """One actor, and the calls to it that are not answered yet."""

    worker: Worker
    taking_over: Call
    rounds: deque[Call] = field(default_factory=deque)
    process: Process | None = None


class ActorPool:
    """Its state is the journals and the last weights versions. Rounds in flight follow from those, so they are
    played again after a fault or a resume, and a checkpoint needs no word from any actor."""

    def __init__(self, config: Config, environments: EnvironmentMaker, faults: Faults, weights: Weights) -> None:
        self._config = config
        self._environments = environments
        self._faults = faults
        self._journals = [Journal()] * len(config.env.groups)
        self._versions = deque([weights], maxlen=config.algo.policy_lag + 1)
        self._seats: list[_Seat] = []
        self._usual_seconds: float | None = None
        self.restarts = 0
        self.acting_seconds = 0.0  # of the busiest actor in the last round

    @property
    def weights(self) -> Weights:
        """The newest version, whose number is also that of the next round to be gathered."""
        return self._versions[-1]

    @property
    def processes(self) -> list[Process]:
        return [seat.process for seat in self._seats if seat.process and self._host.is_remote]

    def start(self, host: Host, sink: Callable[[], Sink | None]) -> None:
        self._host, self._sink = host, sink
        self._size = host.actors
        self._shared = deque(map(host.share, self._versions), maxlen=self._versions.maxlen)
        self._seats = [self._new_seat(number, cpus=1) for number in range(self._size)]

    def gather(self, meanwhile: Callable[[], None]) -> list[GroupResult]:
        """The next round's results, in group order. If this raises, the pool's state is unchanged."""
        answers = [self._answer(number, meanwhile) for number in range(self._size)]
        results = [answers[group % self._size][group] for group in range(len(self._journals))]
        self._journals = [journal.after(result) for journal, result in zip(self._journals, results, strict=True)]
        self.acting_seconds = max(sum(result.seconds for result in answer.values()) for answer in answers)
        self._usual_seconds = max(self.acting_seconds, 0.99 * (self._usual_seconds or 0))
        return results

    def publish(self, weights: Weights) -> None:
        self._versions.append(weights)
        self._shared.append(self._host.share(weights))
        for seat in self._seats:
            self._order(seat, weights.version + self._config.algo.policy_lag)

    def stop(self) -> None:
        if self._seats:
            self._host.stop(*(seat.worker for seat in self._seats))

    def state_dict(self) -> State:
        return {
            "journals": [vars(journal) for journal in self._journals],
            "versions": [vars(weights) for weights in self._versions],
            "restarts": self.restarts,
        }

    def load_state_dict(self, state: State) -> None:
        self._journals = [Journal(saved["snapshot"], tuple(saved["actions"])) for saved in state["journals"]]
        self._versions = deque((Weights(**saved) for saved in state["versions"]), maxlen=self._versions.maxlen)
        self.restarts = state["restarts"]

    def _new_seat(self, number: int, cpus: int, detour: tuple[int, ...] = ()) -> _Seat:
        worker = self._host.spawn(Actor, self._config, self._environments, cpus=cpus)
        journals = dict(list(enumerate(self._journals))[number :: self._size])
        seat = _Seat(worker, worker.call("take_over", journals, detour))
        for ahead in range(self._config.algo.policy_lag + 1):
            self._order(seat, self.weights.version + ahead)
        return seat

    def _order(self, seat: _Seat, round_index: int) -> None:
        if round_index < self._config.rounds:
            version = max(0, round_index - self._config.algo.policy_lag)
            weights = self._shared[version - self._versions[0].version]
            seat.rounds.append(seat.worker.call("collect", round_index, weights, self._sink()))

    def _answer(self, number: int, meanwhile: Callable[[], None]) -> dict[int, GroupResult]:
        who, env_failures = f"actor {number}", 0
        while True:
            seat = self._seats[number]
            try:
                if seat.process is None:
                    host, pid = wait_for(seat.worker.started, self._faults.patience(who, None), meanwhile)
                    seat.process = Process("actor", host, pid)
                    wait_for(seat.taking_over, self._faults.patience(who, None), meanwhile)
                patience = self._faults.patience(who, self._usual_seconds)
                answer: dict[int, GroupResult] = wait_for(seat.rounds.popleft(), patience, meanwhile)
            except WorkerLost as loss:
                self._faults.lost(who, str(loss))
            except EnvironmentFailure as failure:
                self._faults.environment_failed(who, failure)
                env_failures += 1
            else:
                self._faults.answered(who)
                return answer
            # The first retry repeats the round exactly. If that fails too, the episodes themselves lead to the error.
            detour = (self.weights.version, self.restarts) if env_failures > 1 else ()
            if detour:
                self._faults.warn(f"{who} starts new episodes; the weights will differ from an undisturbed run's")
            self._host.stop(seat.worker)
            # It reserves no CPU, since a cluster that has lost a node may have none to spare.
            self._seats[number] = self._new_seat(number, cpus=0, detour=detour)
            self.restarts += 1
