"""Encoders, losses and optimisers, named in tests as `tests.plugins:NAME`."""

import itertools
import os

import psutil
import torch
from torch import nn

_calls = itertools.count()


class Unruly(nn.Module):
    """Has all that could break a bit-for-bit resume: dropout, a batch norm, and a parameter that is never used."""

    def __init__(self, shape):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.3))
        self.spare = nn.Parameter(torch.full((1,), 7.0))
        nn.init.constant_(self.layers[0].bias, 0.25)

    def forward(self, inputs):
        return self.layers(inputs)


class GroupStateSGD(torch.optim.Optimizer):
    """Keeps a number and a tensor in its param group, as Prodigy and schedule-free optimisers do."""

    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr, "steps": 0})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            group["steps"] += 1
            group["square_sum"] = group.get("square_sum", 0) + sum(p.grad.square().sum() for p in parameters)
            for parameter in parameters:
                parameter -= group["lr"] * parameter.grad / (group["square_sum"] / group["steps"]).sqrt()


def no_optimizer(parameters, lr):
    return "an optimiser"


def wrong_width(shape):
    return nn.Linear(99, 1)


def no_module(shape):
    return "a network"


def standard(batch):
    return batch.default_loss()


def killing(batch):
    """Kills the child that VICTIM names, just before the driver publishes weights."""
    if "VICTIM" in os.environ and next(_calls) == 20:
        (victim,) = [child for child in psutil.Process().children() if child.name() == os.environ["VICTIM"]]
        victim.kill()
    return batch.default_loss()


def averaged(batch):
    return batch.default_loss()["loss"].mean()


def detached(batch):
    return batch.default_loss()["loss"].detach()
