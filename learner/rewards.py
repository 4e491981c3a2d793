"""From a rollout's rewards to those that an algorithm learns from: plus any bonus, then normalised."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from ..core import seeds
from ..core.experience import Rollout, State
from ..core.spaces import Array, Spaces
from ..networks.torso import update_input_statistics
from ..networks.weights import to_numpy
from .bonus import BonusLearner, Transitions
from .bonus_buffer import BonusBuffer
from .context import Context
from .rollout_frames import stacks


class RolloutRewards:
    def __init__(
        self, context: Context, spaces: Spaces, bonus: BonusLearner | None, env_count: int, round_steps: int
    ) -> None:
        self._context = context
        self._spaces = spaces
        self._bonus = bonus
        self._buffer = BonusBuffer(spaces, rounds=-(-bonus.config.capacity // round_steps) if bonus else 0)
        self._scaler = context.agent.reward_scaler
        self._returns = np.zeros(env_count)  # discounted, of each environment's episode so far

    def of(self, rollout: Rollout, frames: Tensor, round_index: int) -> Array:
        rewards = rollout.rewards
        if self._bonus:
            rewards = rewards + self._bonuses(self._bonus, rollout, frames, round_index)
        if self._scaler:
            columns = self._running_returns(rollout, rewards).reshape(-1, 1), rewards
            returns, unscaled = self._context.device.upload_all(columns)
            if self._context.fits_statistics:
                self._scaler.fit(returns, unscaled)
            rewards = to_numpy(self._scaler(unscaled))
        return rewards

    def state_dict(self) -> State:
        state: State = {"returns": self._returns.copy()} if self._scaler else {}
        if self._bonus:
            state |= {"bonus": self._bonus.state_dict(), "bonus_buffer": self._buffer.state_dict()}
        return state

    def load_state_dict(self, state: State) -> None:
        if self._scaler:
            self._returns = state["returns"].copy()
        if self._bonus:
            self._bonus.load_state_dict(state["bonus"])
            self._buffer.load_state_dict(state["bonus_buffer"])

    def _running_returns(self, rollout: Rollout, rewards: Array) -> Array:
        returns = np.empty(rewards.shape)
        gamma = self._context.gamma
        continues = ~(rollout.episode_over | rollout.terminated)
        left = np.arange(len(rollout.envs))
        # In asynchronous mode an environment can fill several columns, which follow each other in time.
        while len(left):
            envs, firsts = np.unique(rollout.envs[left], return_index=True)
            columns = left[firsts]
            left = np.delete(left, firsts)
            for t in range(len(rewards)):
                returns[t, columns] = gamma * self._returns[envs] + rewards[t, columns]
                self._returns[envs] = returns[t, columns] * continues[t, columns]
        return returns

    def _bonuses(self, bonus: BonusLearner, rollout: Rollout, frames: Tensor, round_index: int) -> Array:
        """They are taken before the module learns from this round, while it can still be surprised by it."""
        context = self._context
        count = rollout.rewards.size
        size = bonus.config.batch_size
        update_input_statistics(bonus.module, frames)
        actions = rollout.actions.reshape(count, *rollout.actions.shape[2:])
        actions = actions.clip(-1, 1) if self._spaces.continuous else actions  # as the environment got them
        transitions = rollout.index.reshape(count, -1), actions, rollout.next_index.reshape(count, -1)
        *uploaded, rewards, terminated = context.device.upload_all(
            [*transitions, rollout.rewards.ravel(), rollout.terminated.ravel()]
        )

        def parts(rows: slice) -> Iterator[Transitions]:
            for before, taken, after in zip(*(column[rows].split(size) for column in uploaded), strict=True):
                yield stacks(frames, before), taken, stacks(frames, after)

        own = context.parallel.shard(count)
        unscaled = bonus.unscaled(parts(own), count)
        if bonus.has_update:
            for part in parts(slice(None)):
                bonus.update(part)
        bonuses = context.parallel.all_gather(bonus.scaled(unscaled, rewards[own], terminated[own], count), count)
        if bonus.is_trained:
            self._buffer.add(rollout, actions)
            self._train(bonus, round_index * count, (round_index + 1) * count)
        return to_numpy(bonuses).reshape(rollout.rewards.shape)

    def _train(self, bonus: BonusLearner, from_step: int, to_step: int) -> None:
        context = self._context
        size = bonus.config.batch_size
        period = bonus.config.steps_per_update
        for update in range(from_step // period, to_step // period):
            rng = seeds.generator(context.seed, seeds.Stream.BONUS_BATCHES, update)
            sample = self._buffer.sample(rng, size, context.parallel.shard(size))
            before, taken, after = context.device.upload_all(sample)
            bonus.train((before, taken, after), size)
