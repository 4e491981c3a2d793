"""Plays a few short episodes, to learn what an environment's episodes depend on.

If the environment fails in one, there is no finding: training reports the failure.
"""

import contextlib
import itertools
import math
import pickle
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ....core.seeds import globals_seeded
from ....core.spaces import Array
from ...config import EnvConfig
from ...environment import EnvironmentFailure, as_reward, random_action
from ...spaces.adapter import Adapter
from .environment import GymEnvironment
from .scores import Env, TransparentWrapper, wrappers_of

# Long episodes show randomness that ignores the seed, and many short ones what is carried over from the last episode.
_REPEAT_STEPS = (50, 50, *[3] * 80)
_REPEAT_SECONDS = 0.5
_MEMORY_STEPS = (*[3] * 12, 200)
_MEMORY_SECONDS = 0.1
_FEWEST_EPISODES = 2  # however slow the environment is
_DRIFT_EPISODES = 10  # too many to show a trend by chance
_CYCLE_EPISODES = 300
_CYCLE_SECONDS = 1.0
FIRST_FRAMES = 3
_ROUNDING = 1e-3
_DARK = 16  # grey levels
_DARK_STEPS = 200  # a game may begin with a black screen


class _Plan(NamedTuple):
    seed: int
    action_seed: int
    steps: int


class _Episode(NamedTuple):
    plan: _Plan  # with the steps that were taken
    frames: int  # a checksum of what the agent acted on
    first_frames: list[Array]
    rewards: list[float]  # the agent's
    inner_observations: int  # a checksum, inside all wrappers
    inner_rewards: list[float]
    brightest: int  # pixel


_Pair = tuple[_Episode, _Episode]  # an episode and its repeat


class _InnerLog(TransparentWrapper):
    """Notes what the environment gives inside all its wrappers, since its last reset."""

    def __init__(self, env: Env) -> None:
        self.noted_observations = 0
        self.noted_rewards: list[float] = []
        super().__init__(env)

    def reset(self, **kwargs: Any) -> Any:
        result = self.env.reset(**kwargs)
        self.noted_observations = zlib.crc32(pickle.dumps(result[0]))
        self.noted_rewards = []
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self.noted_observations = zlib.crc32(pickle.dumps(result[0]), self.noted_observations)
        self.noted_rewards.append(as_reward(result[1]))
        return result


class _Player:
    """Plays planned episodes with random actions, in one new environment."""

    def __init__(self, config: EnvConfig, factory: Callable[[], Env], adapter: Adapter, seeds_globals: bool) -> None:
        self._spaces = adapter.spaces
        self._seeds_globals = seeds_globals
        self._environment = GymEnvironment(config, lambda: self._logged(factory()), adapter, np.random.default_rng(0))

    def close(self) -> None:
        self._environment.close()

    def play(self, plans: Sequence[_Plan], seconds: float = math.inf) -> list[_Episode]:
        """Cuts episodes short, and leaves later ones out, once the time is up."""
        deadline = time.monotonic() + seconds
        episodes = []
        for plan in plans:
            with globals_seeded(plan.seed) if self._seeds_globals else contextlib.nullcontext():
                episodes.append(self._episode(plan, deadline))
            if len(episodes) >= _FEWEST_EPISODES and time.monotonic() > deadline:
                break
        return episodes

    def _episode(self, plan: _Plan, deadline: float) -> _Episode:
        rng = np.random.default_rng(plan.action_seed)
        frame = self._environment.reset(plan.seed)
        checksum = brightest = 0
        first_frames: list[Array] = []
        rewards = []
        for _ in range(plan.steps):
            # A last frame is left out, since frame-skipping wrappers leave an earlier episode's there.
            checksum = zlib.crc32(frame.tobytes(), checksum)
            if len(first_frames) < FIRST_FRAMES:
                first_frames.append(frame)
            brightest = max(brightest, int(frame.ravel()[: self._spaces.image_bytes].max(initial=0)))
            step = self._environment.step(random_action(rng, self._spaces, frame))
            frame = step.frame
            rewards.append(step.reward)
            if step.terminated or step.truncated or time.monotonic() > deadline:
                break
        taken = plan._replace(steps=len(rewards))
        inner = self._inner
        inner_rewards = list(inner.noted_rewards)
        return _Episode(taken, checksum, first_frames, rewards, inner.noted_observations, inner_rewards, brightest)

    def _logged(self, env: Env) -> Env:
        wrappers = list(wrappers_of(env))
        if not wrappers:
            self._inner = _InnerLog(env)
            return self._inner
        self._inner = wrappers[-1].env = _InnerLog(wrappers[-1].env)
        return env


