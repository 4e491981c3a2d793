import numpy as np
import pytest
import torch
from torch import nn

from joyride import InputError, RunError
from joyride.algorithms.sac import Temperature
from joyride.core.algorithm import TORCH_OPTIMIZERS
from joyride.core.spaces import Spaces
from joyride.learner.optimizers import build_optimizers
from joyride.learner.update_rules import TensorFlowRMSProp, orthogonalized
from joyride.networks.actor_critic import LogStd
from joyride.networks.weights import export_weights
from joyride.runtime.roles import build_network
from joyride.storage.model_file import Model
from tests.making import SMALL_IMAGES, SMALL_Q, config_for, resume, train

SPACES = Spaces((1, 20, 20), 4, 3)
KWARGS = "algo.optimizer_kwargs"
MOMENTS = {"algo.adam_betas": (0.8, 0.9), "algo.optimizer_eps": 1e-3}


@pytest.mark.parametrize(
    ("name", "given", "make_oracle"),
    [
        ("adam", MOMENTS, lambda parameters: torch.optim.Adam(parameters, 0.01, (0.8, 0.9), 1e-3)),
        ("radam", MOMENTS, lambda parameters: torch.optim.RAdam(parameters, 0.01, (0.8, 0.9), 1e-3)),
        ("torch.optim:AdamW", {}, lambda parameters: torch.optim.AdamW(parameters, 0.01)),
        ("torch.optim:SGD", {}, lambda parameters: torch.optim.SGD(parameters, 0.01)),
        (
            "AdamW",
            {KWARGS: {"weight_decay": 2}},
            lambda parameters: torch.optim.AdamW(parameters, 0.01, weight_decay=2),
        ),
        ("sgd", {KWARGS: {"momentum": 0.9}}, lambda parameters: torch.optim.SGD(parameters, 0.01, 0.9)),
        ("RMSprop", {KWARGS: {"alpha": 0.5}}, lambda parameters: torch.optim.RMSprop(parameters, 0.01, 0.5)),
        (
            "adam",
            {KWARGS: {"eps": 0.1, "betas": (0.5, 0.6), "amsgrad": True}},
            lambda parameters: torch.optim.Adam(parameters, 0.01, (0.5, 0.6), 0.1, amsgrad=True),
        ),
    ],
)
def test_the_steps_are_those_of_torchs_own(name, given, make_oracle):
    config = config_for("pong", "ppo-fast", given | {"algo.optimizer": name})
    ours, theirs = (build_network(config, SPACES) for _ in range(2))
    optimizer, oracle = build_optimizers(config.algo, {"": ours}), make_oracle(theirs.parameters())
    # RAdam first uses its second moment in the sixth step.
    for pixels in torch.randint(256, (8, 8, 4, 1, 20, 20), dtype=torch.uint8, generator=torch.Generator()):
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


