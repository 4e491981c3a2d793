"""A group: a fixed set of environments that are stepped together. It is the unit of work given to actors."""

from collections.abc import Callable, Generator

import numpy as np

from ..core.experience import Episode, Rollout, State
from ..core.protocols import PolicyOutput
from ..core.spaces import Array, Spaces
from ..envs.batch import EnvBatch, Steps
from ..envs.config import EnvConfig
from .inference import Inputs
from .skipped_steps import SkippedSteps


class Group:
    def __init__(
        self, config: EnvConfig, spaces: Spaces, indices: range, batch: EnvBatch, for_replay: bool = False
    ) -> None:
        self._config = config
        self._clips_rewards = config.clips_after_wrappers
        self.indices = indices
        self._batch = batch
        size = len(indices)
        self._observations = batch.reset(range(size))[:, None].repeat(config.stack, 1)
        self._previous_actions = spaces.zero_actions(size)
        self._previous_rewards = np.zeros(size, np.float32)
        self._scores = np.zeros(size)
        self._starts = np.zeros(size, np.int64)  # the value of `_steps` when each episode began
        self._steps = 0  # without those that made up for skipped ones
        self.skipped = SkippedSteps(size, for_replay)

    def collect(self, act: Callable[[Inputs], PolicyOutput], steps: int) -> tuple[Rollout, list[Episode]]:
        """Collects a rollout of `steps` steps. Also returns the episodes that ended in it."""
        collecting = self.collecting(act, steps)
        try:
            while True:
                next(collecting)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def collecting(
        self,
        act: Callable[[Inputs], PolicyOutput],
        steps: int,
        begin: Callable[[Inputs], bool] = lambda _: False,
        finish: Callable[[Rollout], Rollout] = lambda rollout: rollout,
    ) -> Generator[None, None, tuple[Rollout, list[Episode]]]:
        """As `collect`, but it calls `begin` before each `act`, and pauses at most once a step.

        It pauses while the batch steps, if that happens in the background. Otherwise it does if `begin` says so.
        `finish` may add to the rollout while that still has a step for each `act`.
        """
        batch = self._batch
        episodes = []
        first = self._starts == self._steps
        most = 2 * steps if self._config.vectorized else steps  # every other one may be skipped
        buffer = _RolloutBuffer(most, self._observations, first, self._previous_actions, self._previous_rewards)
        t = 0
        while t < steps or self.skipped.takes_another(t - steps):
            agent_steps = self._steps * self._config.count
            inputs = Inputs(
                self._observations, buffer.first[t], buffer.previous_actions[t], buffer.previous_rewards[t], agent_steps
            )
            if begin(inputs) and not batch.steps_in_background:
                yield
            batch.start_step(buffer.add_output(t, act(inputs)))
            if batch.steps_in_background:
                yield
            results = batch.finish_step()
            buffer.add_results(t, results, self._clips_rewards)
            buffer.observe(t + 1, out=self._observations)
            if t < steps:
                self._steps += 1
            else:
                self._starts -= 1
            if results.skipped is not None:
                self.skipped.add(t, results.skipped)
            episodes += self._count(results)
            t += 1
        self._previous_actions[:] = buffer.previous_actions[t]
        self._previous_rewards[:] = buffer.previous_rewards[t]
        return self.skipped.removed_from(finish(buffer.rollout(self.indices, t)), steps), episodes

    def state_dict(self) -> State:
        return {
            "environments": self._batch.snapshots(),
            "observations": self._observations.copy(),
            "previous_actions": self._previous_actions.copy(),
            "previous_rewards": self._previous_rewards.copy(),
            "scores": self._scores.tolist(),
            "lengths": (self._steps - self._starts).tolist(),
            "steps": self._steps,
        }

    def load_state_dict(self, state: State, restore_environments: bool = True) -> list[int]:
        """Returns the rows whose episodes were lost. Those get no score, since a part would pass for the whole."""
        self._observations[:] = state["observations"]
        self._previous_actions[:] = state["previous_actions"]
        self._previous_rewards[:] = state["previous_rewards"]
        self._scores[:] = state["scores"]
        self._steps = state["steps"]
        self._starts[:] = self._steps - np.array(state["lengths"])
        is_lost = np.ones(len(self.indices), bool)
        if restore_environments:
            is_lost = np.logical_not(self._batch.restore(state["environments"]))
        rows = is_lost.nonzero()[0]
        if not len(rows):
            return []
        self._observations[rows] = self._batch.reset(rows.tolist())[:, None]
        self._previous_actions[rows] = 0
        self._previous_rewards[rows] = 0
        had_begun = rows[self._starts[rows] < self._steps]
        self._scores[rows] = 0
        self._starts[rows] = self._steps
        return had_begun.tolist()  # type: ignore[no-any-return]

    def close(self) -> None:
        self._batch.close()

    def _count(self, results: Steps) -> list[Episode]:
        """Adds a step's rewards to the episodes, and returns those that it ended."""
        self._scores += results.rewards
        if results.scores is not None:
            np.copyto(self._scores, results.scores, where=~np.isnan(results.scores))
        if not len(results.first_frames):
            return []
        is_over = results.episode_over
        if results.skipped is not None:
            self._starts[results.skipped] = self._steps
            is_over = is_over & ~results.skipped
        rows = is_over.nonzero()[0]
        infos = results.infos
        agent_steps = self._steps * self._config.count
        columns = (each.tolist() for each in (rows, self._scores[rows], self._starts[rows], results.truncated[rows]))
        episodes = [
            Episode(agent_steps, self.indices[row], score, self._steps - start, is_truncated, infos.get(row, {}))
            for row, score, start, is_truncated in zip(*columns, strict=True)
        ]
        self._scores[rows] = 0
        self._starts[rows] = self._steps
        return episodes


