"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Annotated

from pydantic import Field

from ..core.algorithm import RolloutSpec
from ..core.fields import Positive, PositiveCount
from ..core.protocols import LearnerContext, PolicyContext, Progress, RolloutBatch, Tensors, Update
from ..core.schedules import FractionSchedule, constant
from ..core.sections import NetConfig
from ..core.spaces import Array, Spaces
from ..networks.actor_critic import ActorCritic
from .actor_critic import ActorCriticAlgorithm, Minibatch, Objective
from .extensible import Learner
from .policies import Sampling
from .policy_losses import approximate_kl, clipped_surrogate, clipped_value_loss, value_loss
from .returns import generalized_advantages

_KL_MARGIN = 1.5  # as in Spinning Up and Stable-Baselines3, so that their values of target_kl carry over


class PPO(ActorCriticAlgorithm):
    epochs: PositiveCount = 4
    """The number of passes over a round."""
    minibatch_size: Annotated[PositiveCount, Field(le=65_536)] = 256
    """A round is split evenly into minibatches of at most this size."""
    clip: FractionSchedule = constant(0.2)
    """The clip range of the probability ratio. A schedule."""
    clip_value: bool = False
    """Clip the value's change to `algo.clip` too."""
    target_kl: Positive | None = None
    """End a round's updates once the approximate KL divergence is above 1.5 times this. The first update is always
    made."""

    def experience(self) -> RolloutSpec:
        return RolloutSpec()

    def network(self, net: NetConfig, spaces: Spaces) -> ActorCritic:
        return ActorCritic(net, spaces)

    def policy(self, network: ActorCritic, context: PolicyContext) -> Sampling:
        return Sampling(network, context, self.random_env_steps)

    def targets(self, rollout: RolloutBatch, learner: Learner) -> dict[str, Array]:
        values = rollout.extras["values"]
        next_values = rollout.next_values(values, learner.network.values)
        advantages = generalized_advantages(
            values, rollout.rewards, rollout.discounts, next_values, rollout.episode_over, self.gae_lambda
        )
        return {"advantages": advantages, "returns": advantages + values}

    def losses(self, batch: Minibatch, targets: Tensors, learner: Learner) -> Tensors:
        clip = learner.schedules["clip"]
        entropy_weight = learner.schedules["entropy_weight"]
        log_ratio = batch.policy.log_prob(batch.actions) - batch.actor_log_probs
        policy_loss, clip_fraction = clipped_surrogate(log_ratio, targets["advantages"], clip)
        if self.clip_value:
            critic_loss = clipped_value_loss(batch.values, batch.actor_values, targets["returns"], clip)
        else:
            critic_loss = value_loss(batch.values, targets["returns"])
        entropy = batch.policy.entropy().mean()
        return {
            "loss": policy_loss + self.value_weight * critic_loss - entropy_weight * entropy,
            "policy_loss": policy_loss,
            "value_loss": critic_loss,
            "entropy": entropy,
            "kl": approximate_kl(log_ratio),
            "clip_fraction": clip_fraction,
        }

    def learner(self, network: ActorCritic, context: LearnerContext) -> Update:
        objective = Objective(self, network, context)

        def update(rollout: RolloutBatch, at: Progress) -> None:
            columns = objective.columns(rollout, at)
            minibatches = rollout.minibatches(columns, self.epochs, self.minibatch_size, self.standardized_columns)
            for index, (observation, minibatch) in enumerate(minibatches):
                output = None
                # The first update is always made, or a round from a stale policy would teach nothing.
                if self.target_kl and index:
                    output = objective.acting_output(observation)
                    kl = approximate_kl(output.policy.log_prob(minibatch["_actions"]) - minibatch["_log_probs"])
                    if context.mean(kl) > _KL_MARGIN * self.target_kl:
                        break
                objective.step(observation, minibatch, at, output)
            self.after_update(network, context, at)

        return update
