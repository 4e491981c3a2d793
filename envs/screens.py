"""Environments that keep what they show, for a video."""

from typing import Any

import gymnasium
import numpy as np
from ale_py import Action

from ..core.errors import InputError
from ..core.spaces import Array
from .atari import Atari
from .config import EnvConfig
from .environment import Step
from .spaces.adapter import Adapter

_ATARI_FRAMES_PER_SECOND = 60
_DEFAULT_FPS = 15


class RecordedAtari(Atari):
    """An Atari environment that keeps its RGB screens.

    Screens are max-pooled whenever the agent's frames are, since many games draw sprites on alternate frames.
    """

    def __init__(self, config: EnvConfig, rng: np.random.Generator) -> None:
        super().__init__(config, rng)
        self.action_names = [action.name for action in self.actions]
        self.per_second = _ATARI_FRAMES_PER_SECOND / config.frame_skip

    def reset(self) -> Array:
        frame = super().reset()
        self.screens = [*getattr(self, "screens", []), self.ale.getScreenRGB()]
        return frame

    def step(self, action: int) -> Step:
        step, screen = super().step(action), self.ale.getScreenRGB()
        pooled = self._config.max_pool and self._config.frame_skip > 1
        self.screens.append(np.maximum(self._screen_before, screen) if pooled else screen)
        return step

    def _step_frame(self, action: Action) -> int:
        self._screen_before = self.ale.getScreenRGB()
        return super()._step_frame(action)


class RecordedGym(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that keeps each rendered frame, or else the first image of each observation."""

    def __init__(self, env: gymnasium.Env[Any, Any], adapter: Adapter, name: str) -> None:
        super().__init__(env)
        self._name, self._adapter = name, adapter
        self.action_names = adapter.action.names()
        self.per_second = float(env.metadata.get("render_fps") or _DEFAULT_FPS)
        self.screens: list[Array] = []

    def reset(self, **options: Any) -> Any:
        return self._capture(self.env.reset(**options))

    def step(self, action: Any) -> Any:
        return self._capture(self.env.step(action))

    def _capture(self, result: Any) -> Any:
        try:
            images: list[Any] = [self.env.render()] if self.env.render_mode == "rgb_array" else []
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"cannot record {self._name}: {error}") from None
        if not (images := images or self._adapter.images(result[0])):
            raise InputError(f"cannot record {self._name}: it shows no image, and takes no render_mode='rgb_array'")
        image = np.asarray(images[0])
        is_unit = image.dtype.kind == "f" and image.max() <= 1  # as MinAtar renders
        image = np.array(image * 255 if is_unit else image, np.uint8)
        self.screens.append(image[:, :, :3] if image.shape[2] >= 3 else image[:, :, -1:].repeat(3, 2))
        return result
