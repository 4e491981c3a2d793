import numpy as np
import pytest
import torch

from joyride import InputError, RunError
from joyride.core import codec
from joyride.core.spaces import Spaces
from joyride.learner.context import Descent
from joyride.learner.device import Device
from joyride.learner.optimizers import Adam, Muon, TensorFlowRMSProp, build_optimizer, orthogonalized
from joyride.networks.weights import build_network, export_weights
from tests.making import config_for

SPACES = Spaces((1, 20, 20), 4, 3)


def descent_for(given=None):
    return Descent(config_for("pong", "ppo-fast", {"layout.device": "cpu"} | (given or {})), SPACES)


def step(descent, scale=1.0, agent_steps=0):
    pixels = torch.randint(256, (8, 4, 1, 20, 20), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    policy, values = descent.network(pixels)
    descent.step({"loss": scale * (policy.log_probs[:, 0].mean() + values.mean())}, agent_steps, batch_size=8)


def test_adam_takes_the_steps_of_torchs_own():
    ours, theirs = descent_for().network, descent_for().network
    optimizer, oracle = Adam(ours, (0.8, 0.9), 1e-3), torch.optim.Adam(theirs.parameters(), 0.01, (0.8, 0.9), 1e-3)
    for pixels in torch.randint(256, (3, 8, 4, 1, 20, 20), dtype=torch.uint8, generator=torch.Generator()):
        optimizer.backward(ours(pixels)[1].square().mean())
        optimizer.step(lr=0.01)
        oracle.zero_grad()
        theirs(pixels)[1].square().mean().backward()
        oracle.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("rank", [0, 1, 5, 128])
@pytest.mark.parametrize("shape", [(128, 2592), (64, 4), (16, 16), (1, 9)])
def test_orthogonalizing_maps_each_singular_value_by_the_polynomial(shape, rank):
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(shape[0], rank)) * np.geomspace(1, 1e-4, rank)) @ rng.normal(size=(rank, shape[1]))
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    values /= np.linalg.norm(values) or 1
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    for scale in (1e-4, 1e6):
        result = orthogonalized(torch.tensor(scale * matrix, dtype=torch.float32))
        assert np.linalg.norm(result.numpy() - left * values @ right, 2) < 0.02


