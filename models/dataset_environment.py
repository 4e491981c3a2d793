"""The environment of a recorded dataset, as Minari's `recover_environment` makes it."""

from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from ..config.schema import Config
from ..core.seeds import Stream, draw_seed, generator
from ..core.spaces import Array
from ..envs.catalog import EnvironmentMaker, look_up
from ..envs.config import EnvConfig
from ..envs.simulators.atari.environment import Atari
from ..envs.simulators.atari.wrapped import Game, factory_of, seeds_for_wrappers
from ..envs.simulators.gym.factory import Factory
from ..envs.simulators.gym.scores import EpisodeRecord
from ..envs.simulators.gym.simulator import GymSimulator


def spec_json(config: Config, hides_rewards: bool) -> str | None:
    """None where no other program can make the environment. `hides_rewards` if a wrapper may change the game's."""
    env = config.env
    if any(name.startswith("__main__:") for name in (env.id, *(wrapper.name for wrapper in env.wrappers))):
        return None
    max_frames = env.max_episode_frames
    kwargs: dict[str, Any] = {"settings": env.model_dump(mode="json")}
    through_joyride = EnvSpec("joyride/Recorded-v0", f"{__name__}:make")
    if env.counts_emulator_frames:
        return replace(through_joyride, kwargs=kwargs | {"evaluation_seed": config.eval.seed}).to_json()
    if env.vectorized or env.id not in gymnasium.registry:
        return replace(through_joyride, kwargs=kwargs, max_episode_steps=max_frames).to_json()
    if (registered := _portable(gymnasium.registry[env.id])) is None:
        return None
    if hides_rewards:
        kwargs["registered"] = registered.to_json()  # since the reader's program may not register the id
        return replace(through_joyride, kwargs=kwargs, max_episode_steps=max_frames).to_json()
    # Gymnasium's own spec, so that a reader needs no Joyride.
    given = dict(env.kwargs)
    limit = given.pop("max_episode_steps", None) or registered.max_episode_steps
    steps = min(limit, max_frames) if limit and limit > 0 else max_frames
    return replace(registered, kwargs=registered.kwargs | given, max_episode_steps=steps).to_json()


def _portable(spec: EnvSpec) -> EnvSpec | None:
    """The spec with an import path as its entry point, if JSON can hold it and another program can import that."""
    creator: Any = spec.entry_point
    path = creator if isinstance(creator, str) else f"{creator.__module__}:{getattr(creator, '__qualname__', '')}"
    module, _, name = path.partition(":")
    if module == "__main__" or not name.isidentifier():
        return None
    try:
        return EnvSpec.from_json(replace(spec, entry_point=path, vector_entry_point=None).to_json())
    except (TypeError, ValueError):
        return None


def make(settings: dict[str, Any], registered: str | None = None, evaluation_seed: int = 0) -> gymnasium.Env[Any, Any]:
    """Datasets store this function's import path, and its arguments."""
    config = EnvConfig.model_validate(settings)
    if registered:
        return _GameRewards(Factory(config.id, EnvSpec.from_json(registered), config.kwargs, config.wrappers)())
    simulator = look_up(config.id, config)
    if isinstance(simulator, GymSimulator):
        return _GameRewards(simulator.factory())
    return (_WrappedGame if config.wrappers else _AtariFrames)(config, evaluation_seed)


class _GameRewards(gymnasium.RewardWrapper[Any, Any]):
    """Gives the rewards that are recorded, which are those that a score counts."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self._record = EpisodeRecord(env)

    def reward(self, reward: Any) -> float:
        return self._record.take_reward(reward)


class _WrappedGame(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A game under `env.wrappers`, with raw rewards. It is seeded as `_AtariFrames` is."""

    def __init__(self, config: EnvConfig, evaluation_seed: int) -> None:
        self._config = config
        self._evaluation_seed = evaluation_seed
        super().__init__(self._made(np.random.default_rng()))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            rng = generator(self._evaluation_seed, Stream.FINAL_EVALUATION_ENVIRONMENT, seed)
            seed = draw_seed(seeds_for_wrappers(rng))
            self.env = self._made(rng)
        return self.env.reset(seed=seed)

    def _made(self, rng: np.random.Generator) -> gymnasium.Env[Any, Any]:
        return _GameRewards(factory_of(self._config, lambda: Game(self._config, Atari(self._config, rng)))())


class _AtariFrames(gymnasium.Env[Array, int]):
    """A game as it is recorded: the agent's frames and steps, raw rewards and whole episodes.

    A reset with the seed N starts episode N of the evaluation that was recorded.
    """

    def __init__(self, config: EnvConfig, evaluation_seed: int) -> None:
        self._maker = EnvironmentMaker(config)
        self._evaluation_seed = evaluation_seed
        self.observation_space = gymnasium.spaces.Box(0, 255, self._maker.spaces.frame_shape, np.uint8)
        self.action_space = gymnasium.spaces.Discrete(self._maker.spaces.action_count)  # type: ignore[assignment]

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        if seed is not None:
            self.np_random = generator(self._evaluation_seed, Stream.FINAL_EVALUATION_ENVIRONMENT, seed)
        self._game = self._maker.make(self.np_random)
        return self._game.reset().astype(np.uint8), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        step = self._game.step(int(action))
        return step.frame.astype(np.uint8), step.reward, step.terminated, step.truncated, {}
