"""The environment of a recorded dataset, as Minari's `recover_environment` makes it."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ..core.spaces import Array
from ..envs.catalog import EnvironmentMaker, look_up
from ..envs.config import EnvConfig


def spec_of(config: EnvConfig, max_frames: int) -> EnvSpec | None:
    """None for code of the recording script itself, which no other program can import."""
    if any(name.startswith("__main__:") for name in (config.id, *(wrapper.name for wrapper in config.wrappers))):
        return None
    settings = config.model_dump(mode="json") | {"max_episode_frames": max_frames}
    through_joyride = EnvSpec("joyride/Recorded-v0", f"{__name__}:make", kwargs={"settings": settings})
    if config.counts_emulator_frames:
        return through_joyride
    registered = gymnasium.registry.get(config.id)
    if registered is None or config.wrappers or not isinstance(registered.entry_point, str):
        is_importable = ":" in config.id or (registered is not None and isinstance(registered.entry_point, str))
        return replace(through_joyride, max_episode_steps=max_frames) if is_importable else None
    # Gymnasium's own spec, so that a reader needs no Joyride.
    kwargs = dict(config.kwargs)
    limit = kwargs.pop("max_episode_steps", None) or registered.max_episode_steps
    steps = min(limit, max_frames) if limit and limit > 0 else max_frames
    return replace(registered, kwargs=registered.kwargs | kwargs, max_episode_steps=steps)


def make(settings: dict[str, Any]) -> gymnasium.Env[Any, Any]:
    """Datasets store this function's import path."""
    config = EnvConfig.model_validate(settings)
    factory = look_up(config.id, config).factory
    return _AtariFrames(config) if factory is None else factory()


class _AtariFrames(gymnasium.Env[Array, int]):
    """A game as it is recorded: the agent's frames and steps, raw rewards and whole episodes."""

    def __init__(self, config: EnvConfig) -> None:
        self._maker = EnvironmentMaker(config)
        self.observation_space = gymnasium.spaces.Box(0, 255, self._maker.spaces.frame_shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(self._maker.spaces.action_count)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._game = self._maker.make(self.np_random)
        return self._game.reset().astype(np.uint8), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        step = self._game.step(int(action))
        return step.frame.astype(np.uint8), step.reward, step.terminated, step.truncated, {}
