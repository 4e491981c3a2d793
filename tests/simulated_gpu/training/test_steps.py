"""`context.step` on the simulated GPU: what a graph cannot hold runs eagerly, and gives the CPU's bits either way."""

import pytest
import torch

import joyride
from joyride.learner.optimizers import Optimizers
from tests.making import lines, train
from tests.simulated_gpu.cases import CASES, ROUND_STEPS
from tests.simulated_gpu.simulation import simulated_gpu

PLUGINS = "tests.simulated_gpu.plugins"
CASE = CASES["dqn-vector-rmsprop"]
WARNING = "the update runs without a CUDA graph"


def run(folder, settings, device, rounds=3):
    settings = CASE.settings | {"net.kernels": False} | settings
    return train(folder, CASE.env, CASE.preset, settings, steps=rounds * ROUND_STEPS, device=device)


def stepper(way):
    return {"algo.name": f"{PLUGINS}:Stepper", "algo.way": way, "algo.quantiles": 2, "algo.steps_per_update": 2}


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"net.encoder": f"{PLUGINS}:Waiting"}, "synchronizing"),
        ({"net.encoder": f"{PLUGINS}:DrawingOnTheHost"}, "a random generator on the CPU"),
        ({"net.encoder": f"{PLUGINS}:DrawingPrivately"}, "it changes DrawingPrivately.rng"),
        ({"net.encoder": f"{PLUGINS}:Counting"}, "it changes Counting.calls"),
        ({"net.encoder": f"{PLUGINS}:Rebinding"}, "it changes Rebinding.mean"),
        ({"net.encoder": f"{PLUGINS}:Synchronizing"}, "CUDA graph"),
        ({"algo.optimizer": "sgd"}, "the optimiser SGD"),
        (stepper("closure"), "keep changing"),
        (stepper("counter"), "keep changing"),
        (stepper("array"), "ndarray"),
    ],
)
def test_what_a_graph_cannot_hold_runs_eagerly_and_says_why_once(tmp_path, capsys, settings, reason):
    expected = run(tmp_path / "cpu", settings, "cpu")
    assert WARNING not in capsys.readouterr().err
    with simulated_gpu() as gpu:
        result = run(tmp_path / "gpu", settings, "cuda")
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if WARNING in line]
    assert reason in warning
    assert result.weights_sha256 == expected.weights_sha256
    assert not gpu.counts.replays


def test_a_float_is_an_input_and_a_steps_terms_outlast_the_next(tmp_path):
    expected = run(tmp_path / "cpu", stepper("argument"), "cpu")
    with simulated_gpu() as gpu:
        result = run(tmp_path / "gpu", stepper("argument"), "cuda")
    assert (gpu.counts.captures.total(), gpu.counts.replays.total()) == (1, result.updates - 2)
    assert result.weights_sha256 == expected.weights_sha256
    on_cpu, on_gpu = (lines(tmp_path / name / "metrics.jsonl")[-1] for name in ("cpu", "gpu"))
    assert (on_gpu["loss"], on_gpu["fourth_loss"]) == (on_cpu["loss"], on_cpu["fourth_loss"])


def test_a_draw_inside_the_function_is_refused_on_a_cpu_too(tmp_path):
    with pytest.raises(joyride.InputError, match=r"context\.draw in the function that it gives to context\.step"):
        run(tmp_path, stepper("draws inside"), "cpu")


@pytest.mark.parametrize(
    "settings", [{"net.encoder": f"{PLUGINS}:Jittery"}, {"algo.optimizer": "adamw"}, {"algo.optimizer": "rprop"}]
)
def test_graphs_give_the_bits_of_eager_steps(tmp_path, settings):
    with simulated_gpu() as eager:
        expected = run(tmp_path / "eager", settings | {"learner.graphs": False}, "cuda")
    with simulated_gpu() as gpu:
        assert run(tmp_path / "graphs", settings, "cuda").weights_sha256 == expected.weights_sha256
    assert (eager.counts.captures.total(), gpu.counts.captures.total()) == (0, 1)


def test_a_learning_rate_that_is_baked_into_the_graph_changes_the_bits(tmp_path, monkeypatch):
    """So the other tests would notice one."""
    expected, step, rates = run(tmp_path / "cpu", {}, "cpu"), Optimizers.step, []

    def step_with_a_float(optimizers, lr):
        rates.append(rates[-1] if torch.cuda.is_current_stream_capturing() else float(lr))
        step(optimizers, rates[-1])

    monkeypatch.setattr(Optimizers, "step", step_with_a_float)
    with simulated_gpu() as gpu:
        assert run(tmp_path / "gpu", {}, "cuda").weights_sha256 != expected.weights_sha256
    assert gpu.counts.replays


@pytest.mark.parametrize("name", ["dqn-vector-rmsprop", "rainbow-masked"])
def test_a_replayed_update_launches_few_kernels_beside_its_graph(tmp_path, name):
    def launches(steps_per_update):
        case = CASES[name]
        settings = case.settings | {"algo.steps_per_update": steps_per_update, "env.clip_rewards": True}  # as on Atari
        with simulated_gpu() as gpu:
            result = train(tmp_path / str(steps_per_update), case.env, case.preset, settings, steps=64, device="cuda")
        return gpu.counts.operators.total(), result.updates

    (few, few_updates), (many, many_updates) = launches(8), launches(2)
    assert (many - few) / (many_updates - few_updates) < 30
