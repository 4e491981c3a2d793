"""Plays a few short episodes, to learn what an environment's episodes depend on.

If the environment fails in one, there is no finding: training reports the failure.
"""

import contextlib
import math
import pickle
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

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
_DARK = 16  # grey levels
_DARK_STEPS = 200  # a game may begin with a black screen


class _Plan(NamedTuple):
    seed: int
    action_seed: int
    steps: int


class _Episode(NamedTuple):
    plan: _Plan  # with the steps that were taken
    frames: int  # a checksum of what the agent acted on
    rewards: list[float]  # the agent's
    inner_observations: int  # a checksum, inside all wrappers
    inner_rewards: list[float]
    brightest: int  # pixel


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

    def __init__(self, config: EnvConfig, factory: Callable[[], Env], adapter: Adapter) -> None:
        self._spaces = adapter.spaces
        self._environment = GymEnvironment(config, lambda: self._logged(factory()), adapter, np.random.default_rng(0))

    def close(self) -> None:
        self._environment.close()

    def play(self, plans: Sequence[_Plan], seconds: float = math.inf) -> list[_Episode]:
        """Cuts episodes short, and leaves later ones out, once the time is up."""
        deadline = time.monotonic() + seconds
        episodes = []
        for plan in plans:
            episodes.append(self._episode(plan, deadline))
            if len(episodes) >= _FEWEST_EPISODES and time.monotonic() > deadline:
                break
        return episodes

    def _episode(self, plan: _Plan, deadline: float) -> _Episode:
        rng = np.random.default_rng(plan.action_seed)
        frame = self._environment.reset(plan.seed)
        checksum = brightest = 0
        rewards = []
        for _ in range(plan.steps):
            # A last frame is left out, since frame-skipping wrappers leave an earlier episode's there.
            checksum = zlib.crc32(frame.tobytes(), checksum)
            brightest = max(brightest, int(frame.ravel()[: self._spaces.image_bytes].max(initial=0)))
            step = self._environment.step(random_action(rng, self._spaces, frame))
            frame = step.frame
            rewards.append(step.reward)
            if step.terminated or step.truncated or time.monotonic() > deadline:
                break
        taken = plan._replace(steps=len(rewards))
        inner = self._inner
        return _Episode(taken, checksum, rewards, inner.noted_observations, list(inner.noted_rewards), brightest)

    def _logged(self, env: Env) -> Env:
        wrappers = list(wrappers_of(env))
        if not wrappers:
            self._inner = _InnerLog(env)
            return self._inner
        self._inner = wrappers[-1].env = _InnerLog(wrappers[-1].env)
        return env


class Checks:
    def __init__(self, config: EnvConfig, factory: Callable[[], Env], adapter: Adapter) -> None:
        self._config = config
        self._factory = factory
        self._adapter = adapter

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
            with contextlib.closing(_Player(self._config, self._factory, self._adapter)) as player:
                first = player.play(plans, _MEMORY_SECONDS)
                second = player.play([episode.plan for episode in first])
            return self._wrapper_memory(first, second) or self._ignored_seed(first, second) or self._darkness(first)
        return None

    def _wrapper_memory(self, first: list[_Episode], second: list[_Episode]) -> str | None:
        pairs = _repeats(first, second)
        if not any(a.frames != b.frames and a.inner_observations == b.inner_observations for a, b in pairs):
            return None
        if not self._new_environment_gives(first, second, seed_offset=0):  # the wrapper adds noise
            return None
        return (
            f"a wrapper of {self._config.id} makes other observations of the same episode once it has seen more of "
            "them. What it remembers is no part of a model, so the model would not play as it trained. Replace running "
            "statistics by net.normalize_vectors or net.normalize_pixels, clear other state in reset, and draw noise "
            "from self.np_random"
        )

    def _ignored_seed(self, first: list[_Episode], second: list[_Episode]) -> str | None:
        if all(_outcome(a) == _outcome(b) for a, b in _repeats(first, second)):
            return None
        if not self._new_environment_gives(first, second, seed_offset=len(first)) or self._only_drifts(first[-1].plan):
            return None
        return (
            f"each new copy of {self._config.id} plays the same series of episodes, whatever seeds it is given, so an "
            "evaluation would score one episode over and over. Seed nothing in the constructor: call "
            "super().reset(seed=seed) in reset, and draw all that varies between episodes from self.np_random"
        )

    def _only_drifts(self, plan: _Plan) -> bool:
        """A curriculum stays at its first stage for a while, and a bonus fades. An evaluation needs neither."""
        episodes = self._play([plan] * _DRIFT_EPISODES)[1:]
        returns = [sum(episode.inner_rewards) for episode in episodes]
        has_same_frames = len({episode.frames for episode in episodes}) == 1
        return has_same_frames and returns in (sorted(returns), sorted(returns, reverse=True))

    def _darkness(self, episodes: list[_Episode]) -> str | None:
        """Boards of small codes are often declared as 0 to 255, so only their frames tell them from images."""
        if self._config.observation != "uint8_image" or any(episode.brightest >= _DARK for episode in episodes):
            return None
        if self._play([_Plan(0, 0, _DARK_STEPS)])[0].brightest >= _DARK:
            return None
        return (
            f"the first images of {self._config.id} are nearly black at env.size, with no value above {_DARK - 1} of "
            "255. If they hold codes, give the space its true bounds, or set env.observation to grid or vector. "
            "If they are dark pictures, set env.observation=image"
        )

    def _new_environment_gives(self, first: list[_Episode], second: list[_Episode], seed_offset: int) -> bool:
        plans = [episode.plan._replace(seed=episode.plan.seed + seed_offset) for episode in first]
        return list(map(_outcome, self._play(plans + plans))) == list(map(_outcome, first + second))

    def _play(self, plans: Sequence[_Plan], seconds: float = math.inf) -> list[_Episode]:
        with contextlib.closing(_Player(self._config, self._factory, self._adapter)) as player:
            return player.play(plans, seconds)


def _repeats(first: list[_Episode], second: list[_Episode]) -> list[tuple[_Episode, _Episode]]:
    """Each episode and its repeat, if both follow the same one: a leftover, such as the last action, does no harm."""
    return list(zip(first[1:], second[1:], strict=True))


def _outcome(episode: _Episode) -> tuple[int, list[float]]:
    """Wrappers may shape rewards by what they remember, since a trained model needs none."""
    return episode.frames, episode.inner_rewards
