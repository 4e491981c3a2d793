"""`joyride record`: writes a model's episodes as a Minari dataset."""

import copy
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from ..config.layers import to_values
from ..config.presets import method_name
from ..core.errors import InputError, import_extra
from ..core.experience import State
from ..core.spaces import Array
from ..envs.batch import EnvBatch
from ..envs.catalog import EnvironmentMaker
from ..envs.environment import Environment, Step
from ..envs.serial_batch import SerialBatch
from ..envs.simulators.atari.wrapped import WrappedAtari
from ..envs.simulators.gym.environment import GymEnvironment
from ..envs.simulators.gym.scores import EpisodeRecord
from ..envs.simulators.gym.simulator import GymSimulator
from ..runtime.signals import Interrupted, StopRequest
from .dataset_environment import spec_json
from .evaluate import Evaluation

_MINARI_NAME = re.compile(r"[-\w]+-v\d+")


def record_dataset(evaluation: Evaluation, out: Path) -> dict[str, Any]:
    """Returns the episodes' summary. The folder appears only once it is complete."""
    if len(tasks := evaluation.config.env.tasks) > 1:
        raise InputError(f"a dataset holds one task; choose it, as in --env {tasks[0]}")
    minari = import_extra("minari", "minari")
    import_extra("h5py", "minari")
    if not _MINARI_NAME.fullmatch(out.absolute().name):
        name = re.sub(r"[^-\w]+", "-", re.sub(r"-v\d+$", "", out.absolute().name))
        raise InputError(
            f"Minari needs a name of letters, digits, - and _ with a version, such as {name}-v0, not {out}"
        )
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} exists already; choose another --out")
    stop_request = StopRequest()
    try:
        with stop_request.listening():
            return _record(minari, evaluation, out, stop_request.check)
    except Interrupted as stop:
        raise stop.as_exit() from None


def _record(minari: Any, evaluation: Evaluation, out: Path, poll: Callable[[], None]) -> dict[str, Any]:
    target = out.absolute()  # an environment may change the working folder
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(tempfile.mkdtemp(prefix=f".{out.name}", dir=out.parent)).absolute()  # as Minari needs
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    try:
        (partial / "dataset").mkdir()
        writer = _Writer(minari, partial / "dataset/data")
        environments = _LoggingMaker(evaluation.environments, writer.write, poll)
        summary = replace(evaluation, environments=environments).summary()  # type: ignore[arg-type]
        writer.describe(_dataset_id(target), evaluation)
        (partial / "dataset").replace(target)
    finally:
        shutil.rmtree(partial)
    return summary


def _dataset_id(folder: Path) -> str:
    """Minari lists a dataset only if its id is its path below the datasets' folder."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser().resolve()
    folder = folder.resolve()
    return folder.relative_to(root).as_posix() if root in folder.parents else folder.name


class _RawLog(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Keeps an environment's latest observation and action, as it gave and took them, and the game's own reward."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        super().__init__(env)
        self.record = EpisodeRecord(env)

    def reset(self, **kwargs: Any) -> Any:
        observation, info = self.env.reset(**kwargs)
        self.first_observation = copy.deepcopy(observation)
        self.seed = kwargs.get("seed")
        return observation, info

    def step(self, action: Any) -> Any:
        self.action = copy.deepcopy(action)
        observation, reward, *rest = self.env.step(action)
        self.observation = self.first_observation = copy.deepcopy(observation)  # a lost life may need no reset
        self.reward = self.record.take_reward(reward)
        return observation, reward, *rest


class _LoggedEpisode:
    """An environment that hands over its first episode. A game without wrappers gives the agent's frames."""

    def __init__(
        self,
        maker: EnvironmentMaker,
        done: Callable[["_LoggedEpisode"], None],
        poll: Callable[[], None],
        rng: np.random.Generator,
        number: int,
    ) -> None:
        self._done = done
        self._poll = poll
        self._raw: _RawLog | None = None
        self._environment = self._make(maker, rng)
        self.observation_space: spaces.Space[Any] = spaces.Box(0, 255, maker.spaces.frame_shape, np.uint8)
        self.action_space: spaces.Space[Any] = spaces.Discrete(maker.spaces.action_count)
        if self._raw:
            self.observation_space = self._raw.observation_space
            self.action_space = self._raw.action_space
        self.hides_rewards = self._raw is not None and self._raw.record.counts_rewards
        self.seed: int | None = number  # which is how a recovered Atari game is seeded
        self.observations: list[Any] = []
        self.actions: list[Any] = []
        self.steps: list[tuple[float, bool, bool]] = []

    def reset(self) -> Array:
        _require_storable_keys(self.observation_space)
        _require_storable_keys(self.action_space)
        frame = self._environment.reset()
        if self._raw and not isinstance(self._environment, WrappedAtari):
            self.seed = self._raw.seed
        self.observations.append(self._observation(frame, is_first=True))
        return frame

    def step(self, action: Any) -> Step:
        self._poll()
        step = self._environment.step(action)
        self.observations.append(self._observation(step.frame, is_first=step.life_lost))
        self.actions.append(self._raw.action if self._raw else action)
        reward = self._raw.reward if self._raw else step.reward
        self.steps.append((reward, step.terminated, step.truncated))
        if step.terminated or step.truncated:
            self._done(self)
        return step

    def state_dict(self) -> State:
        return self._environment.state_dict()

    def restore(self, state: State) -> bool:
        return self._environment.restore(state)

    def close(self) -> None:
        self._environment.close()

    def _make(self, maker: EnvironmentMaker, rng: np.random.Generator) -> Environment:
        simulator = maker.simulator

        def logged(env: gymnasium.Env[Any, Any]) -> _RawLog:
            self._raw = _RawLog(env)
            return self._raw

        if isinstance(simulator, GymSimulator):
            return GymEnvironment(maker.config, lambda: logged(simulator.factory()), maker.adapter, rng)
        if maker.config.kind == "atari" and maker.config.wrappers:
            return WrappedAtari(maker.config, maker.adapter, rng, around=logged)
        return maker.make(rng)

    def _observation(self, frame: Array, is_first: bool) -> Any:
        """`is_first` of an episode, or of a life."""
        if self._raw is None:
            return frame.astype(np.uint8)
        return self._raw.first_observation if is_first else self._raw.observation


