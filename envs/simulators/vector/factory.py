"""How a vector environment is made: its id or function, its size and seed, `env.kwargs` and `env.wrappers`."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
from ale_py.vector_env import AtariVectorEnv
from gymnasium.envs.registration import EnvSpec

from ....core import user_code
from ....core.errors import InputError
from ..gym.factory import Factory, made
from . import packages
from .environments import Environments
from .single import single_environment


@dataclass(frozen=True)
class VectorFactory(Factory):
    def __call__(self) -> gymnasium.Env[Any, Any]:
        """A batch of one, which plays the episodes of evaluations, videos and checks."""
        return single_environment(functools.partial(self.environments, 1))

    def environments(self, size: int, seed: int | None) -> Environments:
        """Without a seed they are only for looking at."""
        make = self.source
        takes_seed = takes(make, "seed")
        if isinstance(make, EnvSpec):
            make = functools.partial(gymnasium.make_vec, make, vectorization_mode="vector_entry_point")
        own = {"num_envs": size} | ({"seed": seed or 0} if takes_seed else {})
        if given := own.keys() & self.kwargs.keys():
            raise InputError(f"env.kwargs.{min(given)} follows from env.group_size and --seed; leave it out")
        with packages.whole_ale_games() as aids:
            env = made(self.name, "env.kwargs", functools.partial(make, **own), self.kwargs, batched=True)
        *wrappers, simulator = packages.layers_of(env)
        if packages.is_envpool(simulator):
            simulator, aids = packages.remade_pool(simulator, seed)
            if wrappers:
                wrappers[-1].env = simulator
            else:
                env = simulator
        if (count := simulator.batch_size if isinstance(simulator, AtariVectorEnv) else env.num_envs) != size:
            raise InputError(f"{self.name} was called with num_envs={size}, but steps {count} environments at a time")
        for wrapper in self.wrappers:
            wrap = user_code.find(wrapper.name)
            env = made(f"the wrapper {wrapper.name}", "env.wrappers: kwargs", wrap, wrapper.kwargs, env, batched=True)
        return Environments(self.name, env, takes_seed, cuts_at_lives=any("life" in name for name in aids))

    def _entry_point(self, spec: EnvSpec) -> Any:
        return spec.vector_entry_point


def takes(source: EnvSpec | Callable[..., Any], argument: str) -> bool:
    """Whether a function or class names that argument."""
    try:
        return not isinstance(source, EnvSpec) and argument in inspect.signature(source).parameters
    except ValueError:  # as for some classes that are written in C
        return False