@dataclass(frozen=True)
class Checks:
    config: EnvConfig
    factory: Callable[[], Env]
    adapter: Adapter
    carries_state: bool = False  # on purpose, as the environment says of itself
    steady_frames: int = FIRST_FRAMES  # how many of an episode's are free of a physics engine's past
    seeds_globals: bool = False

    def repeats_itself(self) -> bool:
        """Plays the same episodes in two new environments, in opposite orders."""
        plans = [_Plan(number, number, steps) for number, steps in enumerate(_REPEAT_STEPS)]
        with contextlib.suppress(EnvironmentFailure):
            backwards = self._play(plans, _REPEAT_SECONDS)[::-1]
            again = self._play([episode.plan for episode in backwards])
            return all(a.frames == b.frames and a.rewards == b.rewards for a, b in zip(backwards, again, strict=True))
        return True

    def problem(self) -> str | None:
        """Plays some episodes twice in one environment. Most give the same both times, and need no more."""
        plans = [_Plan(number, 0, steps) for number, steps in enumerate(_MEMORY_STEPS)]
        with contextlib.suppress(EnvironmentFailure):
            with self._player() as player:
                first = player.play(plans, _MEMORY_SECONDS)
                second = player.play([episode.plan for episode in first])
                third = player.play([first[0].plan] * 3)  # in case a cycle is as long as the series
            # Both of a pair follow the same episode: a leftover, such as the last action, does no harm.
            pairs = [*zip(first[1:], second[1:], strict=True), (third[1], third[2])]
            if all(_outcome(a) == _outcome(b) for a, b in pairs):
                return self._darkness(first)
            series = first + second + third
            if self._new_environment_gives(series, seed_offset=0):
                return self._wrapper_memory(pairs) or self._own_memory(series, pairs) or self._darkness(first)
            # It adds noise, which may hide a memory.
            return self._darkness(first) if self.seeds_globals else replace(self, seeds_globals=True).problem()
        return None

    def _wrapper_memory(self, pairs: Sequence[_Pair]) -> str | None:
        if not any(a.frames != b.frames and a.inner_observations == b.inner_observations for a, b in pairs):
            return None
        return (
            f"a wrapper of {self.config.id} makes other observations of the same episode once it has seen more of "
            "them. What it remembers is no part of a model, so the model would not play as it trained. Replace running "
            "statistics by net.normalize_vectors or net.normalize_pixels, clear other state in reset, and draw noise "
            "from self.np_random"
        )

    def _own_memory(self, series: list[_Episode], pairs: Sequence[_Pair]) -> str | None:
        if self.carries_state or not self._misleads_evaluation(series, pairs):
            return None
        return (
            f"an episode of {self.config.id} depends on the earlier ones, and not only on its seed. Each evaluation "
            "episode gets a new copy, so it would score the first episode's task over and over. Seed nothing in the "
            "constructor: call super().reset(seed=seed) in reset, and draw all that varies, such as the level, from "
            "self.np_random. Replace running statistics by net.normalize_vectors. If a new copy is what should be "
            "evaluated, as with a curriculum's first stage, give it or a wrapper the attribute carries_state = True"
        )

    def _misleads_evaluation(self, series: list[_Episode], pairs: Sequence[_Pair]) -> bool:
        longest = max((episode.plan for episode in series), key=lambda plan: plan.steps)
        if self._new_environment_gives(series, seed_offset=len(series)):
            return not self._only_drifts(longest)
        if not self.steady_frames or not any(_are_other_tasks(a, b, self.steady_frames) for a, b in pairs):
            return False
        if self._only_counts(series):
            return not self._only_drifts(longest)
        # What it keeps is random too, as a shuffled deck is, so a new copy's first episode is as good as any.
        return self._keeps_statistics(series[0].plan)

    def _only_counts(self, series: list[_Episode]) -> bool:
        """Whether every second episode stays the same when the others get new seeds."""
        plans = [episode.plan for episode in series]
        plans[::2] = [plan._replace(seed=plan.seed + len(series)) for plan in plans[::2]]
        return list(map(_outcome, self._play(plans)[1::2])) == list(map(_outcome, series[1::2]))

    def _keeps_statistics(self, plan: _Plan) -> bool:
        """Running statistics settle on an episode that is played again and again."""
        distances = np.abs(_changes(self._play([plan] * _DRIFT_EPISODES))).max(axis=1)
        return bool((np.diff(distances) < 0).all())

    def _only_drifts(self, plan: _Plan) -> bool:
        """A curriculum stays or moves one way, and a bonus fades. Unlike levels, neither comes back."""
        with self._player() as player:
            episodes = player.play([plan] * _DRIFT_EPISODES)[1:]
            later = player.play([plan] * _CYCLE_EPISODES, _CYCLE_SECONDS)[:-_FEWEST_EPISODES]  # which may be cut short
        returns = [sum(episode.inner_rewards) for episode in episodes]
        has_same_frames = len({episode.frames for episode in episodes}) == 1
        changes = _changes(episodes)
        moves_one_way = changes.any() and ((changes >= 0).all(axis=0) | (changes <= 0).all(axis=0)).all()
        is_gradual = bool(has_same_frames or moves_one_way)
        stages = [outcome for outcome, _ in itertools.groupby(map(_outcome, episodes + later))]
        comes_back = stages[0] in stages[1:]
        return is_gradual and returns in (sorted(returns), sorted(returns, reverse=True)) and not comes_back

    def _darkness(self, episodes: list[_Episode]) -> str | None:
        """Boards of small codes are often declared as 0 to 255, so only their frames tell them from images."""
        if self.config.observation != "uint8_image" or any(episode.brightest >= _DARK for episode in episodes):
            return None
        if self._play([_Plan(0, 0, _DARK_STEPS)])[0].brightest >= _DARK:
            return None
        return (
            f"the first images of {self.config.id} are nearly black at env.size, with no value above {_DARK - 1} of "
            "255. If they hold codes, give the space its true bounds, or set env.observation to grid or vector. "
            "If they are dark pictures, set env.observation=image"
        )

    def _new_environment_gives(self, series: list[_Episode], seed_offset: int) -> bool:
        plans = [episode.plan._replace(seed=episode.plan.seed + seed_offset) for episode in series]
        return list(map(_outcome, self._play(plans))) == list(map(_outcome, series))

    def _play(self, plans: Sequence[_Plan], seconds: float = math.inf) -> list[_Episode]:
        with self._player() as player:
            return player.play(plans, seconds)

    def _player(self) -> contextlib.closing[_Player]:
        return contextlib.closing(_Player(self.config, self.factory, self.adapter, self.seeds_globals))


def _are_other_tasks(a: _Episode, b: _Episode, frames: int) -> bool:
    """By their first frames only, since a rounding error grows."""
    if a.frames == b.frames:
        return a.inner_rewards != b.inner_rewards
    pairs = zip(a.first_frames[:frames], b.first_frames, strict=False)
    return not all(np.allclose(one, other, rtol=_ROUNDING, atol=_ROUNDING) for one, other in pairs)


def _changes(episodes: Sequence[_Episode]) -> Array:
    """Of the first frames, with a row for each episode but the first."""
    count = min(len(episode.first_frames) for episode in episodes)
    rows = [np.ravel(episode.first_frames[:count]) for episode in episodes]
    return np.diff(np.array(rows, np.float64), axis=0)


def _outcome(episode: _Episode) -> tuple[int, list[float]]:
    """Wrappers may shape rewards by what they remember, since a trained model needs none."""
    return episode.frames, episode.inner_rewards
