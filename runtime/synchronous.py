"""Synchronous mode: round r is collected with weights version r - policy_lag, by whichever actor holds the group."""

from collections.abc import Callable

from ..core.experience import GroupResult, Weights
from .actor_pool import ActorPool, ActorSlot

_TICK_SECONDS = 0.05  # early results are deserialised this often, while the last actors still step


class SynchronousPool(ActorPool):
    def gather(self, poll: Callable[[], None]) -> list[GroupResult]:
        """One result of each group, in group order."""
        answers, waiting = [], dict.fromkeys(self._slots)
        while waiting:
            poll()
            for slot in self._ready(list(waiting), len(waiting), _TICK_SECONDS):
                if answer := self._take(slot):
                    answers.append(answer)
                    del waiting[slot]
        results = sorted((result for answer in answers for result in answer), key=lambda result: result.group)
        for journal, result in zip(self._journals, results, strict=True):
            journal.add(result)
        self.acting_seconds = max(sum(result.seconds for result in answer) for answer in answers)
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
