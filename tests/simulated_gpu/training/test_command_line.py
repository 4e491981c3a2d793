"""The GPU preset from the command line: with a real Ray actor on the CPU, and with the policy on the GPU too."""

import json

import pytest

from tests.making import as_flags
from tests.simulated_gpu.gpu import NAME

TINY = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8, "algo.minibatch_size": 16, "algo.epochs": 1}
QUICK = {"eval.every_steps": 0, "learner.threads": 1}


@pytest.mark.parametrize(
    ("layout", "replays"), [(["--actors", 1], 4), (["--actor-device", "cuda", "--env-workers", 2], 4 + 2 * 22)]
)
def test_ppo_gpu_trains_on_pong(launcher, tmp_path, layout, replays):
    budget = "--steps", 96, *layout, "--run-dir", tmp_path / "run", *as_flags(TINY | QUICK)
    flags = "--preset", "ppo-gpu", "--device", "cuda"
    command = launcher.run("train", "pong", *flags, *budget, module="tests.simulated_gpu")

    status = command.status()
    assert (status["state"], status["updates"], status["device"]) == ("finished", 6, f"cuda:0 ({NAME})")
    assert status["device"] in command.stdout + command.stderr
    assert (tmp_path / "run" / "final.safetensors").exists()
    counts = json.loads(command.stderr.rpartition("simulated GPU: ")[2].splitlines()[0])
    assert counts["replays"] == replays  # all updates and passes but the first two of each graph
