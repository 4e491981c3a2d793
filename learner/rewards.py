"""From a rollout's rewards to those that an algorithm learns from: plus the curiosity bonus, then normalised."""

import numpy as np
import torch
from torch import Tensor

from ..core import seeds
from ..core.experience import Rollout, State
from ..core.spaces import Array, Spaces
from ..networks.torso import update_input_statistics
from ..networks.weights import to_numpy
from .context import Context
from .curiosity import Curiosity, CuriosityBuffer
from .metrics import Means
from .rollout_frames import stacks


class RolloutRewards:
    def __init__(
        self, context: Context, spaces: Spaces, curiosity: Curiosity | None, env_count: int, round_steps: int
    ) -> None:
        self._context = context
        self._spaces = spaces
        self._curiosity = curiosity
        self._buffer = CuriosityBuffer(spaces, rounds=-(-curiosity.config.capacity // round_steps) if curiosity else 0)
        self._scaler = context.agent.reward_scaler
        self._returns = np.zeros(env_count)  # discounted, of each environment's episode so far

    def of(self, rollout: Rollout, frames: Tensor, round_index: int) -> Array:
        rewards = rollout.rewards
        if self._curiosity:
            rewards = rewards + self._bonuses(self._curiosity, rollout, frames, round_index)
        if self._scaler:
            columns = self._running_returns(rollout, rewards).reshape(-1, 1), rewards
            returns, unscaled = self._context.device.upload_all(columns)
            if self._context.fits_statistics:
                self._scaler.fit(returns, unscaled)
            rewards = to_numpy(self._scaler(unscaled))
        return rewards

    def state_dict(self) -> State:
        state: State = {"returns": self._returns.copy()} if self._scaler else {}
        if self._curiosity:
            state |= {"curiosity": self._curiosity.state_dict(), "curiosity_buffer": self._buffer.state_dict()}
        return state

    def load_state_dict(self, state: State) -> None:
        if self._scaler:
            self._returns = state["returns"].copy()
        if self._curiosity:
            self._curiosity.load_state_dict(state["curiosity"])
            self._buffer.load_state_dict(state["curiosity_buffer"])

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

    def _bonuses(self, curiosity: Curiosity, rollout: Rollout, frames: Tensor, round_index: int) -> Array:
        """They are taken before ICM trains on this round, while it can still be surprised by it."""
        context = self._context
        count = rollout.rewards.size
        size = curiosity.config.batch_size
        period = curiosity.config.steps_per_update
        update_input_statistics(curiosity.network, frames)
        actions = rollout.actions.reshape(count, *rollout.actions.shape[2:])
        actions = actions.clip(-1, 1) if self._spaces.continuous else actions  # as the environment got them
        transitions = rollout.index.reshape(count, -1), actions, rollout.next_index.reshape(count, -1)
        columns = *transitions, rollout.rewards.ravel(), rollout.terminated.ravel()
        own = context.parallel.shard(count)
        *shard, rewards, terminated = context.device.upload_all([column[own] for column in columns])
        batches = zip(*(column.split(size) for column in shard), strict=True)
        errors = [
            curiosity.errors(stacks(frames, before), taken, stacks(frames, after)) for before, taken, after in batches
        ]
        bonuses = context.parallel.all_gather(curiosity.bonuses(torch.cat(errors), rewards, terminated, count), count)
        context.metrics.add_means(Means.of({"icm_bonus": bonuses.abs().mean()}), count)

        self._buffer.add(rollout, actions)
        for update in range(round_index * count // period, (round_index + 1) * count // period):
            rng = seeds.generator(context.seed, seeds.Stream.CURIOSITY_BATCHES, update)
            before, taken, after = context.device.upload_all(
                self._buffer.sample(rng, size, context.parallel.shard(size))
            )
            curiosity.train(before, taken, after, size)
        return to_numpy(bonuses).reshape(rollout.rewards.shape)
