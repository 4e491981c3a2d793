"""Evaluation episodes, seeded separately from training."""

import contextlib
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.experience import Episode, Weights, info_means
from ..core.protocols import ActingPolicy, PolicyContext, Progress
from ..core.reference_scores import human_normalized
from ..core.sections import EvalConfig
from ..core.seeds import Stream, generator
from ..core.spaces import Array
from ..envs.batch import BatchMaker
from ..envs.catalog import EnvironmentMaker
from ..envs.config import EnvConfig
from ..networks.torch_state import TorchStream, torch_threads
from .acting_network import ActingNetwork
from .group import Group
from .inference import EpisodeInference, Greedy, Inference
from .video import Recording, gif


class EvaluationProgress(NamedTuple):
    finished: list[Episode]  # whose `env` is their number
    has_begun_next: bool


class Evaluator:
    """Runs complete episodes, each in a separate environment, so short episodes are not favoured.

    The work is done in time slices, so that the evaluator can share a process with training and a hang can be detected.
    """

    def __init__(
        self,
        network: ActingNetwork,
        environments: EnvironmentMaker,
        batches: BatchMaker,
        config: EvalConfig,
        seed: int,
        progress_at: Callable[[int], Progress],
        final: bool = False,
        greedy: bool = False,
        group_size: int = 1,
    ) -> None:
        """A `final` evaluation uses other seeds than those that selected the best model, to avoid selection bias.

        Episodes are played in fixed groups, so that an episode's score still follows from its number.
        """
        self._network = network
        self._environments = environments
        self._config = config
        self._batches = batches
        self._greedy = greedy
        self._group_size = group_size
        self._progress_at = progress_at  # of a weights version
        self._seed = seed if config.seed is None else config.seed
        self._environment_stream = Stream.FINAL_EVALUATION_ENVIRONMENT if final else Stream.EVALUATION_ENVIRONMENT
        self._action_stream = Stream.FINAL_EVALUATION_ACTIONS if final else Stream.EVALUATION_ACTIONS
        self._begun: tuple[int, range] | None = None  # the weights' version, and the numbers of the group's episodes
        self._steps: Generator[list[Episode], None, None] | None = None
        self._ended: dict[int, Episode] = {}  # of that group

    def advance(self, weights: Weights, seconds: float, numbers: Sequence[int]) -> EvaluationProgress:
        """Plays those episodes in order, for about `seconds`. If it has begun the first, it goes on from there."""
        finished: list[Episode] = []
        with torch_threads(1):
            self._network.load(weights)
            deadline = time.monotonic() + seconds
            for number in numbers:
                steps = self._steps_of(number, weights.version)
                while number not in self._ended:
                    self._ended |= {episode.env: episode for episode in next(steps)}
                    if number not in self._ended and time.monotonic() >= deadline:
                        return EvaluationProgress(finished, has_begun_next=True)
                finished.append(self._ended[number])
                if number == self._group_of(number)[-1]:
                    self._end_group()
                if time.monotonic() >= deadline:
                    break
        return EvaluationProgress(finished, has_begun_next=False)

    @contextlib.contextmanager
    def recording(
        self, weights: Weights, explained: bool, max_steps: int | None, zoom: int
    ) -> Iterator[tuple[Recording, Iterator[Array]]]:
        """A recording of the first episode, and its video frames."""
        recording = Recording(self._environments, self._environment_rng(0))
        with torch_threads(1), contextlib.closing(recording):
            self._network.load(weights)
            yield recording, recording.frames(self._inference(range(1), weights.version), explained, max_steps, zoom)

    def clip(self, weights: Weights, steps: int, explained: bool = True, deadline: float = math.inf) -> bytes:
        """The start of the first episode, as a GIF."""
        with self.recording(weights, explained, steps, zoom=1) as (recording, frames):
            return gif(frames, recording.per_second, deadline)

    def close(self) -> None:
        with contextlib.closing(self._batches):
            self._end_group()

    def _group_of(self, number: int) -> range:
        count = self._config.episodes * len(self._environments.config.tasks)
        first = number - number % count  # of its evaluation
        start = number - (number - first) % self._group_size
        return range(start, min(start + self._group_size, first + count))

    def _steps_of(self, number: int, version: int) -> Iterator[list[Episode]]:
        """Begins the episode's group, unless that is under way."""
        numbers = self._group_of(number)
        if self._steps is None or self._begun != (version, numbers):
            self._end_group()
            self._begun = version, numbers
            self._steps = self._play(numbers, version)
        return self._steps

    def _end_group(self) -> None:
        steps = self._steps
        self._steps = None
        self._ended = {}
        if steps is not None:
            steps.close()

    def _environment_rng(self, number: int) -> np.random.Generator:
        return generator(self._seed, self._environment_stream, number)

    def _inference(self, numbers: range, version: int) -> Inference:
        spaces = self._environments.spaces
        count = len(numbers)
        rng = generator(self._seed, self._action_stream, numbers.start)
        context = PolicyContext(spaces, rng, range(count), count, self._config)

        def make_policy() -> ActingPolicy:
            policy = self._network.policy(context)
            return Greedy(policy) if self._greedy else policy

        return EpisodeInference(make_policy, spaces, self._progress_at(version), TorchStream(rng.spawn(1)[0]), count)

    def _play(self, numbers: range, version: int) -> Generator[list[Episode], None, None]:
        """Takes a step for each item, which holds the episodes that the step ended."""
        maker = self._environments
        inference = self._inference(numbers, version)
        rngs = [self._environment_rng(number) for number in numbers]
        batch = self._batches.batch(rngs, single_episode=True, first=numbers.start)
        with contextlib.closing(batch):
            group = Group(maker.config, maker.spaces, numbers, batch)
            while True:
                yield group.collect(inference, 1)[1]


def summary(env: EnvConfig, episodes: Sequence[Episode]) -> dict[str, Any]:
    if (count := len(env.tasks)) > 1:
        of_tasks = {name: [each for each in episodes if each.env % count == i] for i, name in enumerate(env.tasks)}
        return {"tasks": {name: summary(env.of_task(name), own) for name, own in of_tasks.items()}}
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
