"""A group: a fixed set of environments that are stepped together. It is the unit of work given to actors."""

from collections.abc import Callable, Generator, Sequence

import numpy as np

from ..core.experience import Episode, Info, Rollout, State
from ..core.protocols import PolicyOutput
from ..core.sections import EnvConfig
from ..core.spaces import Spaces
from ..envs.environment import Environment
from .inference import Inputs


class Group:
    def __init__(self, config: EnvConfig, spaces: Spaces, indices: range, environments: Sequence[Environment]) -> None:
        self._config = config
        self.indices = indices
        self._environments = environments
        self._observations = np.stack([[environment.reset()] * config.stack for environment in environments])
        self._previous_actions = spaces.zero_actions(len(indices))
        self._previous_rewards = np.zeros(len(indices), np.float32)
        self._scores = [0.0] * len(indices)
        self._lengths = [0] * len(indices)
        self._steps = 0

    def collect(self, act: Callable[[Inputs], PolicyOutput], steps: int) -> tuple[Rollout, list[Episode]]:
        """Collects a rollout of `steps` steps. Also returns the episodes that ended in it."""
        try:
            next(self.collecting(act, steps))
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        raise AssertionError("it pauses only after `begin`")

    def collecting(
        self, act: Callable[[Inputs], PolicyOutput], steps: int, begin: Callable[[Inputs], bool] = lambda _: False
    ) -> Generator[None, None, tuple[Rollout, list[Episode]]]:
        """As `collect`. It calls `begin` before each `act`, and pauses if that says so."""
        size, stack = self._observations.shape[:2]
        frames = list(self._observations.copy().reshape(size * stack, *self._observations.shape[2:]))
        current = np.arange(size * stack).reshape(size, stack)
        index, next_index = np.empty((2, steps, size, stack), np.int32)
        actions, previous_actions = np.empty((2, steps, *self._previous_actions.shape), self._previous_actions.dtype)
        rewards, previous_rewards = np.empty((2, steps, size), np.float32)
        first, terminated, episode_over = np.empty((3, steps, size), bool)
        extras, episodes = [], []

        for t in range(steps):
            first[t] = [length == 0 for length in self._lengths]
            previous_actions[t], previous_rewards[t] = self._previous_actions, self._previous_rewards
            agent_steps = self._steps * self._config.count
            inputs = Inputs(self._observations, first[t], previous_actions[t], previous_rewards[t], agent_steps)
            if begin(inputs):
                yield
            output = act(inputs)
            np.copyto(actions[t], np.reshape(output.actions, actions[t].shape))
            extras.append({name: np.array(extra) for name, extra in output.extras.items()})

            self._steps += 1
            results = [env.step(action) for env, action in zip(self._environments, actions[t].tolist(), strict=True)]
            rewards[t] = [min(max(r.reward, -1), 1) if self._config.clip_rewards else r.reward for r in results]
            self._previous_actions[:], self._previous_rewards[:] = actions[t], rewards[t]
            index[t] = current
            current[:, :-1], current[:, -1] = current[:, 1:], len(frames) + np.arange(size)
            next_index[t] = current
            frames += [step.frame for step in results]
            self._observations[:, :-1] = self._observations[:, 1:]
            for b, step in enumerate(results):
                self._observations[b, -1] = step.frame
                self._scores[b] = self._scores[b] + step.reward if step.score is None else step.score
                self._lengths[b] += 1
                terminated[t, b] = step.terminated or step.life_lost
                episode_over[t, b] = step.terminated or step.truncated
                if episode_over[t, b]:
                    episodes.append(self._next_episode(b, step.truncated, step.info))
                    current[b] = len(frames)
                    frames.append(self._observations[b, -1].copy())

        rollout = Rollout(
            frames=np.stack(frames),
            index=index,
            next_index=next_index,
            actions=actions,
            rewards=rewards,
            terminated=terminated,
            episode_over=episode_over,
            first=first,
            previous_actions=previous_actions,
            previous_rewards=previous_rewards,
            extras={name: np.stack([each[name] for each in extras]) for name in extras[0]},
            envs=np.array(self.indices),
        )
        return rollout, episodes

    def state_dict(self) -> State:
        return {
            "environments": [environment.state_dict() for environment in self._environments],
            "observations": self._observations.copy(),
            "previous_actions": self._previous_actions.copy(),
            "previous_rewards": self._previous_rewards.copy(),
            "scores": list(self._scores),
            "lengths": list(self._lengths),
            "steps": self._steps,
        }

    def load_state_dict(self, state: State, restore_environments: bool = True) -> list[Episode]:
        """Returns the episodes that had to be truncated, because their environments were not restored."""
        self._observations = state["observations"].copy()
        # Snapshots from the first release lack these two arrays, which none of its policies read.
        self._previous_actions[:] = state.get("previous_actions", 0)
        self._previous_rewards[:] = state.get("previous_rewards", 0)
        self._scores, self._lengths, self._steps = list(state["scores"]), list(state["lengths"]), state["steps"]
        truncated = [
            self._next_episode(b, truncated=True)
            for b, (environment, saved) in enumerate(zip(self._environments, state["environments"], strict=True))
            if not (restore_environments and environment.restore(saved))
        ]
        return [episode for episode in truncated if episode.length]

    def close(self) -> None:
        for environment in self._environments:
            environment.close()

    def _next_episode(self, b: int, truncated: bool, info: Info | None = None) -> Episode:
        finished = Episode(
            self._steps * self._config.count, self.indices[b], self._scores[b], self._lengths[b], truncated, info or {}
        )
        self._observations[b] = self._environments[b].reset()
        self._previous_actions[b], self._previous_rewards[b] = 0, 0
        self._scores[b], self._lengths[b] = 0.0, 0
        return finished
