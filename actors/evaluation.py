"""Evaluation games, on random streams of their own."""

import contextlib
import io
import time
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from ..algorithms.policies import Policy, evaluation_policy
from ..config.schema import Config
from ..core.experience import Episode, Weights
from ..core.reference_scores import human_normalized
from ..core.seeds import Stream, generator
from ..core.spaces import Array
from ..envs.catalog import EnvironmentMaker
from ..networks.weights import build_network, load_weights, torch_threads
from .group import Group
from .recording import Film
from .video_files import write_gif


class Evaluator:
    """Plays `eval.episodes` whole games, each on an environment of its own, so short games are not favoured.

    It plays in slices of time, which lets it share a process with training and shows when it hangs.
    """

    def __init__(self, config: Config, environments: EnvironmentMaker, final: bool = False) -> None:
        """A `final` evaluation plays other games than those that picked the best model, which would flatter it."""
        self._environment_stream = Stream.FINAL_EVALUATION_ENVIRONMENT if final else Stream.EVALUATION_ENVIRONMENT
        self._action_stream = Stream.FINAL_EVALUATION_ACTIONS if final else Stream.EVALUATION_ACTIONS
        self._config = config
        self._environments = environments
        self._network = build_network(config, environments.spaces)
        self._steps: Generator[None, None, list[Episode]] | None = None

    def advance(self, weights: Weights, seconds: float) -> list[Episode] | None:
        """Plays on for about that long. Call it with the same weights until it returns the games."""
        if self._steps is None:
            load_weights(self._network, weights)
            self._steps = self._play()
        deadline = time.monotonic() + seconds
        with torch_threads(1), torch.inference_mode():
            try:
                next(self._steps)
                while time.monotonic() < deadline:
                    next(self._steps)
            except StopIteration as end:
                self._steps = None
                return list(end.value)
        return None

    @contextlib.contextmanager
    def filming(
        self, weights: Weights, explained: bool, max_steps: int | None, zoom: int
    ) -> Iterator[tuple[Film, Iterator[Array]]]:
        """The first game, and its pictures."""
        load_weights(self._network, weights)
        policy, rng = self._game(0)
        with torch_threads(1), contextlib.closing(Film(self._config, self._environments, rng)) as film:
            yield film, film.pictures(policy, self._network if explained else None, max_steps, zoom)

    def clip(self, weights: Weights) -> bytes:
        """The start of the first game, as a GIF."""
        file = io.BytesIO()
        with self.filming(weights, True, self._config.eval.clip_steps, zoom=1) as (film, pictures):
            write_gif(file, pictures, film.per_second)
        return file.getvalue()

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()

    def _game(self, number: int) -> tuple[Policy, np.random.Generator]:
        """Its policy, and its environment's random stream."""
        config = self._config
        seed = config.seed if config.eval.seed is None else config.eval.seed
        policy = evaluation_policy(self._network, config, generator(seed, self._action_stream, number))
        return policy, generator(seed, self._environment_stream, number)

    def _play(self) -> Generator[None, None, list[Episode]]:
        config, episodes = self._config, []
        for game in range(config.eval.episodes):
            policy, rng = self._game(game)
            environment = self._environments.make(rng, config.eval.max_episode_frames)
            try:
                group = Group(config.env, range(game, game + 1), [environment])
                while not (finished := group.play(policy, 1)[1]):
                    yield
            finally:
                environment.close()
            episodes += finished
        return episodes


def summary(env_id: str, episodes: Sequence[Episode]) -> dict[str, Any]:
    scores = [episode.score for episode in episodes]
    mean = sum(scores) / len(scores)
    return {
        "scores": scores,
        "mean": mean,
        "human_normalized": human_normalized(env_id, mean),
        "truncated": sum(episode.truncated for episode in episodes),
    }
