import pytest
import torch
from torch import nn

import joyride
from joyride.networks import cpu_graphs
from joyride.networks.cpu_graphs import CpuGraphs
from tests.oracles.same_weights_cases import CASES, variant


def python_calls(function, make_arguments, calls=8):
    """How often the function itself ran. Every result has to be a plain call's."""
    graphs, ran = CpuGraphs(), []

    def counted(*arguments):
        ran.append(None)
        return function(*arguments)

    torch.manual_seed(0)
    for index in range(calls):
        arguments = make_arguments(index)
        assert torch.equal(graphs.call("name", counted, *arguments), function(*arguments))
    return len(ran)


def test_a_graph_follows_its_inputs_and_weights_without_running_python():
    layer = nn.Linear(3, 4)

    def gradient(inputs):
        layer.zero_grad()
        layer(inputs["x"].t().reshape(-1, 3)).relu_().square().mean().backward()
        return layer.weight.grad

    def arguments(_):
        nn.init.normal_(layer.weight)
        return ({"x": torch.randn(3, 5)},)

    assert python_calls(gradient, arguments, calls=20) == python_calls(gradient, arguments, calls=4) == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x[0] > 0 else x,
        lambda x: x[x > 0].sum(),
        lambda x: torch.from_numpy(x.numpy().cumsum()) + 1,
        lambda x: (x + 1).unsqueeze_(0) * 2,
    ],
    ids=["branch", "selection", "numpy", "reshaped in place"],
)
def test_what_a_graph_cannot_repeat_stays_in_python(function):
    assert python_calls(function, lambda _: (torch.randn(5),)) >= 8


def test_each_shape_and_number_has_its_own_graph_up_to_a_limit():
    assert python_calls(torch.mul, lambda i: (torch.randn(2 + i % 2), 0.5 + i % 3), calls=60) == 6 * 4
    assert python_calls(torch.mul, lambda i: (torch.randn(2), float(i % 20)), calls=120) == 16 * 4 + 4 * 6


@pytest.mark.parametrize(
    "case",
    [
        variant(CASES["ppo"], {"net.recurrent": "lstm", "net.recurrent_size": 8, "algo.minibatch_size": 32}),
        variant(CASES["preset-sac"], {"net.hidden": 16}),
        *(CASES[name] for name in ("preset-ppo-mujoco", "dqn-c51", "iqn-rainbow", "pqn")),
    ],
    ids=lambda case: case["preset"],
)
def test_a_run_replays_its_policy_and_update_to_the_same_weights(case, tmp_path, monkeypatch):
    replayed = set()
    replay = cpu_graphs._Graph._replay

    def noting(graph, inputs):
        if graph._is_exact:
            replayed.add("policy" if torch.is_inference_mode_enabled() else "update")
        return replay(graph, inputs)

    def weights(graphs):
        settings = case["settings"] | {"learner.graphs": graphs}
        return joyride.train(**case | {"settings": settings}, run_dir=tmp_path / str(graphs), quiet=True).weights_sha256

    monkeypatch.setattr(cpu_graphs._Graph, "_replay", noting)
    plain = weights(False)
    assert not replayed
    assert weights(True) == plain
    assert replayed == {"policy", "update"}
