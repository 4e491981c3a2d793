"""Encoders, losses and algorithms that only go wrong on a GPU, named in tests as `tests.simulated_gpu.plugins:NAME`."""

import gymnasium
import numpy as np
import torch
from torch import nn

import joyride
from examples.quantile_dqn import QuantileDQN


def adaptive_pooling(shape):
    return nn.Sequential(nn.Conv2d(shape[0], 4, 3), nn.AdaptiveAvgPool2d(3))


def loss_with_host_tensor(batch):
    return batch.default_loss()["loss"] + (batch.values * torch.ones(len(batch.values))).mean()


def loss_that_waits(batch):
    loss = batch.default_loss()["loss"]
    return loss if loss.isfinite() else 0 * loss


def loss_that_notes_torchs_switches(batch):
    deterministic = torch.are_deterministic_algorithms_enabled()
    fills = torch.utils.deterministic.fill_uninitialized_memory
    tf32 = torch.backends.cuda.matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "tf32"
    switches = {"deterministic": deterministic, "fills": fills, "tf32": tf32}
    return batch.default_loss() | {name: torch.full_like(batch.values, on) for name, on in switches.items()}


class Waiting(nn.Flatten):
    """Branches on a value."""

    def __init__(self, shape):
        super().__init__()

    def forward(self, inputs):
        return super().forward(inputs if inputs.sum() > 0 else -inputs)


class Synchronizing(Waiting):
    """Breaks a capture in CUDA itself, since torch does not check this wait."""

    def forward(self, inputs):
        if inputs.is_cuda:
            torch.cuda.synchronize()
        return inputs.flatten(1)


class DrawingOnTheHost(Waiting):
    def forward(self, inputs):
        return inputs.flatten(1) * torch.rand(())


class DrawingPrivately(Waiting):
    def __init__(self, shape):
        super().__init__(shape)
        self.rng = np.random.default_rng(0)

    def forward(self, inputs):
        return inputs.flatten(1) * (self.rng.random() if self.training else 1)


class Counting(Waiting):
    calls = 0

    def forward(self, inputs):
        self.calls += self.training
        return inputs.flatten(1) * (min(1, self.calls / 8) if self.training else 1)


class Rebinding(Waiting):
    def __init__(self, shape):
        super().__init__(shape)
        self.mean = nn.Buffer(torch.zeros(shape))

    def forward(self, inputs):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * inputs.mean(0)
        return inputs - self.mean


class Jittery(Waiting):
    """Draws on the inputs' device, also when it acts."""

    def forward(self, inputs):
        return (inputs + torch.randn_like(inputs)).flatten(1)


class Stepper(QuantileDQN):
    """Gives `context.step` its function in each of the ways that a user might."""

    way: str = "argument"

    def learner(self, network, context):
        def loss(batch, weight=1.0, *_):
            if self.way == "draws inside":
                context.draw(lambda rng, rows: rng.random(rows))
            return {"loss": weight * (network(batch.observation) - 1).square()}

        def update(batch, at):
            weight = 1 + at.index / 8
            if self.way == "closure":
                context.step(lambda: loss(batch, weight))
            elif self.way == "array":
                context.step(loss_of_array, batch, np.array([weight]))
            else:
                kept.append(context.step(loss, batch, weight, at.index * (self.way == "counter"))["loss"])
                context.log(fourth_loss=kept[:4][-1].mean())

        def loss_of_array(batch, weights):
            return loss(batch, float(weights[0]))

        kept = []
        return update


class Bootstrapped(QuantileDQN):
    """Follows another head in each rollout."""

    def policy(self, network, context):
        head = context.rng.integers(self.quantiles)
        return joyride.EpsilonGreedy(lambda seen: network(seen)[:, :, head], lambda _: 0.0, context)


class InNumPy(joyride.EpsilonGreedy):
    def outputs(self, step, state):
        outputs, state = super().outputs(step, state)
        return {"action": torch.from_numpy(outputs["q_values"].numpy().argmax(1))}, state


class WithOwnPolicy(QuantileDQN):
    def policy(self, network, context):
        return InNumPy(lambda seen: network(seen).mean(2), lambda _: 0.0, context)


class SeedingTorch(gymnasium.Wrapper):
    def step(self, action):
        torch.cuda.manual_seed(0)
        return super().step(action)
