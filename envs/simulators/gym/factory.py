"""How a Gymnasium environment is made: its id or function, `env.kwargs`, `env.wrappers`, and for a video."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from ....core import user_code
from ....core.errors import InputError
from ....core.fields import with_keywords
from ....core.spaces import Array
from ...config import Wrapper
from ...spaces.adapter import Adapter
from .scores import ReturnMeter

_DEFAULT_FPS = 15


@dataclass(frozen=True)
class Factory:
    name: str
    source: EnvSpec | Callable[..., Any]
    kwargs: Mapping[str, Any]
    wrappers: Sequence[Wrapper]

    def __call__(self) -> gymnasium.Env[Any, Any]:
        make = self.source
        if isinstance(make, EnvSpec):
            make = functools.partial(gymnasium.make, make, disable_env_checker=True)
        env = _made(self.name, "env.kwargs", make, self.kwargs)
        wraps = [user_code.find(wrapper.name) for wrapper in self.wrappers]
        if wraps:
            env = ReturnMeter(env)
        for wrapper, wrap in zip(self.wrappers, wraps, strict=True):
            env = _made(f"the wrapper {wrapper.name}", "env.wrappers: kwargs", wrap, wrapper.kwargs, env)
        return env

    def rendering(self) -> "Factory":
        """One whose environment renders to arrays, if it can be asked to."""
        creator: Any = self.source
        is_registered = isinstance(creator, EnvSpec)
        if is_registered:
            creator = creator.entry_point
            creator = load_env_creator(creator) if isinstance(creator, str) else creator
        modes = getattr(creator, "metadata", {}).get("render_modes")
        takes_mode = "render_mode" in inspect.signature(creator).parameters
        can_render = ("rgb_array" in modes and (is_registered or takes_mode)) if modes else takes_mode
        return replace(self, kwargs={**self.kwargs, "render_mode": "rgb_array"}) if can_render else self


class RecordedGym(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A wrapper that keeps each rendered frame, or else the first image of each observation."""

    def __init__(self, env: gymnasium.Env[Any, Any], adapter: Adapter, name: str) -> None:
        super().__init__(env)
        self._name = name
        self._adapter = adapter
        self.action_names = adapter.action.names()
        self.per_second = float(env.metadata.get("render_fps") or _DEFAULT_FPS)
        self.screens: list[Array] = []

    def reset(self, **kwargs: Any) -> Any:
        return self._capture(self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        return self._capture(self.env.step(action))

    def _capture(self, result: Any) -> Any:
        try:
            images: list[Any] = [self.env.render()] if self.env.render_mode == "rgb_array" else []
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"cannot record {self._name}: {error}") from None
        images = images or self._adapter.images(result[0])
        if not images:
            raise InputError(f"cannot record {self._name}: it shows no image, and takes no render_mode='rgb_array'")
        image = np.asarray(images[0])
        is_unit = image.dtype.kind == "f" and image.max() <= 1  # as MinAtar renders
        image = np.array(image * 255 if is_unit else image, np.uint8)
        self.screens.append(image[:, :, :3] if image.shape[2] >= 3 else image[:, :, -1:].repeat(3, 2))
        return result


def _made(
    who: str, setting: str, make: Callable[..., Any], kwargs: Mapping[str, Any], *inner: object
) -> gymnasium.Env[Any, Any]:
    try:
        env = with_keywords(make, kwargs, setting)(*inner)
    except TypeError as error:  # an argument is missing, or was passed on to code that does not take it
        is_at_the_call = error.__traceback__ is not None and error.__traceback__.tb_next is None
        if is_at_the_call or any(f"unexpected keyword argument {name!r}" in str(error) for name in kwargs):
            problem = str(error).partition(" was raised from the environment creator")[0]
            raise InputError(f"cannot make {who}: {problem}; check {setting}") from None
        raise
    if not isinstance(env, gymnasium.Env):
        raise InputError(f"{who} returned a {type(env).__name__}, not a Gymnasium environment")
    return env
