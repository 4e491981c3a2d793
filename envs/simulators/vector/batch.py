"""A group's batch that is one vector environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from gymnasium.vector import AutoresetMode

from ....core.errors import InputError
from ....core.experience import Info, State
from ....core.seeds import draw_seed
from ....core.spaces import Array
from ...batch import Steps
from ...config import EnvConfig
from ...environment import ALWAYS_LOGGED, logged_info
from ...spaces.adapter import Adapter
from ...spaces.masks import find_mask
from ..gym.environment import wrap_errors
from ..gym.scores import reported_return
from . import packages
from .environments import Environments, Outcome, row_of


class VectorBatch:
    """An `EnvBatch`. A simulator that resets in the next step is reset at once instead, if it can reset single rows.

    If it cannot, that next step is passed on as one of `Steps.skipped`.
    """

    steps_in_background = False

    def __init__(
        self,
        config: EnvConfig,
        make: Callable[[int, int], Environments],
        adapter: Adapter,
        rngs: Sequence[np.random.Generator],
    ) -> None:
        """`make` takes a size and a seed."""
        self._config = config
        self._make = make
        self._adapter = adapter
        cv2.setNumThreads(0)
        self._size = len(rngs)
        self._rows = np.arange(self._size)
        self._logged_keys = {ALWAYS_LOGGED, "episode", "final_info", *config.info_keys}
        self._logged_keys |= {key.partition(".")[0] for key in config.info_keys}
        self._steps = 0  # since the simulator was seeded
        self._open(rngs[0])

    def reset(self, rows: Sequence[int]) -> Array:
        """Only for all rows, and once for each seed."""
        self._lengths = np.zeros(self._size, np.int64)
        self._returns = np.zeros(self._size)
        self._lives = np.zeros(self._size, np.int64)
        self._skips_next: Array | None = None
        with wrap_errors(self._config.id):
            observations, info = self._environments.reset(self._seed)
            return self._frames(observations, info, self._rows)

    def start_step(self, actions: Array) -> None:
        self._actions = actions

    def finish_step(self) -> Steps:
        with wrap_errors(self._config.id):
            return self._step()

    def snapshots(self) -> list[State]:
        """One for the whole batch."""
        counts = {"seed": self._seed, "steps": self._steps}
        if (simulator := packages.snapshot(self._environments.env)) is None:
            return [counts]
        return [counts | {"simulator": simulator, "lengths": self._lengths.copy(), "returns": self._returns.copy()}]

    def restore(self, snapshots: Sequence[State]) -> list[bool]:
        (saved,) = snapshots
        if is_exact := "simulator" in saved and packages.snapshot(self._environments.env) is not None:
            packages.restore(self._environments.env, saved["simulator"])
            self._seed: int = saved["seed"]
            self._steps = saved["steps"]
            self._lengths[:] = saved["lengths"]
            self._returns[:] = saved["returns"]
        else:  # with a new seed, or each resume would play the run's first episodes again
            self.close()
            self._open(np.random.default_rng([saved["seed"], saved["steps"]]))
        return [is_exact] * self._size

    def close_one(self) -> bool:
        self.close()
        return False

    def close(self) -> None:
        self._environments.close()

    def _open(self, rng: np.random.Generator) -> None:
        self._seed = draw_seed(rng) // 2  # simulators add each row's number, and may take only 31 bits
        with wrap_errors(self._config.id):
            self._environments: Environments = self._make(self._size, self._seed)

    def _step(self) -> Steps:
        environments = self._environments
        outcome = environments.step(self._adapter.action.array(self._actions))
        observations, info, rewards, raw_rewards, _, terminated, truncated = outcome
        self._steps += 1
        self._lengths += 1
        skipped = self._skips_next
        if skipped is not None:
            for column in (rewards, raw_rewards, terminated, truncated, self._lengths):
                column[skipped] = 0
        self._returns += raw_rewards
        scores = self._returns.copy()
        has_ended = terminated | truncated  # as the simulator sees it
        is_capped = (self._lengths >= self._config.max_episode_frames) & ~has_ended
        is_over = has_ended | is_capped
        truncated = is_over & ~terminated
        is_reset = environments.mode is AutoresetMode.SAME_STEP
        ends = (terminated & False, is_capped) if is_reset else (terminated, truncated)
        frames = self._frames(observations, info, self._rows, *ends)
        infos = self._infos(outcome, is_over, has_ended, scores)
        if skipped is not None:
            is_over |= skipped
        first_frames = frames[is_over]
        self._skips_next = None
        if len(first_frames):
            if is_reset and has_ended.any():
                frames[has_ended] = self._final_frames(outcome, has_ended.nonzero()[0])
            self._begin_episodes(first_frames, is_over, has_ended, is_capped)
        if environments.cuts_at_lives:
            terminated = terminated | ((info["lives"] < self._lives) & ~has_ended)
            self._lives = np.where(is_over, 0, info["lives"])
        return Steps(frames, rewards, terminated, truncated, is_over, scores, first_frames, infos, skipped)

    def _begin_episodes(self, first_frames: Array, is_over: Array, has_ended: Array, is_capped: Array) -> None:
        """Resets the rows that need it and can be, and writes their first frames."""
        environments = self._environments
        self._lengths[is_over] = 0
        self._returns[is_over] = 0
        waits = has_ended & (environments.mode is not AutoresetMode.SAME_STEP)
        if environments.resets_rows:
            mask = waits | is_capped
        elif not is_capped.any():
            self._skips_next = waits if waits.any() else None
            return
        elif is_over.all():
            mask = is_over
        else:
            raise InputError(
                f"an episode reached the limit of {self._config.max_episode_frames:,} steps, but {self._config.id} "
                "cannot reset one environment alone. Give it a time limit of its own, and raise env.max_episode_frames"
            )
        if mask.any():
            first_frames[mask[is_over]] = self._frames(*environments.reset_rows(mask))

    def _frames(
        self, observations: Any, info: Any, rows: Array, terminated: Array | None = None, truncated: Array | None = None
    ) -> Array:
        if (frames := self._adapter.batched_frames(observations)) is not None:
            if rows is self._rows and len(frames) != self._size:
                raise ValueError(f"it gave {len(frames)} observations for {self._size} environments")
            return frames if rows is self._rows else frames[rows]
        masks = {key: info[key] for key in ("action_mask", "_action_mask") if key in info}
        flags = [] if terminated is None or truncated is None else [terminated, truncated]
        return np.array(
            [self._frame(row_of(observations, row), row_of(masks, row), *(f[row] for f in flags)) for row in rows]
        )

    def _final_frames(self, outcome: Outcome, rows: Array) -> Array:
        observations = [self._environments.final_observation(outcome, row) for row in rows]
        if self._adapter.reads_rows:
            return self._adapter.frames(observations)
        infos = [self._environments.final_info(outcome.info, row) for row in rows]
        return np.array(list(map(self._frame, observations, infos, outcome.terminated[rows], outcome.truncated[rows])))

    def _frame(self, observation: Any, info: Any, terminated: bool = False, truncated: bool = False) -> Array:
        return self._adapter.frame(observation, find_mask(observation, info), terminated, truncated)

    def _infos(self, outcome: Outcome, is_over: Array, has_ended: Array, scores: Array) -> dict[int, Info]:
        """What is logged of the episodes that ended. A return that the simulator reports replaces that in `scores`."""
        if isinstance(outcome.info, Mapping) and self._logged_keys.isdisjoint(outcome.info):
            return {}
        infos = {}
        for row in is_over.nonzero()[0].tolist():
            last_info = self._environments.final_info if has_ended[row] else row_of
            infos[row] = logged_info(last_info(outcome.info, row), self._config.info_keys)
            if has_ended[row] and (reported := reported_return(last_info(outcome.raw_info, row))) is not None:
                scores[row] = reported
        return infos
