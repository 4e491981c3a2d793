"""The wrapper through which the learner calls a network."""

import copy

import torch
from torch import nn

from joyride.core.sections import LearnerConfig
from joyride.learner.device import Device


class Network(nn.Sequential):
    def first_output(self, inputs):
        return self(inputs)[:, 0]


def test_a_wrapper_stands_in_for_its_network_and_leaves_that_as_it_is():
    network, inputs = Network(nn.Linear(3, 4), nn.Linear(4, 2)), torch.rand(5, 3)
    plain = network(inputs)
    with torch.autocast("cpu", torch.bfloat16):
        rounded = network(inputs).float()
    assert not torch.equal(plain, rounded)

    wrapper = Device(LearnerConfig(bfloat16=True), None).wrap(network)
    assert torch.equal(wrapper(inputs), rounded)
    assert torch.equal(wrapper.first_output(inputs), rounded[:, 0])
    assert isinstance(wrapper, Network)
    assert list(wrapper.state_dict()) == list(network.state_dict())
    wrapper.eval()
    assert not network.training

    assert type(network) is Network
    assert torch.equal(network(inputs), plain)
    assert torch.equal(copy.deepcopy(wrapper)(inputs), plain)
    assert torch.equal(wrapper[:1](inputs), network[0](inputs))
