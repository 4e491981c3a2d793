"""Adds up the discounted rewards that follow sampled steps, as later rollouts arrive."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.experience import State
from ...core.rollout_summary import RolloutSummary
from ...core.spaces import Array

_SMALLEST_DISCOUNT = 0.01


class Followed(NamedTuple):
    """N sampled steps, in the order of their arrival."""

    groups: Array
    columns: Array
    gammas: Array  # as each step was sampled
    starts: Array  # each one's row among its group's waiting steps, or 0 if it came before them
    steps: Array  # how many rewards the total has
    totals: Array
    is_open: Array
    is_terminated: Array

    @staticmethod
    def new(group: int, columns: Array, gamma: float, starts: Array) -> "Followed":
        zeros = np.zeros(len(columns), np.int64)
        gammas = np.full(len(columns), gamma, float)
        return Followed(zeros + group, columns, gammas, starts, zeros, zeros.astype(float), zeros == 0, zeros != 0)


class Returns:
    """`add` only keeps a rollout, since a round of a tiny network is too short for more. `follow` does the work."""

    def __init__(self) -> None:
        self._waiting: dict[int, list[Sequence[Array]]] = defaultdict(list)
        self._waiting_rows: dict[int, int] = defaultdict(int)
        self._parts = [Followed.new(0, np.zeros(0, np.int64), 0, np.zeros(0, np.int64))]
        self.largest_reward = -math.inf

    def add(self, group: int, summary: RolloutSummary, gamma: float) -> None:
        if summary.sampled:
            times, columns, _ = summary.sampled
            self._parts.append(Followed.new(group, columns, gamma, self._waiting_rows[group] + times))
        self._waiting[group].append(summary[:3])
        self._waiting_rows[group] += len(summary.rewards)

    def follow(self, limit: float) -> None:
        """Works through the waiting rollouts, with rewards clamped to ±`limit`."""
        followed = self._followed()
        for group, rollouts in self._waiting.items():
            rewards, terminated, first = map(np.concatenate, zip(*rollouts, strict=True))
            self.largest_reward = max(self.largest_reward, float(rewards.max()))
            (rows,) = (followed.is_open & (followed.groups == group)).nonzero()
            if len(rows):
                columns = followed.columns[rows]
                clamped = rewards[:, columns].clip(-limit, limit)
                self._extend(followed, rows, clamped, terminated[:, columns], first[:, columns])
        self._waiting.clear()
        self._waiting_rows.clear()

    def are_known(self, count: int) -> Array:
        """Of the oldest `count` steps."""
        return ~self._followed().is_open[:count]

    def take(self, count: int) -> tuple[Array, Array]:
        """Removes the oldest steps. Gives their returns, and the sums of their discounts.

        A value reaches beyond a time limit and the horizon, so there the rewards go on at their discounted mean.
        """
        followed = self._followed()
        self._parts = [Followed._make(column[count:] for column in followed)]
        taken = Followed._make(column[:count] for column in followed)
        is_discounted = taken.gammas < 1
        gammas = np.where(is_discounted, taken.gammas, 0)
        covered = 1 - gammas**taken.steps
        weights = np.where(taken.is_terminated, covered, 1)
        return taken.totals * weights / covered, np.where(is_discounted, weights / (1 - gammas), taken.steps)

    def drop_newest(self, count: int) -> None:
        self._parts = [Followed._make(column[:-count] for column in self._followed())]

    def state_dict(self) -> State:
        return {
            "waiting": list(self._waiting.items()),
            "followed": self._followed()._asdict(),
            "largest_reward": self.largest_reward,
        }

    def load_state_dict(self, state: State) -> None:
        for group, rollouts in state["waiting"]:
            self._waiting[group] = rollouts
            self._waiting_rows[group] = sum(len(rewards) for rewards, *_ in rollouts)
        self._parts = [Followed(**{name: column.copy() for name, column in state["followed"].items()})]
        self.largest_reward = state["largest_reward"]

    def _followed(self) -> Followed:
        if len(self._parts) > 1:
            self._parts = [Followed._make(map(np.concatenate, zip(*self._parts, strict=True)))]
        return self._parts[0]

    def _extend(self, followed: Followed, rows: Array, rewards: Array, terminated: Array, first: Array) -> None:
        """Takes arrays [T, len(rows)]. A new episode without a termination before it shows a time limit."""
        starts = followed.starts[rows]
        before = followed.steps[rows]
        times = np.arange(len(rewards))[:, None]
        ages = before + times - starts
        has_begun = ages >= 0
        terminates = terminated & has_begun
        discounts = followed.gammas[rows] ** ages.clip(0)
        is_over = (ages > 0) & (first | (discounts <= _SMALLEST_DISCOUNT))
        is_over[1:] |= terminates[:-1]
        is_over = np.logical_or.accumulate(is_over)
        counts = has_begun & ~is_over
        is_terminated = (terminates & counts).any(0)

        followed.totals[rows] += (discounts * rewards).sum(0, where=counts)
        followed.steps[rows] += counts.sum(0)
        followed.starts[rows] = 0
        followed.is_terminated[rows] = is_terminated
        followed.is_open[rows] = ~(is_terminated | is_over[-1])