def test_muon_takes_the_steps_of_torchs_own_on_hidden_layers_and_adams_elsewhere():
    given = {"algo.optimizer": "muon", "algo.muon_scale": 0.2, "algo.adam_betas": (0.8, 0.9), "algo.noisy": True}
    config = config_for("pong", "dqn-fast", given)
    network, rng = build_network(config, SPACES), np.random.default_rng(0)
    ours, optimizer = dict(network.named_parameters()), build_optimizer(config.algo, network)
    hidden = ["encoder.0.weight", "encoder.2.weight", "hidden.0.weight"]
    theirs = {name: torch.zeros(len(p), p.numel() // len(p)) for name, p in ours.items()}
    muon = torch.optim.Muon([theirs[name] for name in hidden], 1, 0, momentum=0.8, adjust_lr_fn="match_rms_adamw")
    adam = torch.optim.Adam([p for name, p in theirs.items() if name not in hidden], 1, (0.8, 0.9), 1e-5)
    before = export_weights(network, 0).arrays
    for _ in range(3):
        for name, parameter in ours.items():
            theirs[name].grad = torch.tensor(rng.standard_normal(theirs[name].shape, np.float32))
            parameter.grad = torch.empty_like(parameter).copy_(theirs[name].grad.view(parameter.shape))
        optimizer.step(lr=1), muon.step(), adam.step()
    for name, after in export_weights(network, 0).arrays.items():
        if name in ours:  # torch's Muon works in bfloat16
            error = np.linalg.norm((after - before[name]).ravel() - theirs[name].numpy().ravel())
            assert error < (0.03 if name in hidden else 1e-5) * theirs[name].norm(), name


def test_muon_leaves_gains_and_embeddings_to_adam_and_forgets_dead_units_entirely():
    network = torch.nn.ModuleList([torch.nn.Linear(3, 2), torch.nn.LayerNorm([2, 2]), torch.nn.Embedding(2, 2)])
    optimizer = Muon(network, (0.5, 0.9), 1e-5, 1)
    for gradient in [1] + [0] * 60:
        for parameter in network.parameters():
            parameter.grad = torch.full_like(parameter, gradient)
        optimizer.step(lr=0.1)
    state = optimizer.state_dict()
    assert [name for name in state if "momentum" in state[name]] == ["0.weight"]
    assert not state["0.weight"]["momentum"].any()


def test_rmsprop_is_tensorflows():
    parameter = torch.nn.Parameter(torch.tensor([1.0, -2.0], dtype=torch.float64))
    optimizer = TensorFlowRMSProp(torch.nn.ParameterList([parameter]), eps=0.1)
    expected, mean_square = np.array([1.0, -2.0]), np.ones(2)
    for gradient in np.random.default_rng(0).normal(size=(5, 2)):
        parameter.grad = torch.tensor(gradient)
        optimizer.step(lr=0.5)
        mean_square = 0.99 * mean_square + 0.01 * gradient**2
        expected -= 0.5 * gradient / np.sqrt(mean_square + 0.1)
    np.testing.assert_allclose(parameter.detach(), expected)


def test_impalas_averaged_loss_takes_the_steps_of_the_papers_summed_one():
    algo, ours, papers = config_for("pong", "impala").algo, torch.nn.Linear(1, 1), torch.nn.Parameter(torch.zeros(1))
    torch.nn.init.zeros_(ours.bias)
    for optimizer, parameter, scale in [
        (build_optimizer(algo, ours), ours.bias, 1),
        (TensorFlowRMSProp(torch.nn.ParameterList([papers]), 0.01), papers, 640),
    ]:
        for gradient in (1e-3, -1e-4, 3e-5):
            parameter.grad = torch.tensor([scale * gradient])
            optimizer.step(lr=1)
    assert (ours.bias.item(), 640 * algo.max_grad_norm) == pytest.approx((papers.item(), 40), rel=1e-3)


def test_gradients_are_clipped_and_the_norm_before_that_is_logged():
    descent = descent_for({"algo.max_grad_norm": 0.5, "algo.lr": {"start": 1e-3, "end": 0}, "steps": 1000})
    step(descent, scale=1000, agent_steps=250)
    norm = torch.cat([parameter.grad.flatten() for parameter in descent.network.parameters()]).norm()
    metrics = descent.metrics()
    assert norm.item() == pytest.approx(0.5, rel=1e-4)
    assert metrics["grad_norm"] > 100
    assert metrics["lr"] == pytest.approx(7.5e-4)


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop", "muon"])
def test_a_restored_optimiser_takes_the_same_steps(optimizer):
    original, copy = descent_for({"algo.optimizer": optimizer}), descent_for({"algo.optimizer": optimizer, "seed": 1})
    step(original)
    copy.load_state_dict(codec.decode(codec.encode(original.state_dict())))
    step(original), step(copy)
    assert copy.weights(0).sha256() == original.weights(0).sha256()
    assert copy.updates == 2


def test_published_weights_do_not_change_as_learning_goes_on():
    descent = descent_for()
    published = descent.weights(0)
    before = published.sha256()
    step(descent)
    assert published.sha256() == before != descent.weights(1).sha256()


def test_nan_is_neither_reported_nor_published():
    descent = descent_for()
    step(descent, scale=float("nan"))
    with pytest.raises(RunError, match="loss, grad_norm became NaN"):
        descent.metrics()
    with pytest.raises(RunError, match="became NaN"):
        descent.weights(1)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="needs 1 GPU"):
        Device(config_for("pong", None, {"layout.device": "cuda"}), parameter_count=10**6)
