"""Evaluation episodes, seeded separately from training."""

import contextlib
import io
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from ..core.algorithm import Algorithm
from ..core.experience import Episode, Weights, info_means
from ..core.protocols import ActingPolicy, PolicyContext, Progress
from ..core.reference_scores import human_normalized
from ..core.sections import EnvConfig, EvalConfig
from ..core.seeds import Stream, generator
from ..core.spaces import Array
from ..envs.catalog import EnvironmentMaker
from ..networks.torch_state import TorchStream, torch_threads
from ..networks.weights import load_weights
from .group import Group
from .inference import EpisodeInference, Greedy, Inference
from .recording import Recording
from .video_files import write_gif


class Played(NamedTuple):
    finished: list[Episode]  # whose `env` is their number
    has_begun_next: bool


class Evaluator:
    """Runs complete episodes, each in a separate environment, so short episodes are not favoured.

    The work is done in time slices, so that the evaluator can share a process with training and a hang can be detected.
    """

    def __init__(
        self,
        algo: Algorithm,
        network: nn.Module,
        environments: EnvironmentMaker,
        config: EvalConfig,
        seed: int,
        progress_at: Callable[[int], Progress],
        final: bool = False,
        greedy: bool = False,
    ) -> None:
        """A `final` evaluation uses other seeds than those that selected the best model, to avoid selection bias."""
        self._algo, self._network, self._environments, self._config = algo, network, environments, config
        self._greedy = greedy
        self._progress_at = progress_at  # of a weights version
        self._seed = seed if config.seed is None else config.seed
        self._environment_stream = Stream.FINAL_EVALUATION_ENVIRONMENT if final else Stream.EVALUATION_ENVIRONMENT
        self._action_stream = Stream.FINAL_EVALUATION_ACTIONS if final else Stream.EVALUATION_ACTIONS
        self._begun: tuple[int, int] | None = None  # the weights' version and the episode's number
        self._steps: Generator[Episode | None, None, None] | None = None

    def advance(self, weights: Weights, seconds: float, numbers: Sequence[int]) -> Played:
        """Plays those episodes in order, for about `seconds`. If it has begun the first, it goes on from there."""
        finished: list[Episode] = []
        with torch_threads(1):
            load_weights(self._network, weights.arrays)
            deadline = time.monotonic() + seconds
            for number in numbers:
                if self._begun != (weights.version, number) or self._steps is None:
                    self.close()
                    self._begun, self._steps = (weights.version, number), self._play(number, weights.version)
                while (episode := next(self._steps)) is None:
                    if time.monotonic() >= deadline:
                        return Played(finished, has_begun_next=True)
                finished.append(episode)
                self.close()
                if time.monotonic() >= deadline:
                    break
        return Played(finished, has_begun_next=False)

    @contextlib.contextmanager
    def recording(
        self, weights: Weights, explained: bool, max_steps: int | None, zoom: int
    ) -> Iterator[tuple[Recording, Iterator[Array]]]:
        """A recording of the first episode, and its video frames."""
        load_weights(self._network, weights.arrays)
        inference, rng = self._episode(0, weights.version)
        recording = Recording(self._environments, self._config.max_episode_frames, rng)
        with torch_threads(1), contextlib.closing(recording):
            yield recording, recording.frames(inference, explained, max_steps, zoom)

    def clip(self, weights: Weights) -> bytes:
        """The start of the first episode, as a GIF."""
        file = io.BytesIO()
        with self.recording(weights, True, self._config.clip_steps, zoom=1) as (recording, frames):
            write_gif(file, frames, recording.per_second)
        return file.getvalue()

    def close(self) -> None:
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close()

    def _episode(self, number: int, version: int) -> tuple[Inference, np.random.Generator]:
        """An episode's policy, and its environment's random generator."""
        spaces, rng = self._environments.spaces, generator(self._seed, self._action_stream, number)
        context = PolicyContext(spaces, rng, range(1), 1, self._config)

        def make_policy() -> ActingPolicy:
            policy = self._algo.policy(self._network, context)
            return Greedy(policy) if self._greedy else policy

        inference = EpisodeInference(make_policy, spaces, self._progress_at(version), TorchStream(rng.spawn(1)[0]))
        return inference, generator(self._seed, self._environment_stream, number)

    def _play(self, number: int, version: int) -> Generator[Episode | None, None, None]:
        """Takes a step for each item, which is the episode once that has ended."""
        maker, (inference, rng) = self._environments, self._episode(number, version)
        with contextlib.closing(maker.batch([rng], self._config.max_episode_frames, single_episode=True)) as batch:
            group = Group(maker.config, maker.spaces, range(number, number + 1), batch)
            while True:
                yield next(iter(group.collect(inference, 1)[1]), None)


def summary(env: EnvConfig, episodes: Sequence[Episode]) -> dict[str, Any]:
    scores = [episode.score for episode in episodes]
    mean = sum(scores) / len(scores)
    info = info_means(episode.info for episode in episodes)
    return {
        "scores": scores,
        "mean": mean,
        "human_normalized": human_normalized(env, mean),
        "truncated": sum(episode.truncated for episode in episodes),
        **({"info": info} if info else {}),
    }
