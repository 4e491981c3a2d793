"""Evaluation games, on random streams of their own."""

import time
from collections.abc import Generator, Sequence
from typing import Any

import torch

from joyride.actors.catalog import EnvironmentMaker
from joyride.actors.group import Group
from joyride.agents.networks import build_network, load_weights, torch_threads
from joyride.agents.policies import evaluation_policy
from joyride.core.config import Config
from joyride.core.experience import Episode, Weights
from joyride.core.reference_scores import human_normalized
from joyride.core.seeds import Stream, generator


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

    def close(self) -> None:
        if self._steps is not None:
            self._steps.close()

    def _play(self) -> Generator[None, None, list[Episode]]:
        config, episodes = self._config, []
        seed = config.seed if config.eval.seed is None else config.eval.seed
        for game in range(config.eval.episodes):
            policy = evaluation_policy(self._network, config, generator(seed, self._action_stream, game))
            rng = generator(seed, self._environment_stream, game)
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
