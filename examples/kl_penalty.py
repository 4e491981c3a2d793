"""A custom loss for A2C or PPO: joyride train pong --set algo.custom_loss=examples.kl_penalty:loss"""

from torch import Tensor

import joyride


def loss(batch: joyride.PolicyBatch, weight: float = 1.0) -> dict[str, Tensor]:
    """The default loss, plus a KL penalty towards the behaviour policy. Every term is logged."""
    log_ratio = batch.policy.log_prob(batch.actions) - batch.actor_log_probs
    penalty = (log_ratio.expm1() - log_ratio).mean()
    terms = batch.default_loss()
    return terms | {"loss": terms["loss"] + weight * penalty, "kl_penalty": penalty}
