"""A custom loss, Munchausen DQN (Vieillard et al. 2020): python examples/munchausen.py pong"""

import sys

import torch
from torch import Tensor

import joyride

TEMPERATURE = 0.03
SCALE = 0.9
LOWEST_BONUS = -1.0


def munchausen(batch: joyride.QBatch) -> dict[str, Tensor]:
    """Soft Q-learning, with the scaled log-probability of the action taken added to its reward."""
    taken = batch.actions[:, None]
    with torch.no_grad():
        log_policy = (batch.target(batch.observations) / TEMPERATURE).log_softmax(1)
        bonus = SCALE * (TEMPERATURE * log_policy.gather(1, taken).squeeze(1)).clamp(min=LOWEST_BONUS)
        soft_value = TEMPERATURE * (batch.target(batch.next_observations) / TEMPERATURE).logsumexp(1)
        target = batch.returns + bonus + batch.discounts * soft_value
    q_values = batch.online(batch.observations).gather(1, taken).squeeze(1)
    return {
        "loss": torch.nn.functional.huber_loss(q_values, target, reduction="none"),
        "td_error": (target - q_values).abs(),
        "q_value": q_values,
    }


if __name__ == "__main__":
    env, config = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else None
    joyride.train(env, "dqn", loss=munchausen, config=config, run_dir=f"runs/munchausen-{env.replace(':', '-')}")
