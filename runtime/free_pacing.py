"""Free pacing: a round is made of the rollouts that are ready, so a slow actor only contributes fewer.

A group is given a new order only when the learner takes one of its results. That bounds the queue and holds the replay
ratio. It cannot deadlock: actors wait only for orders, and whenever the learner waits, every group has one.
"""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace

from joyride.actors.catalog import EnvironmentMaker
from joyride.actors.environment import EnvironmentFailure
from joyride.core.config import Config
from joyride.core.experience import GroupResult, State, Weights
from joyride.runtime.actor_pool import ActorPool, Order, Seat
from joyride.runtime.faults import Faults
from joyride.runtime.workers import Call, WorkerLost

_TICK_SECONDS = 0.2
_LONGEST_GAP_SECONDS = 5.0  # between looks; more is this process being paused, and no actor's fault


class FreePool(ActorPool):
    def __init__(self, config: Config, environments: EnvironmentMaker, faults: Faults, weights: Weights) -> None:
        super().__init__(config, environments, faults, weights)
        self._results_per_round = config.round_envs // config.env.group_size
        self._played = [0] * len(self._journals)  # each group's rounds, as far as its journal goes
        self._ordered = list(self._played)
        self._serials = itertools.count()
        self._taken: list[GroupResult] = []
        self._looked_at = time.monotonic()

    def gather(self, meanwhile: Callable[[], None]) -> list[GroupResult]:
        """Of the results that are ready, those that were ordered first. A group can appear more than once."""
        while len(self._taken) < self._results_per_round:
            meanwhile()
            ready = self._ready_seats()
            while ready and len(self._taken) < self._results_per_round:
                seat = min(ready, key=lambda seat: -1 if seat.setting_up else seat.orders[0].serial)
                self._take(seat)
                if not _next_call(seat).ready(0):
                    ready.remove(seat)
        results, self._taken = self._taken, []
        for result in results:
            self._journals[result.group] = self._journals[result.group].after(result)
            self._played[result.group] += 1
        self.acting_seconds = sum(result.seconds for result in results)
        # A group knows only its own steps.
        agent_steps = (self.weights.version + 1) * self._config.round_steps
        return [replace(r, episodes=[replace(e, agent_steps=agent_steps) for e in r.episodes]) for r in results]

    def state_dict(self) -> State:
        return super().state_dict() | {"played": list(self._played)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._played = list(state["played"])

    def _order_from_journals(self, seat: Seat) -> None:
        self._taken = [result for result in self._taken if result.group not in seat.groups]
        for group in seat.groups:
            self._ordered[group] = self._played[group]
        for group in seat.groups * (self._config.algo.policy_lag + 1):
            self._order(seat, group)

    def _order(self, seat: Seat, group: int) -> None:
        call = seat.worker.call("collect", self._ordered[group], self._shared[-1], self._sink(), group)
        seat.orders.append(Order(call, group, next(self._serials)))
        self._ordered[group] += 1

    def _ready_seats(self) -> list[Seat]:
        """Also replaces the actors that have been silent for too long."""
        answered = self._host.ready([_next_call(seat) for seat in self._seats], _TICK_SECONDS)
        gap, self._looked_at = min(time.monotonic() - self._looked_at, _LONGEST_GAP_SECONDS), time.monotonic()
        for seat, is_answered in zip(self._seats, answered, strict=True):
            seat.silent_seconds = 0.0 if is_answered else seat.silent_seconds + gap
            if seat.silent_seconds > self._patience(seat):
                self._replace(seat, WorkerLost.silent(seat.silent_seconds))
        return list(itertools.compress(self._seats, answered))

    def _take(self, seat: Seat) -> None:
        try:
            answer = _next_call(seat).result()
        except (WorkerLost, EnvironmentFailure) as cause:
            self._replace(seat, cause)
            return
        if seat.setting_up:
            self._set_up(seat, answer)
            return
        seat.orders.popleft()
        (result,) = answer.values()
        self._answered(seat, [result])
        self._taken.append(result)
        self._order(seat, result.group)


def _next_call(seat: Seat) -> Call:
    return seat.setting_up[0] if seat.setting_up else seat.orders[0].call
