"""The learner of A2C, PPO and IMPALA: a round of rollouts in, updated weights out."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ..algorithms.custom_loss import CustomLoss, PolicyBatch
from ..algorithms.policy_losses import Targets, a2c_loss, drac_regularizer, ppo_loss, standardized
from ..algorithms.returns import explained_variance, generalized_advantages, vtrace
from ..config.schema import Config
from ..core import seeds
from ..core.experience import Rollout, State
from ..core.spaces import Array, Spaces
from ..networks.distributions import Distribution
from .augmentation import draw_shifts
from .context import Descent
from .device import stacks
from .rewards import RolloutRewards

Output = tuple[Distribution, Tensor]


class OnPolicyLearner:
    def __init__(self, config: Config, spaces: Spaces, rank: int = 0) -> None:
        self._config = config
        self._custom_loss = CustomLoss(config.algo.custom_loss) if config.algo.custom_loss else None
        self.descent = Descent(config, spaces, rank)
        self._device, self._network, self._team = self.descent.device, self.descent.network, self.descent.team
        self._rewards = RolloutRewards(config, spaces, self.descent)
        self._forward = self._device.compiled(self._eager_forward)
        self._a2c_loss, self._ppo_loss = self._device.compiled(a2c_loss), self._device.compiled(ppo_loss)

    def learn(self, rollout: Rollout, round_index: int) -> dict[str, float]:
        agent_steps = round_index * self._config.round_steps
        with self.descent.learning():
            frames, index = self._device.upload_all([rollout.frames, rollout.index.reshape(rollout.rewards.size, -1)])
            rollout = replace(rollout, rewards=self._rewards.of(rollout, frames, round_index))
            if self._config.algo.vtrace:
                returns = self._learn_with_vtrace(rollout, frames, index, agent_steps)
            else:
                advantages = self.advantages(rollout, frames)
                returns = advantages + rollout.values
                targets = self._targets(rollout, advantages, returns)
                for rows in self._minibatches(round_index):
                    minibatch = Targets(*(column[rows] for column in targets))
                    observations = stacks(frames, index[rows][self._team.rows(len(minibatch.values))])
                    self._update(observations, self._forward(observations), minibatch, agent_steps)
            # Only now, so that the updates saw the inputs that the actors saw.
            self._network.observe(frames)
            return self.descent.metrics() | {"explained_variance": explained_variance(rollout.values, returns)}

    def advantages(self, rollout: Rollout, frames: Tensor) -> Array:
        steps = self._steps(rollout, frames, rollout.values)
        return generalized_advantages(*steps, self._config.algo.gae_lambda)

    def state_dict(self) -> State:
        return self.descent.state_dict() | self._rewards.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.descent.load_state_dict(state)
        self._rewards.load_state_dict(state)

    def _learn_with_vtrace(self, rollout: Rollout, frames: Tensor, index: Tensor, agent_steps: int) -> Array:
        """The targets need the learner's own values and probabilities, which the update's forward pass gives."""
        algo, count = self._config.algo, len(index)
        rows = self._team.rows(count)
        observations = stacks(frames, index[rows])
        output = self._forward(observations)
        own = output[0].log_prob(self._device.upload(rollout.actions).flatten(0, 1)[rows]), output[1]
        log_probs, values = (
            self._team.joined(torch.stack(own, 1), count).cpu().numpy().T.reshape(2, len(rollout.values), -1)
        )
        ratios = np.exp(np.minimum(log_probs - rollout.log_probs, 20))
        steps = self._steps(rollout, frames, values)
        returns, advantages = vtrace(*steps, ratios, algo.gae_lambda, algo.vtrace_rho, algo.vtrace_c)
        self._update(observations, output, self._targets(rollout, advantages, returns), agent_steps)
        return returns

    @torch.no_grad()
    def _steps(self, rollout: Rollout, frames: Tensor, values: Array) -> tuple[Array, Array, Array, Array, Array]:
        """v_tm1, r_t, discount_t, v_t and episode_over_t."""
        # Each observation that was acted on has a value. That leaves the last ones, and those at a time limit.
        next_values = np.roll(values, -1, axis=0)
        unvalued = rollout.episode_over & ~rollout.terminated
        unvalued[-1] = True
        self._network.encoder.eval()  # these few must not move a batch norm in a user's encoder
        _, late_values = self._eager_forward(stacks(frames, self._device.upload(rollout.next_index[unvalued])))
        self._network.encoder.train()
        next_values[unvalued] = late_values.cpu().numpy()
        discounts = np.float32(self._config.algo.gamma) * ~rollout.terminated
        return values, rollout.rewards, discounts, next_values, rollout.episode_over

    def _targets(self, rollout: Rollout, advantages: Array, returns: Array) -> Targets:
        columns = rollout.actions, rollout.log_probs, rollout.values, advantages, returns
        return Targets(*(column.flatten(0, 1) for column in self._device.upload_all(columns)))

    def _minibatches(self, round_index: int) -> Iterator[Tensor | slice]:
        config = self._config
        if config.algo.name == "a2c":
            yield slice(None)
            return
        rng = seeds.generator(config.seed, seeds.Stream.MINIBATCHES, round_index)
        count = -(-config.round_steps // config.algo.minibatch_size)
        for order in self._device.upload_all([rng.permutation(config.round_steps) for _ in range(config.algo.epochs)]):
            yield from order.tensor_split(count)

    def _eager_forward(self, observations: Tensor, shifts: Tensor | None = None) -> Output:
        with self._device.autocast():
            return self._network(observations, shifts)  # type: ignore[no-any-return]

    def _update(self, observations: Tensor, output: Output, targets: Targets, agent_steps: int) -> None:
        """Takes this learner's observations and their output, and the whole minibatch's targets."""
        config, count = self._config, len(targets.values)
        if config.algo.normalize_advantages:
            targets = targets._replace(advantages=standardized(targets.advantages))
        targets = Targets(*(column[self._team.rows(count)] for column in targets))
        terms = self._loss(observations, output, targets, agent_steps)
        if config.drq.enabled:
            augmented = self._forward(observations, *draw_shifts(config, self.descent, 1, count))
            if config.drq.mode == "drac":
                terms["drac_loss"] = drac_regularizer(*output, *augmented)
                terms["loss"] = terms["loss"] + config.drq.drac_weight * terms["drac_loss"]
            else:
                terms["augmented_loss"] = self._loss(observations, augmented, targets, agent_steps)["loss"]
                terms["loss"] = (terms["loss"] + terms["augmented_loss"]) / 2
        self.descent.step(terms, agent_steps, count)

    def _loss(self, observations: Tensor, output: Output, targets: Targets, agent_steps: int) -> dict[str, Tensor]:
        algo, run_steps = self._config.algo, self._config.steps
        shared = (
            *output,
            targets,
            algo.value_weight,
            self._device.scalar(algo.entropy_weight.at(agent_steps, run_steps)),
        )
        standard = functools.partial(self._a2c_loss, *shared)
        if algo.name == "ppo":
            clip = self._device.scalar(algo.clip.at(agent_steps, run_steps))
            standard = functools.partial(self._ppo_loss, *shared, clip, algo.clip_value)
        if self._custom_loss is None:
            return standard()
        terms = self._custom_loss(PolicyBatch(self._network, observations, *output, *targets, agent_steps, standard))
        return {name: term.mean() for name, term in terms.items()}
