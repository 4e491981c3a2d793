"""Advantage actor-critic (Mnih et al. 2016). With V-trace and asynchronous actors, IMPALA (Espeholt et al. 2018)."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np

from ..core.algorithm import RolloutSpec
from ..core.fields import Condition, Positive
from ..core.protocols import LearnerContext, PolicyContext, Progress, RolloutBatch, Tensors, Update
from ..core.sections import NetConfig
from ..core.spaces import Array, Spaces
from ..networks.actor_critic import ActorCritic
from .actor_critic import ActorCriticAlgorithm, Minibatch, Objective
from .extensible import Learner
from .policies import Sampling
from .policy_losses import approximate_kl, value_loss
from .returns import generalized_advantages, vtrace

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

    def targets(self, rollout: RolloutBatch, learner: Learner) -> dict[str, Array]:
        if self.vtrace:
            return self._vtrace_targets(rollout, learner)
        values = rollout.extras["values"]
        next_values = rollout.next_values(values, learner.network.values)
        advantages = generalized_advantages(
            values, rollout.rewards, rollout.discounts, next_values, rollout.episode_over, self.gae_lambda
        )
        return {"advantages": advantages, "returns": advantages + values}

    def _vtrace_targets(self, rollout: RolloutBatch, learner: Learner) -> dict[str, Array]:
        """From the learner's values and probabilities, where GAE takes the values that the actors recorded."""
        assert learner.output is not None
        output = learner.output()
        actions = rollout.tensors({"actions": rollout.actions})["actions"]
        log_probs, values = rollout.arrays(output.policy.log_prob(actions), output.values)
        ratios = np.exp(np.minimum(log_probs - rollout.extras["log_probs"], _MAX_LOG_RATIO))
        next_values = rollout.next_values(values, learner.network.values)
        returns, advantages = vtrace(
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
        return {"advantages": advantages, "returns": returns}

    def losses(self, batch: Minibatch, targets: Tensors, learner: Learner) -> Tensors:
        entropy_weight = learner.schedules["entropy_weight"]
        log_probs = batch.policy.log_prob(batch.actions)
        policy_loss = -(targets["advantages"] * log_probs).mean()
        critic_loss = value_loss(batch.values, targets["returns"])
        entropy = batch.policy.entropy().mean()
        return {
            "loss": policy_loss + self.value_weight * critic_loss - entropy_weight * entropy,
            "policy_loss": policy_loss,
            "value_loss": critic_loss,
            "entropy": entropy,
            "kl": approximate_kl(log_probs - batch.actor_log_probs),
        }

    def learner(self, network: ActorCritic, context: LearnerContext) -> Update:
        objective = Objective(self, network, context)

        def update(rollout: RolloutBatch, at: Progress) -> None:
            observation = rollout.observations()
            output = objective.acting_output(observation) if self.vtrace else None
            columns = objective.columns(rollout, at, output)
            objective.step(observation, rollout.tensors(columns, self.standardized_columns), at, output)
            self.after_update(network, context, at)

        return update

    def warnings(self, env: "EnvConfig") -> Iterator[str]:
        if self.is_asynchronous and not self.vtrace:
            yield "in asynchronous mode A2C learns from old policies with no correction; algo.vtrace=true adds one"
