"""How a Gymnasium environment is made: its id or function, `env.kwargs`, `env.wrappers`, and for a video."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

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
        env: gymnasium.Env[Any, Any] = made(self.name, "env.kwargs", make, self.kwargs)
        wraps = [user_code.find(wrapper.name) for wrapper in self.wrappers]
        if wraps:
            env = ReturnMeter(env)
        for wrapper, wrap in zip(self.wrappers, wraps, strict=True):
            env = made(f"the wrapper {wrapper.name}", "env.wrappers: kwargs", wrap, wrapper.kwargs, env)
        return env

    def rendering(self) -> Self:
        """One whose environment renders to arrays, if it can be asked to."""
        creator: Any = self.source
        is_registered = isinstance(creator, EnvSpec)
        if is_registered:
            creator = self._entry_point(creator)
            creator = load_env_creator(creator) if isinstance(creator, str) else creator
        modes = getattr(creator, "metadata", {}).get("render_modes")
        takes_mode = "render_mode" in inspect.signature(creator).parameters
        can_render = ("rgb_array" in modes and (is_registered or takes_mode)) if modes else takes_mode
        return replace(self, kwargs={**self.kwargs, "render_mode": "rgb_array"}) if can_render else self

    def _entry_point(self, spec: EnvSpec) -> Any:
        return spec.entry_point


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


def made(
    who: str, setting: str, make: Callable[..., Any], kwargs: Mapping[str, Any], *inner: object, batched: bool = False
) -> Any:
    """A Gymnasium environment, or if `batched` a vector environment."""
    try:
        env = with_keywords(make, kwargs, setting)(*inner)
    except TypeError as error:  # an argument is missing, or was passed on to code that does not take it
        is_at_the_call = error.__traceback__ is not None and error.__traceback__.tb_next is None
        if batched and not inner and "unexpected keyword argument 'num_envs'" in str(error):
            raise InputError(f"env.vectorized is set, but {who} takes no argument num_envs") from None
        if is_at_the_call or any(f"unexpected keyword argument {name!r}" in str(error) for name in kwargs):
            problem = str(error).partition(" was raised from the environment creator")[0]
            raise InputError(f"cannot make {who}: {problem}; check {setting}") from None
        raise
    is_batched = isinstance(env, gymnasium.vector.VectorEnv)  # an EnvPool is an Env too
    if is_batched == batched and (batched or isinstance(env, gymnasium.Env)):
        return env
    with contextlib.suppress(Exception):
        env.close()
    raise InputError(f"{who} returned a {type(env).__name__}, {_mismatch(env, batched, is_wrapper=bool(inner))}")


def _mismatch(env: object, batched: bool, is_wrapper: bool) -> str:
    if any(base.__module__.startswith("pettingzoo.") for base in type(env).__mro__):
        return (
            "which is a PettingZoo environment of several agents. Joyride trains one agent: write a Gymnasium "
            "environment for it, whose step also plays the others"
        )
    if isinstance(env, gymnasium.vector.VectorEnv) and not is_wrapper:
        return (
            "which is a batch of environments. Give the function an argument num_envs, and return a batch of that "
            "size; or return one environment"
        )
    if isinstance(env, gymnasium.Env) and batched and not is_wrapper:
        return (
            "which is one environment, though it was called with num_envs. Return a Gymnasium VectorEnv of that size, "
            "or set env.vectorized=false"
        )
    return f"not a Gymnasium {'VectorEnv' if batched else 'environment'}"
