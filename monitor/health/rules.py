"""The rules that judge a run by its settings and metrics. Each returns its message, or None.

`slack` is 1 for a verdict to appear. While it stands it is 2, which eases the thresholds, so that it does not flap.
benchmarks/learning/health.py counts the verdicts on sick and healthy runs.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.schedules import Schedule
from ..published import PublishedRange
from ..status import RunInfo, VerdictCode
from .advice import Advice
from .history import History, Scores

_MAX_GRAD_NORM = 1000  # with rewards of size 1 or less
_MAX_KL = 10
_Q_MARGIN = 0.2
_LEAST_Q_MARGIN = 5  # for the errors of an untrained network, where rewards allow little or nothing
_MIN_ENTROPY = 0.1  # with a choice of two actions or more
_MIN_ACTIVE_UNITS = 0.03  # as a share of any one layer
_MIN_UPDATES = 100
_USUAL_STEPS_PER_UPDATE = 100  # a run that is merely short gets no verdict
_MIN_GAIN = 0.04  # of the way from the first score to the one that solves the task


class _Patience(NamedTuple):
    """For how many steps after the warm-up a score may stay flat."""

    shortest_run: int  # that is judged at all
    least: int
    most: int

    def steps(self, budget: float) -> float:
        """Half of the budget, within the limits. A short run is judged near its end."""
        within_limits = min(max(budget / 2, self.least), self.most)
        return max(min(within_limits, 0.9 * budget), self.shortest_run)


_PATIENCE = _Patience(10_000, 50_000, 1_000_000)
_ATARI_PATIENCE = _Patience(1_000_000, 2_000_000, 10_000_000)


class Rules:
    def __init__(self, info: RunInfo, history: History) -> None:
        self._info = info
        self._history = history
        self._published = PublishedRange.of(info)
        # Of a schedule its highest, which bounds the values at any time.
        self._gamma = Schedule.model_validate(info.settings["algo.gamma"]).highest
        self._warmup_steps = info.replay.warmup_steps if info.replay else 0
        self._is_from_model = bool(info.settings.get("init_from"))
        # Another algorithm may log anything as `entropy` or `kl`.
        self._is_policy_gradient = "algo.entropy_weight" in info.settings
        has_streams = info.settings.get("net.shared") is False or info.settings.get("net.stream_hidden")
        self._has_advantage_stream = bool(has_streams and info.settings.get("algo.dueling"))

    def by_code(self) -> dict[VerdictCode, Callable[[float], str | None]]:
        """Causes come before their effects."""
        return {
            "diverged": self._diverged,
            "q_too_high": self._q_too_high,
            "dormant": self._dormant,
            "entropy_collapsed": self._entropy_collapsed,
            "few_updates": self._few_updates,
            "not_learning": self._not_learning,
            "below_published": self._below_published,
        }

    def _diverged(self, slack: float) -> str | None:
        history = self._history
        advice = Advice(self._info).lower("algo.lr")
        per_step = max(1 - self._gamma, 1 / (history.last("length") or math.inf))  # an episode ends the horizon
        mean_reward = (history.last("discounted_return") or 0) * per_step
        reward_size = max(1, abs(history.last("max_reward") or 0), abs(mean_reward))
        limit = _MAX_GRAD_NORM * reward_size
        grad_norm = history.recent("grad_norm")
        if grad_norm is not None and grad_norm > limit / slack:
            if self._gamma == 1:
                advice.lower("algo.gamma")
            advice.slower_target().use("algo.loss", "huber").use("algo.normalize_rewards")
            if self._info.env.kind in ("vector", "mixed"):
                advice.use("net.normalize_vectors")
            return f"The gradient norm is {_number(grad_norm)}, where a healthy one is under {limit / 2:,.0f}. {advice}"
        kl = history.recent("kl")
        if self._is_policy_gradient and kl is not None and kl > _MAX_KL / slack:
            advice.lower("algo.epochs")
            return f"A round moves the policy by a KL divergence of {_number(kl)}, where 0.01 is usual. {advice}"
        return None

    def _q_too_high(self, slack: float) -> str | None:
        q_value = self._history.recent("q_value")
        reward = self._history.last("max_reward")
        if q_value is None or reward is None or self._gamma == 1:
            return None
        most = max(reward, 0) / (1 - self._gamma)
        allowed = max(most, self._highest_allowed_q())
        if q_value <= allowed + max(_Q_MARGIN * allowed, _LEAST_Q_MARGIN) / slack:
            return None
        advice = Advice(self._info).lower("algo.lr").slower_target()
        advice.use("algo.double").use("net.layer_norm")
        return (
            f"The mean Q-value is {_number(q_value)}, but the rewards so far, of at most {_number(reward)}, allow only "
            f"{_number(most)} at a discount of {self._gamma:g}. {advice}"
        )

    def _highest_allowed_q(self) -> float:
        """That the run has had. Q-values lag behind a bonus that shrinks, and may come from rewards in no log."""
        steps, q_values = self._history.course("q_value")
        rewards = np.interp(steps, *self._history.course("max_reward"), left=math.inf)
        if self._is_from_model:
            rewards[0] = math.inf
        return float(np.minimum(q_values, rewards / (1 - self._gamma)).max())

    def _dormant(self, slack: float) -> str | None:
        worst = self._history.recent("dormant_ratio_worst")
        overall = self._history.recent("dormant_ratio")
        if worst is None or overall is None or 1 - worst >= _MIN_ACTIVE_UNITS * slack:
            return None
        # An advantage stream falls dormant at first, and wakes once the value stream has trained the encoder.
        if self._has_advantage_stream and self._is_early() and 1 - overall >= _MIN_ACTIVE_UNITS * slack:
            return None
        advice = Advice(self._info).unfreeze().lower("algo.lr").use("net.layer_norm")
        if worst == 1:
            return f"All of one layer's units are dormant ({overall:.0%} of all), so it passes nothing on. {advice}"
        if not (shortfall := self._shortfall(slack)):
            return None
        return f"{worst:.0%} of one layer's units are dormant ({overall:.0%} of all), and {shortfall}. {advice}"

    def _entropy_collapsed(self, slack: float) -> str | None:
        if not self._is_policy_gradient or self._info.env.actions != "discrete":  # a Gaussian's entropy has no floor
            return None
        limit = _MIN_ENTROPY * slack
        if (most := self._history.last("max_entropy")) is not None:  # masks may leave little choice
            limit *= min(most / math.log(2), 1)
        entropy = self._history.recent("entropy")
        if entropy is None or entropy >= limit or not (shortfall := self._shortfall(slack)):
            return None
        advice = Advice(self._info).lower("algo.lr").higher("algo.entropy_weight")
        return f"The policy no longer explores: its entropy is {entropy:.3f}, and {shortfall}. {advice}"

    def _few_updates(self, slack: float) -> str | None:
        info = self._info
        history = self._history
        steps = info.in_whole_rounds(info.steps)
        advice = Advice(info).other("more --steps")
        if self._warmup_steps >= info.steps:
            advice.lower("replay.warmup_steps")
            return f"The run's {steps:,} steps end within its warm-up, so nothing is learned. {advice}"
        if info.replay:
            updates = (steps - self._warmup_steps) / info.replay.steps_per_update
            advice.lower("algo.steps_per_update").lower("replay.warmup_steps")
        elif history.steps:
            updates = history.updates * steps / history.steps
            advice.lower("env.count").lower("algo.rollout_steps").higher("algo.epochs")
        else:
            return None
        if updates >= slack * min(_MIN_UPDATES, steps / _USUAL_STEPS_PER_UPDATE):
            return None
        return f"The run's {steps:,} steps make only {updates:,.0f} updates, and easy tasks need hundreds. {advice}"

    def _not_learning(self, slack: float) -> str | None:
        info = self._info
        history = self._history
        if self._is_early() and slack == 1:  # a resume with a larger budget clears nothing
            return None
        scores = history.scores()
        if not scores or not self._is_flat(scores, slack):
            return None
        evidence = f"After {history.steps:,} steps, {_course(scores)}."
        advice = Advice(info)
        if (epsilon := history.last("epsilon") or 0) > 0.5:
            evidence += f" {epsilon:.0%} of the actions are still random."
            advice.other("an algo.epsilon that falls sooner")
        elif _never_varies(scores):
            evidence += " It has never varied, so the agent cannot tell good actions from bad ones."
            advice.other("another --preset")
            if not (info.settings.get("algo.bonus") or "algo.sequence_length" in info.settings):
                advice.other("algo.bonus=icm")
            advice.other("a reward for progress")
        else:
            advice.unfreeze().other("ten times or a tenth of algo.lr").use("algo.normalize_rewards")
            advice.other("another --preset").other("more --steps")
        return f"{evidence} {advice}"

    def _below_published(self, slack: float) -> str | None:
        steps = self._history.steps
        score = self._history.recent("score_last20")
        if not self._published or score is None:
            return None
        limit = self._published.alert_score(steps)
        scores = self._published.at(steps)
        if limit is None or scores is None:
            return None
        if slack > 1:
            limit += (scores.low - limit) / 4
        if score >= limit:
            return None
        return (
            f"The score is {score:,.1f} at {steps:,} steps, far below the {scores.low:,.1f} to {scores.high:,.1f} of "
            "published runs. Try another --seed, and compare the curves with `joyride report --published`."
        )

    def _is_early(self) -> bool:
        """Whether a healthy run's score may still be flat."""
        info = self._info
        patience = _ATARI_PATIENCE if info.env.kind == "atari" else _PATIENCE
        taken, budget = (info.share * (steps - self._warmup_steps) for steps in (self._history.steps, info.steps))
        return taken < patience.steps(budget)

    def _shortfall(self, slack: float) -> str | None:
        """Says how the score falls short, if it does. An agent that does well needs neither entropy nor many units."""
        scores = self._history.scores()
        if scores and self._is_flat(scores, slack):
            return _course(scores)
        if scores and self._has_stopped_short(scores, slack):
            return f"the score has stopped at {_number(scores.now)}, where {self._info.solved_score:g} solves the task"
        return None

    def _is_flat(self, scores: Scores, slack: float) -> bool:
        """Whether the score is no better than at the start, in a task where it could be."""
        if _is_rising(scores, slack):
            return False
        gain = scores.now - scores.first
        solved = self._info.solved_score
        if solved is not None:
            return scores.now < solved and gain <= slack * _MIN_GAIN * (solved - scores.first)
        if self._is_from_model or self._history.lacks_start:  # it may have been at its best, so only a fall counts
            return gain < -2 * scores.noise / slack
        if _never_varies(scores) and scores.now > 0:  # whatever the agent does is rewarded
            return False
        if slack == 1 and scores.lowest > scores.first:  # an unsteady agent's noise may well exceed its gain
            return False
        return gain <= slack * scores.noise

    def _has_stopped_short(self, scores: Scores, slack: float) -> bool:
        """Whether the score has stopped rising before it was halfway to solving the task."""
        solved = self._info.solved_score
        if solved is None or scores.now - scores.earlier > slack * scores.noise:
            return False
        return solved - scores.now > abs(solved - scores.first) / 2 / slack


def _is_rising(scores: Scores, slack: float) -> bool:
    """A rise that has only begun hardly moves the last quarter's mean, so a record counts too."""
    if slack > 1:
        return scores.newest - scores.best_before > slack * scores.noise_before
    return scores.newest > scores.best_before or scores.now - scores.earlier > 2 * scores.noise


def _never_varies(scores: Scores) -> bool:
    return math.isclose(scores.first, scores.best) and math.isclose(scores.now, scores.best)


def _course(scores: Scores) -> str:
    return f"the score is {_number(scores.now)}, against {_number(scores.first)} at the start"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
