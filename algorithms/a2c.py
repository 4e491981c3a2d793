"""Advantage actor-critic (Mnih et al. 2016). With V-trace and asynchronous actors, IMPALA (Espeholt et al. 2018)."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
from torch import Tensor

from ..core.algorithm import RolloutSpec
from ..core.fields import Condition, Positive
from ..core.protocols import LearnerContext, PolicyContext, Progress, RolloutBatch, Tensors, Update
from ..core.sections import NetConfig
from ..core.spaces import Array, Spaces
from ..networks.actor_critic import ActorCritic
from ..networks.distributions import Distribution
from .actor_critic import ActorCriticAlgorithm, Minibatch, Objective, Output
from .policies import Sampling
from .policy_losses import approximate_kl, value_loss
from .returns import explained_variance, generalized_advantages, vtrace

if TYPE_CHECKING:
    from ..envs.config import EnvConfig

_VTRACE = Condition("with algo.vtrace on", lambda algo: algo.vtrace)
_MAX_LOG_RATIO = 20  # far above where V-trace clips, and keeps the ratio finite


class A2C(ActorCriticAlgorithm):
    vtrace: bool = False
    """Correct for policy lag with V-trace, whose λ is `algo.gae_lambda`."""
    vtrace_rho: Annotated[Positive, _VTRACE] = 1.0
    """V-trace clips the importance ratio of each error to this."""
    vtrace_c: Annotated[Positive, _VTRACE] = 1.0
    """V-trace clips the importance ratios in the trace to this."""

    def experience(self) -> RolloutSpec:
        return RolloutSpec()

    def network(self, net: NetConfig, spaces: Spaces) -> ActorCritic:
        return ActorCritic(net, spaces)

    def policy(self, network: ActorCritic, context: PolicyContext) -> Sampling:
        return Sampling(network, context, self.random_env_steps)

    def loss(self, entropy_weight: float, policy: Distribution, values: Tensor, batch: Minibatch) -> Tensors:
        log_probs = policy.log_prob(batch.actions)
        policy_loss = -(batch.advantages * log_probs).mean()
        critic_loss = value_loss(values, batch.returns)
        entropy = policy.entropy().mean()
        return {
            "loss": policy_loss + self.value_weight * critic_loss - entropy_weight * entropy,
            "policy_loss": policy_loss,
            "value_loss": critic_loss,
            "entropy": entropy,
            "kl": approximate_kl(log_probs - batch.log_probs),
        }

    def gae_targets(self, network: ActorCritic, rollout: RolloutBatch) -> tuple[Array, Array]:
        """Returns and advantages, from the values that the actors recorded."""
        values = rollout.extras["values"]
        next_values = rollout.next_values(values, network.values)
        advantages = generalized_advantages(
            values, rollout.rewards, rollout.discounts, next_values, rollout.episode_over, self.gae_lambda
        )
        return advantages + values, advantages

    def vtrace_targets(self, network: ActorCritic, rollout: RolloutBatch, output: Output) -> tuple[Array, Array]:
        """Returns and advantages, from the learner's values and probabilities."""
        actions = rollout.tensors({"actions": rollout.actions})["actions"]
        log_probs, values = rollout.arrays(output.policy.log_prob(actions), output.values)
        ratios = np.exp(np.minimum(log_probs - rollout.extras["log_probs"], _MAX_LOG_RATIO))
        next_values = rollout.next_values(values, network.values)
        return vtrace(
            values,
            rollout.rewards,
            rollout.discounts,
            next_values,
            rollout.episode_over,
            ratios,
            self.gae_lambda,
            self.vtrace_rho,
            self.vtrace_c,
        )

    def learner(self, network: ActorCritic, context: LearnerContext) -> Update:
        objective = Objective(self, self.loss, network, context)

        def update(rollout: RolloutBatch, at: Progress) -> None:
            observation = rollout.observations()
            if self.vtrace:
                output = objective.acting_output(observation)
                returns, advantages = self.vtrace_targets(network, rollout, output)
            else:
                output = None
                returns, advantages = self.gae_targets(network, rollout)
            context.log(explained_variance=explained_variance(rollout.extras["values"], returns))

            batch = rollout.tensors(Minibatch.columns(rollout, advantages, returns), self.standardized_columns)
            objective.step([at.value(self.entropy_weight)], observation, batch, at, output)

        return update

    def warnings(self, env: "EnvConfig") -> Iterator[str]:
        if self.is_asynchronous and not self.vtrace:
            yield "in asynchronous mode A2C learns from old policies with no correction; algo.vtrace=true adds one"
