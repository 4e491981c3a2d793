import pytest
import torch
from torch import nn

from joyride import InputError
from joyride.actors.acting_network import ActingNetwork
from joyride.core.experience import Weights
from joyride.networks.encoders import refuse_recurrent_encoder
from joyride.networks.resnet import AdaptiveMaxPool, Stage, spectral_norms
from joyride.networks.weights import Agent, export_weights
from joyride.runtime.roles import build_network
from tests.making import config_for, spaces_of

SMALL = {"net.encoder": "resnet", "net.resnet_channels": [16, 8], "env.size": [13, 10], "env.stack": 1}


def network_of(preset, given, env="tests.toys:QuickCatch"):
    config = config_for(env, preset, given)
    return build_network(config, spaces_of(config), initialize=True)


@pytest.mark.parametrize(("preset", "given", "features"), [("ppo", {"net.encoder": "resnet"}, 3872), ("btr", {}, 2304)])
def test_the_published_feature_sizes(preset, given, features):
    network = network_of(preset, given | {"net.hidden": 4}, "pong")
    assert network.encode(torch.zeros(1, 4, 1, 84, 84, dtype=torch.uint8)).shape == (1, features)


@pytest.mark.parametrize("spectral_norm", [False, True])
def test_the_encoder_is_impalas_in_training_and_in_evaluation(spectral_norm):
    encoder = network_of("dqn", SMALL | {"net.spectral_norm": spectral_norm, "net.resnet_pool": 2}).encoder

    def residual(layer, inputs):
        norm = torch.linalg.matrix_norm(layer.weight.flatten(1), 2) if spectral_norm else 1
        return nn.functional.conv2d(inputs.clamp(min=0), layer.weight / norm, layer.bias, padding=1)

    expected = pixels = torch.rand(3, encoder[0].convolution.in_channels, 13, 10, generator=torch.Generator())
    for stage in encoder[:2]:
        expected = nn.MaxPool2d(3, 2, 1)(stage.convolution(expected))
        for first, second in (stage.residuals[:2], stage.residuals[2:]):
            expected = expected + residual(second, residual(first, expected))
    expected = nn.AdaptiveMaxPool2d(2)(expected.relu()).permute(0, 2, 3, 1).flatten(1)
    torch.testing.assert_close(encoder(pixels), expected, atol=2e-3 if spectral_norm else 1e-6, rtol=0)
    assert torch.equal(encoder.eval()(pixels), encoder.train()(pixels))


def test_pqn_normalises_before_each_activation():
    network = network_of("pqn", SMALL)
    network(torch.ones(2, 1, *network.spaces.image_shape, dtype=torch.uint8)).sum().backward()
    norms = [layer for layer in network.encoder.modules() if isinstance(layer, nn.LayerNorm)]
    assert [norm.weight.grad.shape for norm in norms] == [(16, 7, 5)] * 4 + [(8, 4, 3)] * 5


def test_spectral_norms_and_their_gradients_match_the_svd():
    random = torch.randn(64, 576, generator=torch.Generator().manual_seed(0))
    hardest = torch.eye(64, 576) * torch.tensor([1] + [0.993] * 63)[:, None]
    matrices = torch.stack([random + 0.3, random * 1e-4, random * 1e4, torch.eye(64, 576), hardest]).requires_grad_()
    ours, exact = spectral_norms(matrices), torch.linalg.matrix_norm(matrices, 2)
    torch.testing.assert_close(ours, exact, rtol=0.007, atol=0)
    gradients = (torch.autograd.grad(norms[0], matrices)[0] for norms in (ours, exact))
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-4)
    assert spectral_norms(torch.zeros(1, 2, 3)) > 0


@pytest.mark.parametrize(("sides", "expected"), [((11, 11), (6, 6)), ((13, 24), (6, 6)), ((7, 4), (6, 4))])
def test_the_adaptive_pool_is_torchs_but_never_enlarges(sides, expected):
    features = torch.randn(2, 3, *sides)
    assert torch.equal(AdaptiveMaxPool(6)(features), nn.AdaptiveMaxPool2d(expected)(features))


class Remembering(nn.Module):
    def __init__(self, shape, layer):
        super().__init__()
        self.inner = nn.Sequential(getattr(nn, layer)(shape[0], 8))

    def forward(self, inputs):
        output = self.inner(inputs)
        return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("layer", ["LSTM", "GRUCell", "Linear"])
def test_a_recurrent_encoder_can_be_built_for_old_models_but_not_for_a_new_run(layer):
    given = {"net.encoder": "tests.networks.test_resnet:Remembering", "net.encoder_kwargs.layer": layer}
    config = config_for("CartPole-v1", "ppo", given)
    network = build_network(config, spaces_of(config))
    network.memory = nn.LSTM(8, 8)  # outside the encoder
    if layer == "Linear":
        refuse_recurrent_encoder(config.net, network)
    else:
        with pytest.raises(InputError, match=f"recurrent layer, {layer}.*net.recurrent"):
            refuse_recurrent_encoder(config.net, network)
        network.encoder.stateless = True
        refuse_recurrent_encoder(config.net, network)


def test_an_actors_spectral_norms_follow_loaded_weights_and_cost_a_pass_nothing(monkeypatch):
    held, earlier, trained = (Stage(2, 4, torch.relu, nn.Identity, spectral_norm=True) for _ in range(3))
    acting = ActingNetwork(None, Agent(held), caches_norms=True)
    for version, stage in enumerate((earlier, trained)):
        acting.load(Weights(version, export_weights(stage)))
    images = torch.rand(3, 2, 8, 8)
    expected = trained(images)
    monkeypatch.setattr("joyride.networks.resnet.spectral_norms", None)
    assert torch.equal(held(images), expected)
