import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import joyride
from joyride.algorithms.a2c import A2C
from joyride.networks.actor_critic import ActorCritic
from joyride.networks.weights import export_weights
from joyride.runtime.feature_order import feature_order
from joyride.runtime.unsaved_constants import Replica
from joyride.storage.model_file import Model
from tests.making import config_for, spaces_of, train

CATCH = "tests.toys:Catch"
SMALL = {"env.size": 20, "env.stack": 1, "net.encoder": "small", "net.hidden": 16}  # 32 × 3 × 3 features


def plain_model(channels, actions):
    """As one would write it with torch alone."""
    convolutions = nn.Conv2d(channels, 16, 4, 2), nn.ReLU(), nn.Conv2d(16, 32, 4, 2), nn.ReLU()
    layers = {
        "encoder": nn.Sequential(*convolutions, nn.Flatten()),
        "hidden": nn.Sequential(nn.Linear(288, 16), nn.ReLU()),
        "policy_head": nn.Linear(16, actions),
        "value_head": nn.Linear(16, 1),
    }
    return nn.ModuleDict(layers)


def assert_same_values(model, path):
    policy = joyride.load(path)
    space = Model.load(path).spaces
    frames = np.random.default_rng(0).integers(256, size=(4, 1, *space.frame_shape), dtype=np.uint8)
    with torch.no_grad():
        expected = model.value_head(model.hidden(model.encoder(torch.tensor(frames[:, 0]) / 255)))[:, 0]
        torch.testing.assert_close(policy.network(torch.tensor(frames))[1], expected)


class Appending(ActorCritic):
    """Its heads read the features, after an entry of its own."""

    def __init__(self, net, spaces, goes_first):
        super().__init__(net, spaces)
        self.hidden = nn.Linear(self.feature_size + 1, self.width)
        self.goes_first = goes_first

    def encode(self, observation):
        features = super().encode(observation)
        return nn.functional.pad(features, (1, 0) if self.goes_first else (0, 1), value=1)


class AppendingA2C(A2C):
    goes_first: bool = False

    def network(self, net, spaces):
        return Appending(net, spaces, self.goes_first)


@pytest.mark.parametrize(
    ("preset", "settings", "names"),
    [
        ("a2c", {"net.hidden": 288, "net.shared": False}, {"hidden.0.weight", "value_hidden.0.weight"}),
        ("a2c", {"net.hidden": []}, {"policy_head.weight", "value_head.weight"}),
        ("a2c", {"net.hidden": [], "net.recurrent": "lstm"}, {"lstms.0.weight_ih"}),
        ("a2c", {"net.encoder": "resnet"}, {"hidden.0.weight"}),
        ("a2c", {"net.encoder": "mlp", "env.stack": 2}, {"hidden.0.weight"}),
        ("pqn", {}, {"hidden.0.weight"}),
        ("hadamax", {"net.encoder": "hadamax"}, {"hidden.0.weight"}),
        ("dqn", {"algo.noisy": True}, {"hidden.0.weight", "hidden.0.weight_sigma"}),
        ("iqn", {}, {"hidden.0.weight", "embedding.weight", "embedding.bias"}),
        ("a2c", {"algo.name": f"{__name__}:AppendingA2C"}, {"hidden.weight"}),
        ("a2c", {"algo.name": f"{__name__}:AppendingA2C", "algo.goes_first": True}, set()),
    ],
)
def test_a_network_acts_the_same_in_torchs_order(preset, settings, names):
    config = config_for(CATCH, preset, SMALL | settings)
    order = feature_order(config, spaces_of(config))
    assert {name for name, _ in order.axes} == names

    replica = Replica(config, spaces_of(config))
    outputs, weights = replica.policy_outputs(), export_weights(replica.network)
    order.convert(replica.network)
    torch.testing.assert_close(replica.policy_outputs(), outputs)
    np.testing.assert_equal(order.from_torch(export_weights(replica.network)), weights)


def test_a_model_file_loads_into_a_plain_torch_model(tmp_path):
    result = train(tmp_path, CATCH, "a2c", SMALL, steps=1)
    file = tmp_path / "final.safetensors"
    saved = Model.load(file)
    assert saved.weights.sha256() == result.weights_sha256
    model = plain_model(saved.spaces.image_shape[0], saved.spaces.action_count)
    model.load_state_dict(load_file(file))
    assert_same_values(model, file)
