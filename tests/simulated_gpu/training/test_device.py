"""Choosing the device, saying which it is, and what the learner may cost it."""

import pytest
import torch

import joyride
from tests.making import lines, resume, status_of, train
from tests.simulated_gpu.cases import CASES, ROUND_STEPS
from tests.simulated_gpu.gpu import NAME
from tests.simulated_gpu.simulation import simulated_gpu

GPU = f"cuda:0 ({NAME})"
PLUGINS = "tests.simulated_gpu.plugins"
IMAGE, VECTOR = "a2c-image-rmsprop", "dqn-vector-rmsprop"


def run(folder, name, settings=None, rounds=2, device="cuda", **flags):
    case = CASES[name]
    settings = case.settings | (settings or {})
    return train(folder, case.env, case.preset, settings, steps=rounds * ROUND_STEPS, device=device, **flags)


def counts_of(folder, name, settings=None, rounds=2):
    with simulated_gpu() as gpu:
        run(folder, name, settings, rounds)
    return gpu.training_counts


@pytest.mark.parametrize(
    ("name", "settings", "asked", "chosen"),
    [
        (IMAGE, {}, "auto", GPU),
        (IMAGE, {}, "cpu", "cpu"),
        (VECTOR, {}, "auto", "cpu"),
        (VECTOR, {"net.hidden": [1024, 512]}, "auto", GPU),
        (VECTOR, {}, "cuda", GPU),
    ],
)
def test_the_device_is_chosen_and_named(gpu, tmp_path, capsys, name, settings, asked, chosen):
    run(tmp_path, name, settings, device=asked, quiet=False)
    assert status_of(tmp_path)["device"] == chosen
    assert f"learning on {chosen}" in "".join(capsys.readouterr())
    assert bool(gpu.counts.operators) == (chosen == GPU)


@pytest.mark.parametrize(("first", "then"), [("cuda", "cpu"), ("cpu", "cuda"), ("cuda", "cuda")])
def test_a_resume_on_another_device_warns(gpu, tmp_path, capsys, first, then):
    run(tmp_path, IMAGE, rounds=1, device=first)
    capsys.readouterr()
    resume(tmp_path, steps=2 * ROUND_STEPS, device=then)
    warnings = [line for line in capsys.readouterr().err.splitlines() if GPU in line and "cpu" in line]
    assert len(warnings) == (first != then)


def test_a_layer_without_a_deterministic_form_names_the_setting(gpu, tmp_path):
    pooling = {"net.encoder": f"{PLUGINS}:adaptive_pooling"}
    with pytest.raises(joyride.InputError, match=r"adaptive_avg_pool2d_backward_cuda.*learner\.deterministic"):
        run(tmp_path / "refused", IMAGE, pooling)
    assert run(tmp_path / "allowed", IMAGE, pooling | {"learner.deterministic": False}).updates == 2


def test_updates_are_deterministic_in_tf32_without_filling_memory_and_torch_is_left_as_it_was(gpu, tmp_path):
    run(tmp_path, IMAGE, loss=f"{PLUGINS}:loss_that_notes_torchs_switches")
    (metrics,) = lines(tmp_path / "metrics.jsonl")
    assert (metrics["deterministic"], metrics["fills"], metrics["tf32"]) == (1, 0, 1)
    assert not torch.backends.cuda.matmul.allow_tf32
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.utils.deterministic.fill_uninitialized_memory


def test_asynchronous_mode_runs(gpu, tmp_path):
    """It never repeats bit for bit, so it cannot be one of the cases."""
    assert run(tmp_path, "impala-image", {"algo.pacing": "asynchronous", "algo.batch_envs": 2}).updates == 4


def test_more_layers_add_no_wait_no_copy_and_no_kernel_of_rmsprop(tmp_path):
    """So weights are exported in one copy."""
    shallow, deep = (counts_of(tmp_path / str(n), IMAGE, {"net.hidden": [16] * n}) for n in (1, 4))
    for kind in ("waits", "uploads", "downloads"):
        assert 0 < shallow.totals()[kind] == deep.totals()[kind], getattr(deep, kind)
    roots = [sum(count for name, count in each.operators.items() if "sqrt" in name) for each in (shallow, deep)]
    assert roots == [1, 1]


def test_a_q_learning_update_adds_one_upload_and_no_wait(tmp_path):
    few, many = (counts_of(tmp_path / str(n), VECTOR, {"algo.steps_per_update": ROUND_STEPS // n}) for n in (2, 8))
    assert many.uploads.total() - few.uploads.total() == 8 - 2, many.uploads
    assert not many.waits


@pytest.mark.parametrize("name", ["ppo-vector-box-icm", "impala-mixed-rewards", "rainbow-masked"])
def test_the_host_sleeps_on_events_and_no_gradient_of_an_index_is_taken(tmp_path, name):
    """A blocking copy spins, and the deterministic gradient of an index sorts."""
    counts = counts_of(tmp_path, name, {"learner.graphs": False}, rounds=3)
    assert {place.split()[-1] for place in counts.waits} == {"event"}
    assert not [operator for operator in counts.operators if "index_put" in operator or "scatter" in operator]


def test_a_planted_host_tensor_stops_the_run(gpu, tmp_path):
    with pytest.raises((joyride.InputError, joyride.RunError), match="on the same device"):
        run(tmp_path, IMAGE, loss=f"{PLUGINS}:loss_with_host_tensor")


def test_a_planted_wait_breaks_the_bound(tmp_path):
    counts = counts_of(tmp_path, IMAGE, {"algo.custom_loss": f"{PLUGINS}:loss_that_waits"})
    assert counts.waits.total() > CASES[IMAGE].waits
    assert any(place.startswith("plugins.py") for place in counts.waits)


def test_too_little_memory_for_an_update_is_refused_before_the_first_step(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**30, 2**33))
    with pytest.raises(joyride.InputError, match=r"an update needs at least 1\.\d GB of GPU memory.* 1\.1 GB free"):
        train(tmp_path / "refused", "pong", "btr", {"algo.minibatch_size": 320}, device="cuda")
    assert not (tmp_path / "refused" / "config.toml").exists()
    assert run(tmp_path / "small", IMAGE).updates == 2
