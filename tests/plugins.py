"""Encoders and losses, named in tests as `tests.plugins:NAME`."""

import torch
from torch import nn


class Unruly(nn.Module):
    """Has all that could break a bit-for-bit resume: dropout, a batch norm, and a parameter that is never used."""

    def __init__(self, shape):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(shape[0], 8), nn.BatchNorm1d(8), nn.Dropout(0.3))
        self.spare = nn.Parameter(torch.full((1,), 7.0))
        nn.init.constant_(self.layers[0].bias, 0.25)

    def forward(self, inputs):
        return self.layers(inputs)


def wrong_width(shape):
    return nn.Linear(99, 1)


def no_module(shape):
    return "a network"


def standard(batch):
    return batch.standard()


def averaged(batch):
    return batch.standard()["loss"].mean()


def detached(batch):
    return batch.standard()["loss"].detach()
