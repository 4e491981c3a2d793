"""The learner on each device. `make gpu` runs the cases that are marked gpu."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.speed.learner import config_of, rounds_of
from tests.making import train

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
PRESETS = ["ppo-fast", "a2c", "rainbow"]
SMALL = {"env.count": 4, "env.size": 42, "algo.rollout_steps": 4, "net.hidden": 32, "learner.threads": 1}


def learn(preset, device, given=None, rounds=1):
    context, learn_round = rounds_of(config_of(preset, SMALL | {"layout.device": device} | (given or {})))
    return context, [learn_round(index) for index in range(rounds)][-1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("preset", PRESETS)
def test_bfloat16_is_close_to_float32_and_trains_every_parameter(preset, device):
    context, metrics = learn(preset, device, {"learner.bfloat16": True})
    exact = learn(preset, device)[1]["loss"]
    assert metrics["loss"] != exact
    assert metrics["loss"] == pytest.approx(exact, rel=0.05)
    assert all(parameter.grad.any() and parameter.dtype == torch.float32 for parameter in context.network.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("preset", PRESETS)
def test_cuda_repeats_itself_agrees_with_the_cpu_and_its_state_moves_there(preset):
    (context, metrics), (on_cpu, expected) = learn(preset, "cuda"), learn(preset, "cpu")
    assert next(context.network.parameters()).is_cuda
    assert metrics["loss"] == pytest.approx(expected["loss"], rel=0.01)
    assert context.weights(0).sha256() == learn(preset, "cuda")[0].weights(0).sha256()
    on_cpu.load_state_dict(context.state_dict())
    assert on_cpu.weights(0).sha256() == context.weights(0).sha256()


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("encoder", "warnings"), [("Jittery", 0), ("Waiting", 1), ("DrawingOnTheHost", 1), ("Synchronizing", 1)]
)
def test_a_capture_that_works_or_fails_gives_the_bits_of_eager_steps(tmp_path, capsys, encoder, warnings):
    def weights(graphs):
        settings = {"net.encoder": f"tests.simulated_gpu.plugins:{encoder}", "learner.graphs": graphs}
        flags = {"device": "cuda", "actor_device": "cuda", "steps": 2048}
        return train(tmp_path / str(graphs), "CartPole-v1", "ppo", settings, **flags).weights_sha256

    assert weights(graphs=True) == weights(graphs=False)
    assert capsys.readouterr().err.count("without a CUDA graph") == 2 * warnings  # of the update and the policy


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("preset", ["ppo-fast", "rainbow"])
def test_compiled_updates_are_the_eager_ones_and_schedules_compile_nothing_anew(preset, device):
    falling = {"start": 0.2, "end": 0.01, "over_steps": 64}
    given = {"algo.clip": falling, "algo.entropy_weight": falling} if preset == "ppo-fast" else {}
    given |= {"algo.optimizer": "rmsprop"}  # whose steps, unlike Adam's, do not magnify a rounding error
    torch.compiler.reset()
    graphs = torch._dynamo.utils.counters["stats"]
    graphs.clear()
    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled, metrics = learn(preset, device, given | {"learner.compile": True}, rounds=4)
    eager, expected = learn(preset, device, given, rounds=4)
    assert graphs["unique_graphs"] == (2 if preset == "ppo-fast" else 1)
    tolerance = 1e-4 if device == "cpu" else 1e-2  # convolutions on CUDA round to TF32
    assert metrics == pytest.approx(expected, rel=tolerance, abs=1e-6)
    ours, theirs = (torch.cat([p.grad.flatten() for p in each.network.parameters()]) for each in (compiled, eager))
    assert (ours - theirs).norm() < tolerance * theirs.norm()


class Waits(TorchDispatchMode):
    """Counts the operations for which a host would have to wait for a GPU, since it needs their values."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.count += bool({torch.Tag.data_dependent_output} & set(operation.tags)) or "nonzero" in operation.name()
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize("preset", ["ppo-fast", "rainbow"])
def test_more_updates_in_a_round_add_no_wait_for_the_device(preset, monkeypatch):
    def waits(updates):
        # Replay reads priorities on a thread of its own. The delay keeps this source from reading them at all.
        q_learning = {"algo.steps_per_update": 16 / updates, "replay.priority_delay_updates": 8}
        given = {"algo.epochs": updates} if preset == "ppo-fast" else q_learning
        context, learn_round = rounds_of(
            config_of(preset, SMALL | given | {"layout.device": "cpu", "net.kernels": False})
        )
        with Waits() as mode, monkeypatch.context() as patch:
            for name in ("numpy", "tolist"):
                patch.setattr(torch.Tensor, name, counted(getattr(torch.Tensor, name), mode))
            learn_round(0)
        assert context.updates == updates
        return mode.count

    assert 0 < waits(1) == waits(4)


def counted(method, mode):
    def counting(tensor):
        mode.count += 1
        return method(tensor)

    return counting
