"""How cores are shared out, and what a run says of its hardware."""

import pytest

from joyride.cluster.cores import cpus_of_each, env_worker_count, learner_cores, local_actor_count
from joyride.config import presets
from joyride.core import machine
from joyride.runtime.messages import idle_hardware
from joyride.sweeps.machine import runs_that_fit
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


def processes(preset, cpus, step_seconds=300e-6, given=None):
    """The actors, and the stepping processes of each."""
    config = config_for("pong", preset, given)
    actors = local_actor_count(config, cpus, cuda=False)
    cores = (cpus - learner_cores(config, cuda=False)) // actors
    return actors, env_worker_count(config, actors, cores, lambda: step_seconds)


@pytest.mark.parametrize(("preset", "expected"), [("dqn", (1, 4)), ("a2c", (2, 8)), ("ppo", (2, 4)), ("der", (1, 0))])
def test_by_default_each_environment_gets_a_core(preset, expected):
    assert processes(preset, 16) == expected


def test_no_stepping_process_is_added_that_would_not_shorten_the_step():
    assert processes("a2c", 14) == (2, 4)  # one of seven would still have two environments


@pytest.mark.parametrize(
    "case",
    [
        {"cpus": 2},
        {"cpus": 16, "step_seconds": 10e-6, "given": {"env.count": 512, "env.group_size": 256}},
        {"cpus": 16, "given": {"layout.actors": 0}},
        {"cpus": 16, "given": {"steps": 2000}},
    ],
    ids=["a full machine", "a cheap step", "one process", "a short run"],
)
def test_by_default_there_is_no_stepping_process_for(case):
    assert processes("a2c", **case)[1] == 0


def test_stepping_processes_that_are_asked_for_take_the_place_of_actors_and_of_a_sweeps_jobs():
    assert processes("ppo-gpu", 16, given={"layout.env_workers": 4}) == (2, 4)
    assert processes("dqn", 2, given={"layout.env_workers": 9}) == (1, 4)
    config = config_for("pong", "ppo", {"layout.actors": 0, "layout.env_workers": 4, "learner.threads": 1})
    assert runs_that_fit(config, 16, 10**12) == 4


def test_an_actors_cpus_lie_on_one_node():
    assert [cpus_of_each(actors, [10, 10, 3]) for actors in (1, 2, 3, 5, 24)] == [10, 10, 5, 3, 0]


def test_a_learner_that_is_told_to_use_a_gpu_gets_two_threads():
    assert config_for("pong", "impala", {"layout.device": "cuda"}).learner.threads == 2


def test_idle_cores_are_named_with_what_helps():
    on_cpu, on_gpu = (idle_hardware(config_for("pong", "ppo"), 16, cuda, 0) for cuda in (False, True))
    assert "2 of 16 cores" in on_cpu
    assert "env.group_size" in on_cpu
    assert "ppo-gpu" in on_gpu
    assert "algo.policy_lag=1" in on_gpu
    assert "1 of 16 cores" in idle_hardware(config_for("pong", "rainbow"), 16, cuda=True, env_workers=0)


def test_stepping_processes_count_as_busy_cores():
    assert idle_hardware(config_for("pong", "a2c"), 16, cuda=False, env_workers=8) is None
    note = idle_hardware(config_for("pong", "ppo"), 64, cuda=False, env_workers=4)
    assert "8 of 64 cores" in note
    assert "env.group_size" not in note


@pytest.mark.parametrize(
    ("preset", "given", "cpus"), [("ppo-gpu", {}, 16), ("ppo", {}, 4), ("ppo", {"layout.actors": 0}, 16)]
)
def test_nothing_is_said_of_a_busy_machine_or_a_chosen_actor_count(preset, given, cpus):
    assert idle_hardware(config_for("pong", preset, given), cpus, cuda=True, env_workers=0) is None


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
