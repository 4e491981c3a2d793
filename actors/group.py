"""A fixed set of environments with their own random streams: the unit of work."""

from collections.abc import Callable, Sequence

import numpy as np

from ..algorithms.policies import Decision
from ..config.schema import EnvConfig
from ..core.experience import Episode, Rollout, State
from ..core.spaces import Array
from ..envs.environment import Environment


class Group:
    def __init__(self, config: EnvConfig, indices: range, environments: Sequence[Environment]) -> None:
        self._config = config
        self.indices = indices
        self._environments = environments
        self._observations = np.stack([[environment.reset()] * config.stack for environment in environments])
        self._scores = [0.0] * len(indices)
        self._lengths = [0] * len(indices)
        self._steps = 0

    def play(self, decide: Callable[[np.ndarray, int], Decision], steps: int) -> tuple[Rollout, list[Episode]]:
        """`decide` gets the observations, and the number of steps that each environment has taken so far."""
        size, stack = self._observations.shape[:2]
        frames = list(self._observations.copy().reshape(size * stack, *self._observations.shape[2:]))
        current = np.arange(size * stack).reshape(size, stack)
        index, next_index = np.empty((2, steps, size, stack), np.int32)
        actions: list[Array] = []
        log_probs, values, rewards = np.empty((3, steps, size), np.float32)
        terminated, episode_over = np.empty((2, steps, size), bool)
        episodes = []

        for t in range(steps):
            chosen, log_probs[t], values[t] = decide(self._observations, self._steps)
            actions.append(np.array(chosen))
            self._steps += 1
            results = [env.step(action) for env, action in zip(self._environments, actions[t].tolist(), strict=True)]
            index[t] = current
            current[:, :-1], current[:, -1] = current[:, 1:], len(frames) + np.arange(size)
            next_index[t] = current
            frames += [step.frame for step in results]
            self._observations[:, :-1] = self._observations[:, 1:]
            for b, step in enumerate(results):
                self._observations[b, -1] = step.frame
                self._scores[b] += step.reward
                self._lengths[b] += 1
                rewards[t, b] = step.reward
                terminated[t, b] = step.terminated or step.life_lost
                episode_over[t, b] = step.terminated or step.truncated
                if episode_over[t, b]:
                    episodes.append(self._next_episode(b, step.truncated))
                    current[b] = len(frames)
                    frames.append(self._observations[b, -1].copy())

        if self._config.clip_rewards:
            rewards = rewards.clip(-1, 1)
        columns = np.stack(actions), log_probs, values, rewards, terminated, episode_over
        return Rollout(np.stack(frames), index, next_index, *columns, np.array(self.indices)), episodes

    def state_dict(self) -> State:
        return {
            "environments": [environment.state_dict() for environment in self._environments],
            "observations": self._observations.copy(),
            "scores": list(self._scores),
            "lengths": list(self._lengths),
            "steps": self._steps,
        }

    def load_state_dict(self, state: State, restore_environments: bool = True) -> list[Episode]:
        """Returns the episodes that had to be cut short, because their environments were not restored."""
        self._observations = state["observations"].copy()
        self._scores, self._lengths, self._steps = list(state["scores"]), list(state["lengths"]), state["steps"]
        cut = [
            self._next_episode(b, truncated=True)
            for b, (environment, saved) in enumerate(zip(self._environments, state["environments"], strict=True))
            if not (restore_environments and environment.restore(saved))
        ]
        return [episode for episode in cut if episode.length]

    def close(self) -> None:
        for environment in self._environments:
            environment.close()

    def _next_episode(self, b: int, truncated: bool) -> Episode:
        finished = Episode(
            self._steps * self._config.count, self.indices[b], self._scores[b], self._lengths[b], truncated
        )
        self._observations[b] = self._environments[b].reset()
        self._scores[b], self._lengths[b] = 0.0, 0
        return finished
