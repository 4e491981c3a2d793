"""Encoders and losses that only go wrong on a GPU, named in tests as `tests.simulated_gpu.plugins:NAME`."""

import torch
from torch import nn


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
    switches = {"deterministic": deterministic, "fills": fills}
    return batch.default_loss() | {name: torch.full_like(batch.values, on) for name, on in switches.items()}
