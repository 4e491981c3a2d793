"""A game under `env.wrappers`.

A snapshot is the game and the wrappers' attributes as the episode began, and the actions since. Playing those again
brings back whatever else the wrappers hold.
"""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from ....core.experience import State
from ....core.journal import Unchanged
from ....core.spaces import Array
from ...config import EnvConfig
from ...environment import Step
from ...spaces.adapter import Adapter
from ..gym.environment import GymEnvironment, wrap_errors
from ..gym.factory import Factory
from ..gym.scores import Env, ReturnMeter, wrappers_of
from . import attributes
from .environment import FRAMES_PER_SECOND, Atari, RecordedAtari


class Game(gymnasium.Env[Array, Any]):
    """What wrappers get: one resized grey frame, or the RAM, for each step. A seed decides only `np_random`."""

    render_mode = "rgb_array"

    def __init__(self, config: EnvConfig, atari: Atari) -> None:
        self.atari = atari
        self.ale = atari.ale
        self.has_lost_life = False  # until the caller clears it, since a wrapper may take several steps in one
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": FRAMES_PER_SECOND / config.frame_skip}
        self.observation_space = frame_space(config)
        self.action_space = gymnasium.spaces.Discrete(len(atari.actions))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        return self._observation(self.atari.reset()), self.atari.info()

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if not 0 <= action < len(self.atari.actions):
            raise ValueError(f"the game has the actions 0 to {len(self.atari.actions) - 1}, and got {action!r}")
        step = self.atari.step(action)
        self.has_lost_life |= step.life_lost
        return self._observation(step.frame), step.reward, step.terminated, step.truncated, self.atari.info()

    def render(self) -> Any:
        if isinstance(self.atari, RecordedAtari):
            del self.atari.screens[:-1]
            return self.atari.screens[0]
        return self.ale.getScreenRGB()

    def get_action_meanings(self) -> list[str]:
        return [action.name for action in self.atari.actions]

    def _observation(self, frame: Array) -> Array:
        return frame[0] if frame.ndim == 3 else frame.astype(np.uint8)


def frame_space(config: EnvConfig) -> gymnasium.spaces.Box:
    return gymnasium.spaces.Box(0, 255, config.size if config.has_images else (128,), np.uint8)


class GameScore(gymnasium.RewardWrapper[Any, Any]):
    """Scores are counted inside it. It clips the game's rewards, so that what wrappers add keeps its size."""

    def __init__(self, game: Game, clips: bool) -> None:
        super().__init__(game)
        self._clips = clips

    def reward(self, reward: Any) -> Any:
        return min(max(reward, -1.0), 1.0) if self._clips else reward


def factory_of(config: EnvConfig, make_game: Callable[[], Game]) -> Factory:
    return Factory(config.id, lambda: GameScore(make_game(), config.clip_rewards), {}, config.wrappers)


def seeds_for_wrappers(rng: np.random.Generator) -> np.random.Generator:
    """It draws nothing from `rng`, so the game plays as it does without wrappers."""
    return np.random.Generator(rng.bit_generator.jumped())  # type: ignore[attr-defined]


class _Start(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Around all wrappers. It notes how things stood before its last reset, which may come ahead of its episode."""

    def __init__(self, env: Env, atari: Atari) -> None:
        super().__init__(env)
        self._atari = atari
        self._wrappers = [each for each in wrappers_of(env) if not isinstance(each, ReturnMeter)]
        self.before_reset: State = {}

    def reset(self, **kwargs: Any) -> Any:
        self.before_reset = {"game": self._atari.state_dict(), "wrappers": list(map(attributes.saved, self._wrappers))}
        return self.env.reset(**kwargs)

    def go_back(self, state: State) -> None:
        self._atari.restore(state["game"])
        for wrapper, saved in zip(self._wrappers, state["wrappers"], strict=False):  # their code may have changed
            attributes.restore(wrapper, saved)


class WrappedAtari(GymEnvironment):
    def __init__(
        self,
        config: EnvConfig,
        adapter: Adapter,
        rng: np.random.Generator,
        kind: type[Atari] = Atari,
        around: Callable[[Env], Env] = lambda env: env,
    ) -> None:
        """`around` adds a wrapper that only watches."""
        seeds = seeds_for_wrappers(rng)
        self._game = Game(config, kind(config, rng))
        with wrap_errors(config.id):
            self._start = _Start(factory_of(config, lambda: self._game)(), self._game.atari)
        super().__init__(config, lambda: around(self._start), adapter, seeds)
        self._episode_start: State | Unchanged = {}

    def reset(self, seed: int | None = None) -> Array:
        frame = super().reset(seed)
        self._episode_start = self._start.before_reset
        return frame

    def step(self, action: Any) -> Step:
        self._game.has_lost_life = False
        step = super().step(action)
        return step._replace(life_lost=True) if self._game.has_lost_life else step

    def state_dict(self) -> State:
        start = self._episode_start
        self._episode_start = Unchanged()
        return super().state_dict() | {"start": start}

    def restore(self, state: State) -> bool:
        with wrap_errors(self._config.id):
            self._start.go_back(state["start"])
        return super().restore(state)
