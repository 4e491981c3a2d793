"""Decides when each diagnostic is measured, and puts values and returns in the learner's units."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...core.experience import GroupResult, State, Weights
from ...core.protocols import Progress
from ...core.rollout_summary import PROBE_STATES, Visits, is_between_windows
from ...core.schedules import Schedule
from ...core.sections import BonusConfig, bonus_prefix
from ...core.spaces import Spaces
from ...networks.normalization import RewardScaler
from ...networks.weights import to_numpy
from ...replay.records.trajectories import ReturnSettings
from ..context import Context
from .actions import ActionShares
from .norms import weight_norms
from .probe import Probe
from .returns import Returns

_MOST_WAITING_STEPS = 8192
_PARAMETERS_PER_STEP = 100  # a large network's norms are taken less often


class _Prediction(NamedTuple):
    """A probe's values while its returns are awaited, and what the learner then did to rewards."""

    states: int
    values: list[float] | None
    divisor: float
    intrinsic: float
    bonus: float


class Diagnostics:
    """It goes by the steps, so a resumed run and any layout log the same, unless probes are too slow to run all."""

    def __init__(
        self, context: Context, spaces: Spaces, probe: Probe, bonus: BonusConfig, round_steps: int, budget: int
    ) -> None:
        self._context = context
        self._algo = context.algo
        self._probe = probe
        self._bonus_metric = f"{bonus_prefix(context.algo.bonus)}bonus"
        self._is_balanced = bonus.normalize and bonus.balance  # and so has a mean of 0
        self._round_steps = round_steps
        self._budget = budget
        parameters = dict(context.agent.network.named_parameters())
        state = context.agent.state_dict()
        self._parameter_names = [name for name in state if name in parameters and state[name].is_floating_point()]
        self._norm_steps = sum(each.numel() for each in parameters.values()) // _PARAMETERS_PER_STEP
        self._actions = ActionShares(spaces)
        self._returns = Returns()
        self._visits: list[Visits] = []
        self._predictions: list[_Prediction] = []
        self._newest: dict[str, float] = {}
        self._intrinsic = 0.0  # the mean size of the bonus of `algo.bonus`
        self._bonus = 0.0
        self._norms_due = 0

    def add(self, results: Sequence[GroupResult], metrics: Mapping[str, float], old: Weights, new: Weights) -> None:
        """Takes a round, its metrics, and the weights before and after it."""
        self._old = old
        self._weights = new
        self._intrinsic = metrics.get(self._bonus_metric, self._intrinsic)
        gamma = self._now(self._algo.gamma)
        for result in results:
            actions = result.actions
            summary = result.summary
            if not actions.flags.writeable:  # views into Ray's object store, which would pin the whole result there
                actions = actions.copy()
                summary = summary.copy()
            if summary.sampled and not self._context.updates:
                summary = summary._replace(sampled=None)
            self._actions.add(actions)
            self._returns.add(result.group, summary, gamma)
            if summary.sampled:
                self._visits.append(summary.sampled.visits)
        if self._visits:
            self._use_visits()
        if self._steps % _MOST_WAITING_STEPS < self._round_steps:
            self._actions.count()
            self._follow_returns()

    def line(self, is_last: bool) -> dict[str, float]:
        """The newest value of each diagnostic. A run's last line makes do with fewer states, if it has no others."""
        is_short = is_last and "discounted_return" not in self._newest
        if is_short and self._visits:
            self._run_probe()
        self._follow_returns(takes_part=is_short)
        if self._context.updates and (is_last or self._steps >= self._norms_due):
            self._newest |= weight_norms(self._parameter_names, self._old, self._weights)
            self._norms_due = self._steps + self._norm_steps
        values = self._newest | {"max_reward": self._max_reward()} | self._actions.take()
        if isinstance(gamma := self._algo.gamma, Schedule):
            values["gamma"] = self._now(gamma)
        if isinstance(n_step := getattr(self._algo, "n_step", None), Schedule):
            values["n_step"] = round(self._now(n_step))
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def state_dict(self) -> State:
        return {
            "actions": self._actions.state_dict(),
            "returns": self._returns.state_dict(),
            "visits": [visits._asdict() for visits in self._visits],
            "predictions": [prediction._asdict() for prediction in self._predictions],
            "newest": dict(self._newest),
            "intrinsic": self._intrinsic,
            "bonus": self._bonus,
            "norms_due": self._norms_due,
        }

    def load_state_dict(self, state: State) -> None:
        self._actions.load_state_dict(state["actions"])
        self._returns.load_state_dict(state["returns"])
        self._visits = [Visits(**visits) for visits in state["visits"]]
        self._predictions = [_Prediction(**prediction) for prediction in state["predictions"]]
        self._newest = dict(state["newest"])
        self._intrinsic = state["intrinsic"]
        self._bonus = state["bonus"]
        self._norms_due = state["norms_due"]

    @property
    def _steps(self) -> int:
        return self._weights.version * self._round_steps

    def _now(self, setting: Schedule | float) -> float:
        return Progress(self._steps, self._budget).value(setting)

    def _use_visits(self) -> None:
        """Too few are dropped, or they would be stale by the next window. Asynchronous groups have their own pace."""
        count = sum(len(visits.first) for visits in self._visits)
        is_complete = count >= PROBE_STATES
        if is_complete and self._probe.is_affordable:
            self._run_probe()
        elif is_complete or (is_between_windows(self._steps) and not self._algo.is_asynchronous):
            self._returns.drop_newest(count)
            self._visits = []

    def _run_probe(self) -> None:
        visits = Visits.concatenate(self._visits)
        self._visits = []
        dormancy, values, self._bonus = self._probe(self._weights, visits)
        self._newest |= dormancy | self._actions.choice(visits.observations)
        intrinsic = 0.0 if self._is_balanced else self._intrinsic_per_step
        self._predictions.append(_Prediction(len(visits.first), values, self._divisor, intrinsic, self._bonus))

    def _follow_returns(self, takes_part: bool = False) -> None:
        """Waits for all of a probe's returns, since those that end first are no fair sample."""
        self._returns.follow(self._limit * self._divisor if self._algo.clamp_rewards else math.inf)
        while self._predictions:
            states, values, divisor, intrinsic, bonus = self._predictions[0]
            known = self._returns.are_known(states)
            if not (known.all() or (takes_part and known.any())):
                return
            del self._predictions[0]
            returns, discounts = self._returns.take(states)
            returns = (returns + intrinsic * discounts) / divisor + bonus * (discounts - 1)
            self._newest["discounted_return"] = float(returns[known].mean())
            if values is not None:
                self._newest["predicted_value"] = float(np.array(values)[known].mean())

    def _max_reward(self) -> float:
        scaled = (self._returns.largest_reward + self._intrinsic_per_step) / self._divisor
        return min(max(scaled, -self._limit), self._limit) + max(self._bonus, 0)

    @property
    def _intrinsic_per_step(self) -> float:
        """With replay, a transition of n steps gets one bonus."""
        return self._intrinsic / round(self._now(ReturnSettings.of(self._algo).n_step))

    @property
    def _divisor(self) -> float:
        if (scaler := self._context.agent.reward_scaler) is None:
            return 1.0
        with self._context.device.computing():
            return float(to_numpy(scaler.divisor())[0])

    @property
    def _limit(self) -> float:
        return RewardScaler.LIMIT if self._algo.normalize_rewards else math.inf
