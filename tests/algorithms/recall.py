"""Algorithms outside the package that use the parts of the interface which the built-in ones do not."""

import numpy as np
import torch
from torch import nn

import joyride


class Summing(joyride.ActingPolicy):
    """Its state sums the episode's previous actions and rewards. It acts on that sum, and on torch's generator."""

    def __init__(self, network):
        self._network = network

    def initial_state(self, batch_size):
        return {"sum": torch.zeros(batch_size)}

    def outputs(self, step, state):
        total = ~step.first * state["sum"] + step.previous_action
        total = total if step.previous_reward is None else total + 10 * step.previous_reward
        return {"action": (total.long() + 1) % 2, "sum": total}, {"sum": total}

    def act(self, step, state, at):
        outputs, state = self.outputs(step, state)
        actions = outputs["action"] ^ (torch.rand(len(step.first)) < self._network.flip_chance)
        return joyride.PolicyOutput(actions.numpy(), {"sum": outputs["sum"].numpy()}, state)


class Recall(joyride.Algorithm):
    """Regresses on the sums, which it works out again from the rollout."""

    flip_chance: float = 0.3

    def experience(self):
        return joyride.RolloutSpec()

    def network(self, net, spaces):
        torso = joyride.Torso(net, spaces)
        network = nn.Sequential(torso, nn.Linear(torso.width, 1, bias=False))
        network.flip_chance = self.flip_chance
        return network

    def policy(self, network, context):
        return Summing(network)

    def learner(self, network, context):
        offset = context.keep("offset", nn.Linear(1, 1))

        def update(rollout, at):
            total, sums = rollout.policy_state["sum"], []
            for first, action, reward in zip(
                rollout.first, rollout.previous_actions, rollout.previous_rewards, strict=True
            ):
                sums.append(total := ~first * total + action + 10 * reward)
            context.log(mismatch=np.abs(sums - rollout.extras["sum"]).max(), carried=rollout.policy_state["sum"].max())
            for observation, batch in rollout.minibatches({"sum": rollout.extras["sum"]}, 1, 16):
                context.minimize({"loss": (offset(network(observation))[:, 0] - batch["sum"]).square()})

        return update


class Unfinished(joyride.Algorithm):
    def experience(self):
        return joyride.RolloutSpec()
