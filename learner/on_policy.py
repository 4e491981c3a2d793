"""The learner of A2C and PPO: a round of rollouts in, updated weights out."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from joyride.core import seeds
from joyride.core.config import Config
from joyride.core.experience import Rollout
from joyride.core.spaces import Array, Spaces
from joyride.learner.descent import Descent
from joyride.learner.policy_losses import Targets, a2c_loss, ppo_loss, standardized
from joyride.learner.returns import explained_variance, generalized_advantages


class OnPolicyLearner:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self._config = config
        self.descent = Descent(config, spaces)
        self._device, self._network = self.descent.device, self.descent.network

    def learn(self, rollout: Rollout, round_index: int) -> dict[str, float]:
        agent_steps = round_index * self._config.round_steps
        with self._device.computing():
            frames = self._device.upload(rollout.frames)
            self._network.inputs.observe(frames)
            advantages = self.advantages(rollout, frames)
            returns = advantages + rollout.values
            columns = rollout.actions, rollout.log_probs, rollout.values, advantages, returns
            targets = Targets(*(self._device.upload(column.ravel()) for column in columns))
            index = self._device.upload(rollout.index).flatten(0, 1)
            for rows in self._minibatches(round_index):
                minibatch = Targets(*(column[rows] for column in targets))
                self.descent.step(self._loss(_stacks(frames, index[rows]), minibatch, agent_steps), agent_steps)
            return self.descent.metrics() | {"explained_variance": explained_variance(rollout.values, returns)}

    @torch.no_grad()
    def advantages(self, rollout: Rollout, frames: Tensor) -> Array:
        # The actor valued each observation that it acted on. That leaves the last ones, and those at a time limit.
        next_values = np.roll(rollout.values, -1, axis=0)
        unvalued = rollout.episode_over & ~rollout.terminated
        unvalued[-1] = True
        with self._device.autocast():
            _, values = self._network(_stacks(frames, self._device.upload(rollout.next_index[unvalued])))
        next_values[unvalued] = values.cpu().numpy()
        algo = self._config.algo
        discounts = np.float32(algo.gamma) * ~rollout.terminated
        return generalized_advantages(
            rollout.values, rollout.rewards, discounts, next_values, rollout.episode_over, algo.gae_lambda
        )

    def _minibatches(self, round_index: int) -> Iterator[Tensor | slice]:
        config = self._config
        if config.algo.name == "a2c":
            yield slice(None)
            return
        rng = seeds.generator(config.seed, seeds.Stream.MINIBATCHES, round_index)
        count = -(-config.round_steps // config.algo.minibatch_size)
        for _ in range(config.algo.epochs):
            yield from self._device.upload(rng.permutation(config.round_steps)).tensor_split(count)

    def _loss(self, observations: Tensor, targets: Targets, agent_steps: int) -> dict[str, Tensor]:
        algo, run_steps = self._config.algo, self._config.steps
        with self._device.autocast():
            log_probs, values = self._network(observations)
        if algo.normalize_advantages:
            targets = targets._replace(advantages=standardized(targets.advantages))
        entropy_weight = algo.entropy_weight.at(agent_steps, run_steps)
        if algo.name == "a2c":
            return a2c_loss(log_probs, values, targets, algo.value_weight, entropy_weight)
        clip = algo.clip.at(agent_steps, run_steps)
        return ppo_loss(log_probs, values, targets, algo.value_weight, entropy_weight, clip, algo.clip_value)


def _stacks(frames: Tensor, index: Tensor) -> Tensor:
    """`frames[index]`, by whole rows, which is several times faster."""
    return frames.index_select(0, index.flatten()).view(*index.shape, *frames.shape[1:])
