"""The two ways to make a round of the actors' rollouts: synchronous and asynchronous."""

import bisect
import time
from dataclasses import replace

from ...config.schema import Config
from ...core.experience import GroupResult, State, Weights
from ...envs.catalog import EnvironmentMaker
from .actor_pool import ActorPool, ActorSlot
from .supervisor import Supervisor

_SYNCHRONOUS_TICK_SECONDS = 0.05  # early results are deserialised this often, while the last actors still step
_ASYNCHRONOUS_TICK_SECONDS = 0.2
# Weights versions broadcast while every group collects once. Each crosses the network to every node.
_VERSIONS_PER_CYCLE = 2


class SynchronousPool(ActorPool):
    """Round r is collected with weights version r - policy_lag, by whichever actor holds the group."""

    def gather(self) -> list[GroupResult]:
        """One result of each group, in group order."""
        answers = []
        waiting = dict.fromkeys(self._slots)
        while waiting:
            self._watch()
            for slot in self._ready(list(waiting), len(waiting), _SYNCHRONOUS_TICK_SECONDS):
                if answer := self._take(slot):
                    answers.append(answer)
                    del waiting[slot]
        results = sorted((result for answer in answers for result in answer), key=lambda result: result.group)
        for journal, result in zip(self._journals, results, strict=True):
            journal.add(result)
        slowest = max(answers, key=lambda answer: sum(result.seconds for result in answer))
        self.waited_for = [result.time_split for result in slowest]
        return results

    def publish(self, weights: Weights) -> None:
        super().publish(weights)
        for slot in self._slots:
            self._request(slot, weights.version + self._config.algo.policy_lag)

    def _request_from_journals(self, slot: ActorSlot) -> None:
        for ahead in range(self._config.algo.policy_lag + 1):
            self._request(slot, self.weights.version + ahead)

    def _request(self, slot: ActorSlot, round_index: int) -> None:
        if round_index < self._config.rounds:
            version = max(0, round_index - self._config.algo.policy_lag)
            self._send(slot, round_index, self._shared[version - self._versions[0].version])


class AsynchronousPool(ActorPool):
    """A round is made of the rollouts that are ready, so a slow actor only contributes fewer.

    A group gets a new request only when the learner takes one of its results, which bounds the queue and keeps the
    replay ratio. There is no deadlock: actors wait only for requests, and whenever the learner waits, every group has
    one.
    """

    def __init__(
        self, config: Config, environments: EnvironmentMaker, supervisor: Supervisor, weights: Weights
    ) -> None:
        super().__init__(config, environments, supervisor, weights)
        self._results_per_round = config.round_envs // config.env.group_size
        self._collected = [0] * len(self._journals)  # the number of rounds in each group's journal
        self._requested = list(self._collected)
        self._taken: list[GroupResult] = []
        self._ready_slots: list[ActorSlot] = []
        self._rounds_per_version = max(1, config.env.count // config.round_envs // _VERSIONS_PER_CYCLE)

    def gather(self) -> list[GroupResult]:
        """The ready results that were requested earliest. A group can appear more than once."""
        while len(self._taken) < self._results_per_round:
            self._watch()
            # Polling costs in proportion to the number of actors, so one poll's result is reused for a while.
            if not self._ready_slots or time.monotonic() - self._polled_at > _ASYNCHRONOUS_TICK_SECONDS:
                self._ready_slots = sorted(self._ready(self._slots, 1, _ASYNCHRONOUS_TICK_SECONDS), key=_age)
            while self._ready_slots and len(self._taken) < self._results_per_round:
                slot = self._ready_slots[-1]
                for result in self._take(slot):
                    self._taken.append(result)
                    self._request(slot, result.group)
                if self._ready_slots:  # a restarted actor empties it
                    self._ready_slots.pop()
                    if len(slot.requests) > 1 and slot.next_call.ready(0):
                        bisect.insort(self._ready_slots, slot, key=_age)
        results = self._taken
        self._taken = []
        for result in results:
            self._journals[result.group].add(result)
            self._collected[result.group] += 1
        self.waited_for = [result.time_split for result in results]
        # A group knows only its own steps.
        agent_steps = (self.weights.version + 1) * self._config.round_steps
        return [_with_episodes_at(agent_steps, result) for result in results]

    def publish(self, weights: Weights) -> None:
        if weights.version % self._rounds_per_version:
            self._versions.append(weights)
        else:
            super().publish(weights)

    def state_dict(self) -> State:
        return super().state_dict() | {"collected": list(self._collected)}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._collected = list(state["collected"])

    def _request_from_journals(self, slot: ActorSlot) -> None:
        self._ready_slots = []
        self._taken = [result for result in self._taken if result.group not in slot.groups]
        for group in slot.groups:
            self._requested[group] = self._collected[group]
        for group in slot.groups * (self._config.algo.policy_lag + 1):
            self._request(slot, group)

    def _request(self, slot: ActorSlot, group: int) -> None:
        self._send(slot, self._requested[group], self._shared[-1], group)
        self._requested[group] += 1


def _with_episodes_at(agent_steps: int, result: GroupResult) -> GroupResult:
    return replace(result, episodes=[episode._replace(agent_steps=agent_steps) for episode in result.episodes])


def _age(slot: ActorSlot) -> int:
    """Highest for the slot whose next call was requested earliest."""
    return 1 if slot.setting_up else -slot.requests[0].serial
