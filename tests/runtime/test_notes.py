"""How cores are shared out, and what a run says of its hardware."""

import pytest

from joyride.config import presets
from joyride.core import machine
from joyride.runtime.cores import local_actor_count
from joyride.runtime.notes import idle_hardware
from tests.making import config_for, status_of, train


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(presets, "usable_cpus", lambda: 16)


@pytest.mark.parametrize(
    ("preset", "cuda", "actors"),
    [("impala", False, 8), ("impala", True, 14), ("apex", True, 14), ("ppo-gpu", True, 16), ("ppo", True, 2)],
)
def test_a_gpu_learner_leaves_all_but_two_cores_to_actors(preset, cuda, actors):
    assert local_actor_count(config_for("pong", preset), 16, cuda) == actors


def test_a_learner_that_is_told_to_use_a_gpu_gets_two_threads():
    assert config_for("pong", "impala", {"layout.device": "cuda"}).learner.threads == 2


def test_idle_cores_are_named_with_what_helps():
    on_cpu, on_gpu = (idle_hardware(config_for("pong", "ppo"), 16, cuda) for cuda in (False, True))
    assert "2 of 16 cores" in on_cpu
    assert "env.group_size" in on_cpu
    assert "ppo-gpu" in on_gpu
    assert "algo.policy_lag=1" in on_gpu
    assert "1 of 16 cores" in idle_hardware(config_for("pong", "rainbow"), 16, cuda=True)


@pytest.mark.parametrize(
    ("preset", "given", "cpus"), [("ppo-gpu", {}, 16), ("ppo", {}, 4), ("ppo", {"layout.actors": 0}, 16)]
)
def test_nothing_is_said_of_a_busy_machine_or_a_chosen_actor_count(preset, given, cpus):
    assert idle_hardware(config_for("pong", preset, given), cpus, cuda=True) is None


@pytest.mark.parametrize(
    ("device", "visible", "warns"), [("auto", "0", True), ("auto", "", False), ("cpu", "0", False)]
)
def test_a_gpu_that_torch_cannot_use_is_named_unless_the_cpu_was_chosen(
    tmp_path, monkeypatch, capsys, device, visible, warns
):
    monkeypatch.setattr(machine, "has_nvidia_driver", lambda: True)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    train(tmp_path, "CartPole-v1", None, {"algo.rollout_steps": 4}, steps=1, device=device, quiet=False)
    said = capsys.readouterr()
    assert ("NVIDIA GPU that torch cannot use" in said.err) == warns
    assert "learning on cpu" in said.out
    assert status_of(tmp_path)["device"] == "cpu"
