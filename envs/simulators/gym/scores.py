"""An episode's true return, which wrappers can hide."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import gymnasium

from ...environment import as_reward

Env: TypeAlias = gymnasium.Env[Any, Any]
Wrapper: TypeAlias = gymnasium.Wrapper[Any, Any, Any, Any]
# Known by name, since Stable-Baselines3 need not be installed, and many programs hold copies of its wrappers.
RECORDERS = {"RecordEpisodeStatistics", "Monitor", "GameScore"}  # the last is around an Atari game
LEARNING_AIDS = {"NormalizeReward", "ClipReward", "ClipRewardEnv", "EpisodicLifeEnv"}


class Restart(NamedTuple):
    observation: Any
    info: Any
    is_new_game: bool  # false if a wrapper kept the reset from the game
    score: float  # up to the game's reset, with the steps that wrappers took on the way to it


class TransparentWrapper(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Hides no attribute of the environment, so that it can be put between wrappers that do not expect it.

    Its own attributes are those that a subclass sets before it calls this constructor.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self._is_built = True

    def __setattr__(self, name: str, value: Any) -> None:
        own = self.__dict__
        if name in own or "_is_built" not in own:
            own[name] = value
        else:
            setattr(self.env, name, value)

    def set_wrapper_attr(self, name: str, value: Any, **options: Any) -> bool:
        return self.env.set_wrapper_attr(name, value, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "env"), name)


class ReturnMeter(TransparentWrapper):
    """Sums the rewards of the game inside it.

    A reset within a step does not clear the sum, so games that a wrapper joins make one episode.
    """

    def __init__(self, env: Env) -> None:
        self.raw_return = 0.0
        self.untaken_reward = 0.0  # see `EpisodeRecord.take_reward`
        self.game_has_ended = False  # at its last step
        self.game_reports_returns = False
        self._earlier_games = 0.0  # their part of `raw_return`
        self._is_restarting = False
        self._is_ending = False
        self._ended_return: float | None = None
        super().__init__(env)

    def restart(self, outer: Env, seed: int) -> Restart:
        """Resets the stack that holds this meter."""
        self._is_restarting = True
        self._ended_return = None
        observation, info = outer.reset(seed=seed)
        self._is_restarting = self.game_has_ended = False
        if self._ended_return is None:
            return Restart(observation, info, False, self.raw_return)
        return Restart(observation, info, True, self._ended_return)

    def end_game(self, outer: Env) -> None:
        """Takes a step that every wrapper of the stack sees as the game's last, so that all pass on the next reset."""
        actions = copy.deepcopy(outer.action_space)
        actions.seed(0)
        self._is_ending = True
        outer.step(actions.sample())
        self._is_ending = False

    def clear(self) -> None:
        self.raw_return = self._earlier_games = self.untaken_reward = 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._is_restarting:
            if self._ended_return is None:
                self._ended_return = self.raw_return
            self.clear()
        self._earlier_games = self.raw_return
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, info = result = self.env.step(action)
        if self._is_ending:
            return result[0], reward, True, True, info
        number = as_reward(reward)
        self.raw_return += number
        self.untaken_reward += number
        self.game_has_ended = terminated or truncated
        if self.game_has_ended:
            if (reported := reported_return(info)) is not None:
                self.raw_return = self._earlier_games + reported
                self.game_reports_returns = True
            self._earlier_games = self.raw_return
        return result


class EpisodeRecord:
    """Starts an environment's episodes, and knows their scores.

    Rewards are counted inside the innermost recorder. Without one, they are counted inside `env.wrappers`, and inside
    every wrapper that is known to serve only learning.
    """

    def __init__(self, env: Env) -> None:
        self._env = env
        stack = list(wrappers_of(env))
        recorders = [each for each in stack if is_named(each, RECORDERS)]
        others = [each for each in stack if isinstance(each, ReturnMeter) or is_named(each, LEARNING_AIDS)]
        self._has_recorder = bool(recorders)
        self._meter = _meter_in((recorders or others)[-1]) if recorders or others else None

    @property
    def counts_rewards(self) -> bool:
        """If not, a score is the sum of the rewards that the agent got, until the last step says otherwise."""
        return self._meter is not None

    @property
    def may_go_on(self) -> bool:
        """After a termination: whether a wrapper made it, so that it may be only the loss of a life."""
        return self._meter is not None and not self._meter.game_has_ended

    def restart(self, seed: int, last_info: Any) -> Restart:
        """Only for where `may_go_on`. A wrapper that ends an episode with each life keeps this reset from the game."""
        assert self._meter is not None
        reported = self._outer_report(last_info)
        start = self._meter.restart(self._env, seed)
        return start._replace(score=reported) if start.is_new_game and reported is not None else start

    def begin(self, seed: int, is_cut: bool) -> tuple[Any, Any]:
        """The first observation and info. `is_cut` if some wrappers may not know that the last episode is over."""
        if (meter := self._meter) is None:
            return self._env.reset(seed=seed)
        start = meter.restart(self._env, seed)
        if is_cut and not start.is_new_game:  # or else the rest of that game would pass for a whole one
            meter.end_game(self._env)
            start = meter.restart(self._env, seed)
        if not start.is_new_game:
            meter.clear()
        return start.observation, start.info

    def score(self, info: Any, is_over: bool) -> float | None:
        """The return so far, or None if it is the sum of the rewards that the agent got."""
        if is_over and (reported := self._outer_report(info)) is not None:
            return reported
        return None if self._meter is None else self._meter.raw_return

    def take_reward(self, seen: Any) -> float:
        """The game's rewards since the last call. `seen` is what the wrappers made of them."""
        if self._meter is None:
            return as_reward(seen)
        reward = self._meter.untaken_reward
        self._meter.untaken_reward = 0.0
        return reward

    def _outer_report(self, info: Any) -> float | None:
        """A return in `info` that the meter knows nothing of, as from a recorder of the user's own."""
        is_metered = self._has_recorder or (self._meter is not None and self._meter.game_reports_returns)
        return None if is_metered else reported_return(info)


def wrappers_of(env: Env) -> Iterator[Wrapper]:
    """From the outermost inwards."""
    while isinstance(env, gymnasium.Wrapper):
        yield env
        env = env.env


def is_named(wrapper: object, names: set[str]) -> bool:
    return any(base.__name__ in names for base in type(wrapper).__mro__)


def _meter_in(wrapper: Wrapper) -> ReturnMeter:
    if isinstance(wrapper, ReturnMeter):
        return wrapper
    if not isinstance(wrapper.env, ReturnMeter):
        wrapper.env = ReturnMeter(wrapper.env)
    return wrapper.env


def reported_return(info: Any) -> float | None:
    statistics = info.get("episode") if isinstance(info, Mapping) else None
    if isinstance(statistics, Mapping) and "r" in statistics:
        return as_reward(statistics["r"], 'info["episode"]["r"]')
    return None
