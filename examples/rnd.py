"""Random network distillation (Burda et al. 2018): joyride train ENV --set algo.name=examples.rnd:RND"""

import numpy as np
from torch import nn

import joyride


class Novelty(nn.Module):
    def __init__(self, net, spaces):
        super().__init__()
        net = net.model_copy(update={"recurrent": None, "normalize_pixels": True, "normalize_vectors": True})
        self.random = joyride.Torso(net, spaces).requires_grad_(False)
        self.predictor = nn.Sequential(joyride.Torso(net, spaces), nn.Linear(self.random.width, self.random.width))

    def forward(self, observation):
        return (self.predictor(observation) - self.random(observation)).square().mean(1)


class RND(joyride.PPO):
    intrinsic_gamma: float = 0.99
    intrinsic_weight: float = 1.0

    def network(self, net, spaces):
        return joyride.ActorCritic(net, spaces, value_heads=2)  # for the environment's rewards, and for novelty

    def setup(self, network, context):
        context.keep("novelty", Novelty(context.net, context.spaces))
        context.keep("scaler", joyride.ReturnScaler(context.env_count, self.intrinsic_gamma))

    def targets(self, rollout, learner):
        reached = rollout.next_observations()  # an episode's final observation is only among these
        (novelty,) = rollout.arrays(learner.kept["novelty"](reached))
        rewards = np.stack([rollout.rewards, learner.kept["scaler"](novelty)], 2)
        values = rollout.extras["values"]  # [T, B, 2]
        next_values = rollout.next_values(values, learner.network.values)
        # The intrinsic return goes on into the next episode.
        next_values[:-1, :, 1] = values[1:, :, 1]
        discounts = np.stack([rollout.discounts, np.full_like(novelty, self.intrinsic_gamma)], 2)
        ends = np.stack([rollout.episode_over, np.zeros_like(rollout.episode_over)], 2)
        advantages = joyride.generalized_advantages(values, rewards, discounts, next_values, ends, self.gae_lambda)
        combined = advantages[:, :, 0] + self.intrinsic_weight * advantages[:, :, 1]
        return {"advantages": combined, "returns": advantages + values, "reached": reached}

    def losses(self, batch, targets, learner):
        terms = super().losses(batch, targets, learner)
        novelty = learner.kept["novelty"](targets["reached"]).mean()
        return terms | {"loss": terms["loss"] + novelty, "novelty": novelty}