class _RolloutBuffer:
    """A rollout's arrays while they are filled. The policy's inputs have one more row, for the step after the last."""

    def __init__(self, steps: int, observations: Array, first: Array, actions: Array, rewards: Array) -> None:
        size, stack, *frame_shape = observations.shape
        # There is room for a reset at every step. Memory that is never written costs nothing.
        self._frames = np.empty((size * (stack + 2 * steps), *frame_shape), observations.dtype)
        self._frame_count = 0
        self._frame_numbers = np.arange(len(self._frames), dtype=np.int32)
        self._is_stacked = stack > 1
        self._index = np.empty((steps + 1, size, stack), np.int32)
        self._next_index = np.empty((steps, size, stack), np.int32)
        self._actions = np.empty((steps, *actions.shape), actions.dtype)
        self._rewards = np.empty((steps, size), np.float32)
        self._terminated = np.empty((steps, size), bool)
        self._episode_over = np.empty((steps, size), bool)
        self._extras: list[dict[str, Array]] = []
        self.first = np.empty((steps + 1, size), bool)
        self.previous_actions = np.empty((steps + 1, *actions.shape), actions.dtype)
        self.previous_rewards = np.empty((steps + 1, size), np.float32)

        self._index[0] = self._add_frames(observations.reshape(size * stack, *frame_shape)).reshape(size, stack)
        self.first[0] = first
        self.previous_actions[0] = actions
        self.previous_rewards[0] = rewards

    def add_output(self, t: int, output: PolicyOutput) -> Array:
        """Returns the actions."""
        actions: Array = self._actions[t]
        np.copyto(actions, np.asarray(output.actions).reshape(actions.shape))
        self._extras.append({name: np.array(extra) for name, extra in output.extras.items()})
        return actions

    def add_results(self, t: int, results: Steps, clips_rewards: bool) -> None:
        self._rewards[t] = np.minimum(np.maximum(results.rewards, -1), 1) if clips_rewards else results.rewards
        self._terminated[t] = results.terminated
        self._episode_over[t] = results.episode_over
        if self._is_stacked:
            self._next_index[t, :, :-1] = self._index[t, :, 1:]
        self._next_index[t, :, -1] = self._add_frames(results.frames)

        self._index[t + 1] = self._next_index[t]
        self.first[t + 1] = results.episode_over
        self.previous_actions[t + 1] = self._actions[t]
        self.previous_rewards[t + 1] = self._rewards[t]
        if len(results.first_frames):
            rows = results.episode_over.nonzero()[0]
            self._index[t + 1][rows] = self._add_frames(results.first_frames)[:, None]
            self.previous_actions[t + 1][rows] = 0
            self.previous_rewards[t + 1][rows] = 0

    def observe(self, t: int, out: Array) -> None:
        self._frames.take(self._index[t], axis=0, out=out, mode="clip")  # the default mode copies twice

    def rollout(self, envs: range, steps: int) -> Rollout:
        return Rollout(
            frames=self._frames[: self._frame_count],
            index=self._index[:steps],
            next_index=self._next_index[:steps],
            actions=self._actions[:steps],
            rewards=self._rewards[:steps],
            terminated=self._terminated[:steps],
            episode_over=self._episode_over[:steps],
            first=self.first[:steps],
            previous_actions=self.previous_actions[:steps],
            previous_rewards=self.previous_rewards[:steps],
            extras={name: np.array([each[name] for each in self._extras]) for name in self._extras[0]},
            envs=np.arange(envs.start, envs.stop),
        )

    def _add_frames(self, frames: Array) -> Array:
        """Returns their indices."""
        start = self._frame_count
        self._frame_count += len(frames)
        self._frames[start : self._frame_count] = frames
        return self._frame_numbers[start : self._frame_count]
