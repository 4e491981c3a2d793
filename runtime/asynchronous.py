"""Free pacing: a round is made of the rollouts that are ready, so a slow actor only contributes fewer.

A group is given a new order only when the learner takes one of its results. That bounds the queue and holds the replay
ratio. It cannot deadlock: actors wait only for orders, and whenever the learner waits, every group has one.
"""

import itertools
import time
from collections.abc import Callable
from dataclasses import replace

from ..config.schema import Config
from ..core.experience import GroupResult, State, Weights
from ..envs.catalog import EnvironmentMaker
from .actor_pool import ActorPool, ActorSlot, Request
from .faults import Faults
from .shards import lane_of

_TICK_SECONDS = 0.2
_VERSIONS_PER_TURN = 2  # that are sent out while every group plays once; each crosses the network to every node


class AsynchronousPool(ActorPool):
    def __init__(self, config: Config, environments: EnvironmentMaker, faults: Faults, weights: Weights) -> None:
        super().__init__(config, environments, faults, weights)
        self._results_per_round = config.round_envs // config.env.group_size
        self._collected = [0] * len(self._journals)  # each group's rounds, as far as its journal goes
        self._requested = list(self._collected)
        self._serials = itertools.count()
        self._taken: list[GroupResult] = []
        self._answering: list[ActorSlot] = []
        self._rounds_per_version = max(1, config.env.count // config.round_envs // _VERSIONS_PER_TURN)

    def gather(self, poll: Callable[[], None]) -> list[GroupResult]:
        """Of the results that are ready, those that were ordered first. A group can appear more than once."""
        while len(self._taken) < self._results_per_round:
            poll()
            # Asking after every actor costs in proportion to their number, so the answer is used for a while.
            if not self._answering or time.monotonic() - self._looked_at > _TICK_SECONDS:
                self._answering = self._ready(self._slots, 1, _TICK_SECONDS)
            while self._answering and len(self._taken) < self._results_per_round:
                slot = min(self._answering, key=lambda slot: -1 if slot.setting_up else slot.requests[0].serial)
                for result in self._take(slot):
                    self._taken.append(result)
                    self._request(slot, result.group)
                if self._answering and (len(slot.requests) == 1 or not slot.next_call.ready(0)):
                    self._answering.remove(slot)
        results, self._taken = self._taken, []
        for result in results:
            self._journals[result.group].add(result)
            self._collected[result.group] += 1
        self.acting_seconds = sum(result.seconds for result in results)
        # A group knows only its own steps.
        agent_steps = (self.weights.version + 1) * self._config.round_steps
        return [replace(r, episodes=[replace(e, agent_steps=agent_steps) for e in r.episodes]) for r in results]

    def publish(self, weights: Weights) -> None:
        if weights.version % self._rounds_per_version:
            self._versions.append(weights)
        else:
            super().publish(weights)

    def state_dict(self) -> State:
        return super().state_dict() | {"played": list(self._collected)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._collected = list(state["played"])

    def _request_from_journals(self, slot: ActorSlot) -> None:
        self._answering = []
        self._taken = [result for result in self._taken if result.group not in slot.groups]
        for group in slot.groups:
            self._requested[group] = self._collected[group]
        for group in slot.groups * (self._config.algo.policy_lag + 1):
            self._request(slot, group)

    def _request(self, slot: ActorSlot, group: int) -> None:
        lane = lane_of(self._config, group)
        call = slot.worker.call("collect", self._requested[group], self._shared[-1], self._sink(), group, lane)
        slot.requests.append(Request(call, group, next(self._serials)))
        self._requested[group] += 1
