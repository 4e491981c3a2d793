"""Lockstep pacing: round r is played with weights version r - policy_lag, by whichever actor holds the group."""

from collections.abc import Callable

from joyride.actors.environment import EnvironmentFailure
from joyride.core.experience import GroupResult, Weights
from joyride.runtime.actor_pool import ActorPool, Order, Seat
from joyride.runtime.workers import WorkerLost, wait_for


class LockstepPool(ActorPool):
    def gather(self, meanwhile: Callable[[], None]) -> list[GroupResult]:
        """One result of each group, in group order."""
        answers = [self._answer(seat, meanwhile) for seat in self._seats]
        results = sorted((result for answer in answers for result in answer), key=lambda result: result.group)
        self._journals = [journal.after(result) for journal, result in zip(self._journals, results, strict=True)]
        self.acting_seconds = max(sum(result.seconds for result in answer) for answer in answers)
        return results

    def publish(self, weights: Weights) -> None:
        super().publish(weights)
        for seat in self._seats:
            self._order(seat, weights.version + self._config.algo.policy_lag)

    def _order_from_journals(self, seat: Seat) -> None:
        for ahead in range(self._config.algo.policy_lag + 1):
            self._order(seat, self.weights.version + ahead)

    def _order(self, seat: Seat, round_index: int) -> None:
        if round_index < self._config.rounds:
            version = max(0, round_index - self._config.algo.policy_lag)
            weights = self._shared[version - self._versions[0].version]
            seat.orders.append(Order(seat.worker.call("collect", round_index, weights, self._sink())))

    def _answer(self, seat: Seat, meanwhile: Callable[[], None]) -> list[GroupResult]:
        while True:
            try:
                while seat.setting_up:
                    self._set_up(seat, wait_for(seat.setting_up[0], self._patience(seat), meanwhile))
                answer = wait_for(seat.orders.popleft().call, self._patience(seat), meanwhile)
            except (WorkerLost, EnvironmentFailure) as cause:
                self._replace(seat, cause)
            else:
                results = [answer[group] for group in seat.groups]  # it may also have played some that it gave away
                self._answered(seat, results)
                return results