@pytest.mark.parametrize("scale", [0.2, 1])
def test_muon_takes_the_steps_of_torchs_own_on_hidden_layers_and_adams_elsewhere(scale):
    given = {"algo.optimizer": "muon", "algo.muon_scale": scale, "algo.adam_betas": (0.8, 0.9), "algo.noisy": True}
    config = config_for("pong", "dqn-fast", given)
    network, rng = build_network(config, SPACES), np.random.default_rng(0)
    ours, optimizer = dict(network.named_parameters()), build_optimizers(config.algo, {"": network})
    hidden = ["encoder.0.weight", "encoder.2.weight", "hidden.0.weight"]
    theirs = {name: torch.zeros(len(p), p.numel() // len(p)) for name, p in ours.items()}
    matrices = [theirs[name] for name in hidden]
    muon = torch.optim.Muon(matrices, scale / 0.2, 0, momentum=0.8, adjust_lr_fn="match_rms_adamw")
    adam = torch.optim.Adam([p for name, p in theirs.items() if name not in hidden], 1, (0.8, 0.9), 1e-5)
    before = export_weights(network)
    for _ in range(3):
        for name, parameter in ours.items():
            theirs[name].grad = torch.tensor(rng.standard_normal(theirs[name].shape, np.float32))
            parameter.grad = torch.empty_like(parameter).copy_(theirs[name].grad.view(parameter.shape))
        optimizer.step(lr=1), muon.step(), adam.step()
    for name, after in export_weights(network).items():
        if name in ours:  # torch's Muon rounds to bfloat16
            error = np.linalg.norm((after - before[name]).ravel() - theirs[name].numpy().ravel())
            assert error < (0.03 if name in hidden else 1e-5) * theirs[name].norm(), name


def test_muon_leaves_gains_and_embeddings_to_adam():
    network = nn.ModuleList([nn.Linear(3, 2), nn.LayerNorm([2, 2]), nn.Embedding(2, 2)])
    optimizer = build_optimizers(config_for("pong", "ppo", {"algo.optimizer": "muon"}).algo, {"": network})
    optimizer.backward(sum(parameter.sum() for parameter in network.parameters()))
    optimizer.step(lr=0.1)
    state = optimizer.state_dict()["optimizer"]
    assert [name for name in state if "momentum" in state[name]] == ["0.weight"]
    assert [name for name in state if "exp_avg" not in state[name]] == ["0.weight"]


def test_muon_forgets_a_dead_units_momentum_entirely():
    layer = nn.Linear(3, 2)
    config = config_for("pong", "ppo", {"algo.optimizer": "muon", "algo.adam_betas": (0.5, 0.9)})
    optimizer = build_optimizers(config.algo, {"": layer})
    for gradient in [1] + [0] * 60:
        optimizer.backward(gradient * layer.weight.sum())
        optimizer.step(lr=0.1)
    assert not optimizer.state_dict()["optimizer"]["weight"]["momentum"].any()


def two_rates(parameters, lr):
    weight, bias = parameters
    return torch.optim.SGD([{"params": [weight]}, {"params": [bias], "lr": 10 * lr}], lr)


def test_a_parameter_group_keeps_its_ratio_to_the_scheduled_rate():
    layer, config = nn.Linear(1, 1), config_for("pong", "ppo", {"algo.optimizer": f"{__name__}:two_rates"})
    before, optimizer = export_weights(layer), build_optimizers(config.algo, {"": layer})
    optimizer.backward(layer(torch.ones(1)).sum())
    optimizer.step(lr=0.5)
    assert [(before[name] - after).item() for name, after in export_weights(layer).items()] == pytest.approx([0.5, 5])


def test_rmsprop_is_tensorflows():
    parameter = nn.Parameter(torch.tensor([1.0, -2.0], dtype=torch.float64))
    optimizer = TensorFlowRMSProp([parameter], lr=0.5, eps=0.1)
    expected, mean_square = np.array([1.0, -2.0]), np.ones(2)
    for gradient in np.random.default_rng(0).normal(size=(5, 2)):
        parameter.grad = torch.tensor(gradient)
        optimizer.step()
        mean_square = 0.99 * mean_square + 0.01 * gradient**2
        expected -= 0.5 * gradient / np.sqrt(mean_square + 0.1)
    np.testing.assert_allclose(parameter.detach(), expected)


def test_impalas_averaged_loss_takes_the_steps_of_the_papers_summed_one():
    algo, ours, papers = config_for("pong", "impala").algo, nn.Linear(1, 1), nn.Parameter(torch.zeros(1))
    nn.init.zeros_(ours.bias)
    optimizer, oracle = build_optimizers(algo, {"": ours}), TensorFlowRMSProp([papers], lr=1, eps=0.01)
    for gradient in (1e-3, -1e-4, 3e-5):
        ours.bias.grad, papers.grad = torch.tensor([gradient]), torch.tensor([640 * gradient])
        optimizer.step(lr=1), oracle.step()
    assert (ours.bias.item(), 640 * algo.max_grad_norm) == pytest.approx((papers.item(), 40), rel=1e-3)


@pytest.mark.parametrize(
    "name", ["radam", "muon", "torch.optim:AdamW", "torch.optim:SGD", "tests.plugins:GroupStateSGD"]
)
@pytest.mark.parametrize(("preset", "given"), [("a2c", {}), ("dqn", SMALL_Q)], ids=["a2c", "dqn"])
def test_a_run_trains_every_parameter_and_resumes_exactly(tmp_path, preset, given, name):
    settings = SMALL_IMAGES | given | {"algo.optimizer": name, "algo.lr": 0.01, "env.count": 4}
    arguments = "tests.toys:QuickCatch", preset, settings
    train(tmp_path / "resumed", *arguments, steps=256)
    halfway = Model.load(tmp_path / "resumed").weights.arrays
    resumed, uninterrupted = resume(tmp_path / "resumed", steps=512), train(tmp_path / "other", *arguments, steps=512)
    assert resumed.weights_sha256 == uninterrupted.weights_sha256
    final = Model.load(tmp_path / "resumed").weights.arrays
    assert not [key for key in final if np.array_equal(final[key], halfway[key])]


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("tests.plugins:no_optimizer", InputError, "no_optimizer gave a str, not a torch optimiser"),
        ("torch.nn:Linear", RunError, r"(?s)the optimiser torch.nn:Linear failed.*'lr'"),
        ("torch.optim:AdamV", InputError, "AdamV"),
        ("adamww", InputError, "unknown optimiser 'adamww'; did you mean 'adamw'.*my_file:MyOptimizer"),
    ],
)
def test_what_is_no_optimiser_is_refused(tmp_path, name, error, message):
    with pytest.raises(error, match=message):
        train(tmp_path, "CartPole-v1", "a2c", {"algo.optimizer": name}, steps=80)


