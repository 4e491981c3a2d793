"""Subclasses of the built-in algorithms."""

import torch
from torch import nn

import joyride


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.guess = nn.Parameter(torch.zeros(1))
        self.updates = nn.Buffer(torch.zeros(1))


def extended(base):
    class Extended(base):
        """Pulls a kept parameter towards a schedule, by way of a target of its own."""

        goal: joyride.Schedule = joyride.Schedule(start=4, end=2, over_steps=512)

        def setup(self, network, context):
            context.keep("tally", Tally())

        def targets(self, batch, learner):
            assert not torch.is_grad_enabled()
            like = batch.returns if self.replay_spec else batch.rewards
            return super().targets(batch, learner) | {"goal": 0 * like + learner.schedules["goal"]}

        def losses(self, batch, targets, learner):
            terms = super().losses(batch, targets, learner)
            guess = learner.kept["tally"].guess
            own = {"guess": guess, "goal": targets["goal"], "gap": targets["goal"] - learner.schedules["goal"]}
            return terms | own | {"loss": terms["loss"] + (guess - targets["goal"]).square()}

        def after_update(self, network, context, at):
            context.kept["tally"].updates += 1
            context.log(calls=context.kept["tally"].updates)

    return Extended


def plain(base):
    class Plain(base):
        pass

    return Plain


_BASES = joyride.PPO, joyride.A2C, joyride.DQN, joyride.PQN, joyride.SAC
PlainPPO, PlainA2C, PlainDQN, PlainPQN, PlainSAC = map(plain, _BASES)
ExtendedPPO, ExtendedA2C, ExtendedDQN, ExtendedPQN, ExtendedSAC = map(extended, _BASES)


class MisspeltTarget(joyride.PPO):
    def targets(self, rollout, learner):
        return super().targets(rollout, learner) | {"advantage": rollout.rewards}


class NoReturns(joyride.PQN):
    def targets(self, rollout, learner):
        return {"targets": rollout.rewards}


class ScalarTarget(joyride.DQN):
    def targets(self, batch, learner):
        return {"q_values": batch.returns}


class ColumnTarget(joyride.SAC):
    def targets(self, batch, learner):
        return {"q_values": batch.returns[:, None]}


class BareTarget(joyride.DQN):
    def targets(self, batch, learner):
        return batch.returns


class BareLoss(joyride.A2C):
    def losses(self, batch, targets, learner):
        return super().losses(batch, targets, learner)["loss"]


class MeanLoss(joyride.DQN):
    def losses(self, batch, targets, learner):
        return {"loss": super().losses(batch, targets, learner)["loss"].mean()}
