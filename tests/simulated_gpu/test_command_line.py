"""The GPU preset from the command line: the learner on the simulated GPU, and real Ray actors on the CPU."""

import json
import sys

from tests.making import as_flags
from tests.simulated_gpu.gpu import NAME

TINY = {"env.count": 4, "env.group_size": 2, "algo.rollout_steps": 8, "algo.minibatch_size": 16, "algo.epochs": 1}
QUICK = {"eval.every_steps": 0, "learner.threads": 1}


def test_ppo_gpu_trains_on_pong(launcher, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.processes.JOYRIDE", [sys.executable, "-m", "tests.simulated_gpu"])
    budget = "--steps", 96, "--actors", 1, "--run-dir", tmp_path / "run", *as_flags(TINY | QUICK)
    command = launcher.run("train", "pong", "--preset", "ppo-gpu", "--device", "cuda", *budget)

    status = command.status()
    assert (status["state"], status["updates"], status["device"]) == ("finished", 6, f"cuda:0 ({NAME})")
    assert status["device"] in command.stdout + command.stderr
    assert (tmp_path / "run" / "final.safetensors").exists()
    counts = json.loads(command.stderr.rpartition("simulated GPU: ")[2].splitlines()[0])
    assert min(counts[kind] for kind in ("waits", "uploads", "downloads", "operators")) > 0