class _LoggingMaker:
    def __init__(
        self, maker: EnvironmentMaker, done: Callable[[_LoggedEpisode], None], poll: Callable[[], None]
    ) -> None:
        self._maker = maker
        self._done = done
        self._poll = poll
        self._numbers = itertools.count()  # episodes are begun in order
        self.config = maker.config
        self.spaces = maker.spaces
        self.traits = maker.traits

    def batch(self, rngs: Sequence[np.random.Generator], single_episode: bool, first: int) -> EnvBatch:
        episodes = [_LoggedEpisode(self._maker, self._done, self._poll, rng, next(self._numbers)) for rng in rngs]
        return SerialBatch(episodes, single_episode)


class _Writer:
    def __init__(self, minari: Any, folder: Path) -> None:
        self._minari = minari
        self._folder = folder
        self._hides_rewards = False
        self._storage: Any = None

    def write(self, episode: _LoggedEpisode) -> None:
        self._storage = self._storage or self._minari.dataset.minari_storage.MinariStorage.new(
            self._folder, episode.observation_space, episode.action_space, jpeg_encoding=False
        )
        self._hides_rewards = episode.hides_rewards
        rewards, terminations, truncations = map(list, zip(*episode.steps, strict=True))
        buffer = self._minari.data_collector.EpisodeBuffer(
            seed=episode.seed,
            observations=_stacked(episode.observation_space, episode.observations),
            actions=_stacked(episode.action_space, episode.actions),
            rewards=rewards,
            terminations=terminations,
            truncations=truncations,
            infos={},
        )
        self._storage.update_episodes([buffer])

    def describe(self, dataset_id: str, evaluation: Evaluation) -> None:
        method = method_name(to_values(evaluation.config))
        what = f"{evaluation.config.env.id}, by a model of {method} after {evaluation.model.agent_steps:,} steps"
        if spec := spec_json(evaluation.config, self._hides_rewards):
            self._storage.update_metadata({"env_spec": spec})
        self._storage.update_metadata(
            {
                "dataset_id": dataset_id,
                "minari_version": self._minari.__version__,
                "algorithm_name": evaluation.config.algo.name,
                "description": f"Episodes of {what}.",
            }
        )


def _require_storable_keys(space: spaces.Space[Any]) -> None:
    """Minari makes each key of a Dict the name of an HDF5 group."""
    if isinstance(space, spaces.Dict):
        for key, part in space.items():
            if not isinstance(key, str) or key in ("", ".") or "/" in key or "\0" in key:
                raise InputError(f"Minari cannot store the key {key!r} of a Dict space; it needs a name without a /")
            _require_storable_keys(part)
    elif isinstance(space, spaces.Tuple):
        for part in space:
            _require_storable_keys(part)


def _stacked(space: spaces.Space[Any], values: Sequence[Any]) -> Any:
    batch: Any = gymnasium.vector.utils.create_empty_array(space, len(values))
    return gymnasium.vector.utils.concatenate(space, values, batch)
