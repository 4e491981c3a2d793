"""What actors report of each rollout for the diagnostics, also where the experience itself goes to replay."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .spaces import Array

PROBE_STATES = 64
_STRIDE = 31  # a prime, so that the samples go round the environments
_WINDOW = 2048  # steps, which hold one probe's states
_LONGEST_PERIOD = 2**17
_WINDOWS_PER_DOUBLING = 4


class Visits(NamedTuple):
    """N sampled steps: the policy's inputs, and the actions that were taken."""

    observations: Array
    first: Array
    previous_actions: Array
    previous_rewards: Array
    actions: Array
    policy_state: Mapping[str, Array]

    @staticmethod
    def concatenate(parts: Sequence["Visits"]) -> "Visits":
        *columns, states = zip(*parts, strict=True)
        state = {name: np.concatenate([each[name] for each in states]) for name in states[0]}
        return Visits._make([*map(np.concatenate, columns), state])


class Sampled(NamedTuple):
    times: Array  # each visit's row and column in the rollout
    columns: Array
    visits: Visits

    def copy(self) -> "Sampled":
        return Sampled(self.times.copy(), self.columns.copy(), Visits.concatenate([self.visits]))


class RolloutSummary(NamedTuple):
    """Its arrays are a rollout's, [T, B]."""

    rewards: Array
    terminated: Array
    first: Array
    sampled: Sampled | None

    def copy(self) -> "RolloutSummary":
        sampled = self.sampled.copy() if self.sampled else None
        return RolloutSummary(self.rewards.copy(), self.terminated.copy(), self.first.copy(), sampled)


def is_between_windows(step: int) -> bool:
    return not sampled_steps(step, step + _WINDOW // 2)


def sampled_steps(start: int, stop: int) -> list[int]:
    """Which of a run's steps are probed. They lie in windows, which become rarer as the run goes on."""
    steps: list[int] = []
    while start < stop:
        period = min(max(2 ** start.bit_length() // 2 // _WINDOWS_PER_DOUBLING, _WINDOW), _LONGEST_PERIOD)
        window = start - start % period
        end = min(window + PROBE_STATES * _STRIDE, stop)
        steps += range(start + (window - start) % _STRIDE, end, _STRIDE)
        start = window + period
    return steps
