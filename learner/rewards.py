"""From a rollout's rewards to those that A2C and PPO learn from: plus the curiosity bonus, then normalised."""

import numpy as np
import torch
from torch import Tensor

from ..config.schema import Config
from ..core import seeds
from ..core.experience import Rollout, State
from ..core.spaces import Array, Spaces
from .context import Descent
from .curiosity import Curiosity
from .curiosity_buffer import CuriosityBuffer
from .device import stacks


class RolloutRewards:
    def __init__(self, config: Config, spaces: Spaces, descent: Descent) -> None:
        self._config, self._spaces, self._descent = config, spaces, descent
        self._curiosity = Curiosity(config, spaces, descent) if config.icm.enabled else None
        self._buffer = CuriosityBuffer(spaces, rounds=-(-config.icm.capacity // config.round_steps))
        self._returns = np.zeros(config.env.count)  # discounted, of each environment's episode so far

    def of(self, rollout: Rollout, frames: Tensor, round_index: int) -> Array:
        rewards, device = rollout.rewards, self._descent.device
        if self._curiosity is not None:
            rewards = rewards + self._explore(self._curiosity, rollout, frames, round_index)
        if (normalized := self._descent.network.rewards) is not None:
            normalized.observe(device.upload(self._running_returns(rollout, rewards).reshape(-1, 1)))
            rewards = normalized(device.upload(rewards)).cpu().numpy()
        return rewards

    def state_dict(self) -> State:
        state: State = {"returns": self._returns.copy()} if self._config.algo.normalize_rewards else {}
        if self._curiosity is not None:
            state |= {"curiosity": self._curiosity.state_dict(), "curiosity_buffer": self._buffer.state_dict()}
        return state

    def load_state_dict(self, state: State) -> None:
        if self._config.algo.normalize_rewards:
            self._returns = state["returns"].copy()
        if self._curiosity is not None:
            self._curiosity.load_state_dict(state["curiosity"])
            self._buffer.load_state_dict(state["curiosity_buffer"])

    def _running_returns(self, rollout: Rollout, rewards: Array) -> Array:
        returns, gamma = np.empty(rewards.shape), self._config.algo.gamma
        goes_on = ~(rollout.episode_over | rollout.terminated)
        left = np.arange(len(rollout.envs))
        while len(left):  # under free pacing an environment can fill several columns, which follow each other in time
            envs, firsts = np.unique(rollout.envs[left], return_index=True)
            columns, left = left[firsts], np.delete(left, firsts)
            for t in range(len(rewards)):
                returns[t, columns] = gamma * self._returns[envs] + rewards[t, columns]
                self._returns[envs] = returns[t, columns] * goes_on[t, columns]
        return returns

    def _explore(self, curiosity: Curiosity, rollout: Rollout, frames: Tensor, round_index: int) -> Array:
        """The bonuses are taken before ICM trains on this round, while it can still be surprised by it."""
        config, device, team, count = self._config, self._descent.device, self._descent.team, rollout.rewards.size
        curiosity.network.observe(frames)
        actions = rollout.actions.reshape(count, *rollout.actions.shape[2:])
        actions = actions.clip(-1, 1) if self._spaces.continuous else actions  # as the environment got them
        columns = rollout.index.reshape(count, -1), actions, rollout.next_index.reshape(count, -1)
        parts = (device.upload(column[team.rows(count)]).split(config.icm.batch_size) for column in columns)
        own = [curiosity.bonuses(stacks(frames, i), a, stacks(frames, j)) for i, a, j in zip(*parts, strict=True)]
        bonuses = team.joined(torch.cat(own), count)
        self._descent.record({"icm_bonus": bonuses.mean()}, count)

        self._buffer.add(rollout, actions)
        size, period = config.icm.batch_size, config.icm.steps_per_update
        for update in range(round_index * count // period, (round_index + 1) * count // period):
            rng = seeds.generator(config.seed, seeds.Stream.CURIOSITY_BATCHES, update)
            before, taken, after = device.upload_all(self._buffer.sample(rng, size, team.rows(size)))
            curiosity.update(before, taken, after, size)
        return bonuses.cpu().numpy().reshape(rollout.rewards.shape)
