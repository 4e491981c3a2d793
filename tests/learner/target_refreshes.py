"""Runs DQN's update without its loss, to see over thousands of updates when it refreshes the target network."""

from types import SimpleNamespace

import numpy as np
import torch

from joyride.core.protocols import TransitionBatch
from joyride.core.spaces import Spaces
from joyride.runtime.roles import build_learner, build_network

_SPACES = Spaces((4,), 1, 2)


def target_refreshes(config, updates):
    """The `Progress` of each update that ended with a refresh. The config is for vector observations."""
    network, target, schedule = build_network(config, _SPACES), build_network(config, _SPACES), schedule_of(config)
    context = SimpleNamespace(
        drq=config.drq,
        kept={},
        rng=np.random.default_rng(0),
        target_network=lambda: target,
        compiled=lambda function: function,
        step=lambda *_: ({}, None),
    )
    update, batch = config.algo.learner(network, context), TransitionBatch(*[torch.zeros(1)] * 6)
    refreshes = []
    for at in map(schedule.progress, range(updates)):
        context.update_target = lambda tau, at=at: refreshes.append(at)
        update(batch, at)
    return refreshes


def schedule_of(config):
    return build_learner(config, _SPACES).schedule