def test_each_of_torchs_optimisers_has_a_name_or_is_refused():
    classes = {name for name in torch.optim.__all__ if name[0].isupper()} - {"Optimizer", "LBFGS", "SparseAdam"}
    assert classes == {*TORCH_OPTIMIZERS.values(), "Adam", "RAdam", "RMSprop", "Muon"}


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("adamw", {KWARGS: {"weight_decy": 1}}, "argument of AdamW: 'weight_decy'; did you mean 'weight_decay'"),
        ("sgd", {KWARGS: {"momentum": -1}}, "torch's SGD says: Invalid momentum"),
        ("adam", {KWARGS: {"lr": 1}}, "the learning rate is algo.lr"),
        ("adam", {KWARGS: {"eps": 1}, "algo.optimizer_eps": 1}, "algo.optimizer_eps would be ignored"),
        ("adamw", {"algo.optimizer_eps": 1}, "the others take algo.optimizer_kwargs.eps"),
        ("rmsprop", {KWARGS: {"alpha": 0.9}}, "algo.optimizer_kwargs.alpha would be ignored"),
        ("torch.optim:LBFGS", {}, "needs a closure"),
    ],
)
def test_no_argument_of_an_optimiser_is_misread_or_ignored(name, given, message):
    with pytest.raises(InputError, match=message):
        build_optimizers(config_for("pong", "ppo", given | {"algo.optimizer": name}).algo, {"": nn.Linear(1, 1)})


class WithoutRates(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {})
        self.lr = lr

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data -= self.lr * parameter.grad


@pytest.mark.parametrize("name", [*TORCH_OPTIMIZERS, "adam", "radam", "rmsprop", "muon", f"{__name__}:WithoutRates"])
def test_a_step_is_in_proportion_to_the_scheduled_rate(name):
    algo = config_for("CartPole-v1", "ppo", {"algo.optimizer": name, "algo.lr": 0.9}).algo

    def second_step(lr):
        layer = nn.Linear(1, 1, bias=name == "muon")
        nn.init.ones_(layer.weight)
        optimizer = build_optimizers(algo, {"": layer})
        for rate in (0.9, lr):
            before = layer.weight.item()
            optimizer.backward(layer.weight.sum())
            optimizer.step(rate)
        return before - layer.weight.item()

    assert second_step(0) == 0
    assert second_step(0.9) == pytest.approx(3 * second_step(0.3), rel=1e-3)


@pytest.mark.parametrize("name", ["adamw", "adam", "sgd", "torch.optim:RMSprop"])
def test_weight_decay_spares_the_temperature_and_the_std_also_after_a_checkpoint(name):
    config = config_for(
        "Pendulum-v1", "ppo", {"algo.optimizer": name, KWARGS: {"weight_decay": 0.1}, "net.std_start": 2}
    )
    layer = nn.Linear(1, 1, bias=False)
    modules = {"layer": layer, "temperature": Temperature(0.1, True), "std": LogStd(config.net, 1, 1)}
    optimizer, parameters = build_optimizers(config.algo, modules), list(nn.ModuleDict(modules).parameters())
    optimizer.load_state_dict(optimizer.state_dict())
    before = [parameter.item() for parameter in parameters]
    optimizer.backward(0 * sum(parameter.sum() for parameter in parameters))
    optimizer.step(lr=0.1)
    assert [parameter.item() == start for parameter, start in zip(parameters, before, strict=True)] == [0, 1, 1]


@pytest.mark.parametrize(
    ("parametrize", "matrix"),
    [
        (nn.utils.parametrizations.weight_norm, "parametrizations.weight.original1"),
        (nn.utils.parametrizations.spectral_norm, "parametrizations.weight.original"),
        (nn.utils.parametrizations.orthogonal, "parametrizations.weight.original"),
        (nn.utils.spectral_norm, "weight_orig"),
    ],
)
def test_muon_trains_the_matrix_of_a_parametrised_layer(parametrize, matrix):
    layer = parametrize(nn.Linear(3, 2))
    optimizer = build_optimizers(config_for("CartPole-v1", "ppo", {"algo.optimizer": "muon"}).algo, {"": layer})
    optimizer.backward(layer(torch.ones(3)).sum())
    optimizer.step(lr=0.1)
    state = optimizer.state_dict()["optimizer"]
    assert [name for name in state if "exp_avg" not in state[name]] == [matrix]
    assert "momentum" in state[matrix]
