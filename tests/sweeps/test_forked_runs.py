"""A run that a sweep forks is as one that starts on its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import joyride
from tests.making import status_of

NOTING = """
import atexit, json, os, random, sys
import gymnasium, numpy, torch

with open(f"{{os.getpid()}}.drawn", "w") as file:
    json.dump([random.random(), numpy.random.random(), torch.rand(()).item()], file)
atexit.register(os.rename, f"{{os.getpid()}}.drawn", f"{{os.getpid()}}.note")

def make():
    if "train" in sys.argv:  # a run, and not the sweep
        {in_a_run}
    return gymnasium.make("CartPole-v1")
"""


def sweep(launcher, folder, in_a_run, expected=0):
    (folder / "noting.py").write_text(NOTING.format(in_a_run=in_a_run))
    arguments = ["noting:make", "--seeds", "0-1", "--steps", "512", "--jobs", "1", "--out", "out"]
    return launcher.run("sweep", *arguments, expected=expected)


def test_runs_draw_their_own_unseeded_numbers_and_exit_in_order(launcher, tmp_path):
    command = sweep(launcher, tmp_path, "pass")
    pids = [status_of(run)["processes"][0]["pid"] for run in tmp_path.glob("out/*-seed?")]
    first, second = (json.loads((tmp_path / f"{pid}.note").read_text()) for pid in pids)
    assert all(one != other for one, other in zip(first, second, strict=True))
    assert command.leaves_no_process()


@pytest.mark.parametrize(("ending", "cause"), [("os._exit(7)", "exit status 7"), ("os.abort()", "killed by signal 6")])
def test_the_sweep_learns_how_a_run_ended(launcher, tmp_path, ending, cause):
    assert sweep(launcher, tmp_path, ending, expected=1).stderr.count(cause) == 2


def test_a_forked_run_has_its_threads_and_the_weights_of_a_single_run(tmp_path):
    settings = {"learner.threads": 2, "net.hidden": [512, 512]}
    (forked,) = joyride.sweep("CartPole-v1", steps=512, settings=settings, out=tmp_path / "out", quiet=True)
    single = joyride.train("CartPole-v1", steps=512, settings=settings, run_dir=tmp_path / "one", quiet=True)
    weights = [joyride.load(Path(run.run_dir)).network.state_dict() for run in (forked, single)]
    assert all(weights[0][name].equal(tensor) for name, tensor in weights[1].items())


def test_what_is_imported_before_the_fork_leaves_cuda_alone():
    """A fork cannot use CUDA once its parent has, if only to ask for a GPU."""
    program = "import torch; torch.cuda.is_available = torch.cuda.device_count = torch.cuda._lazy_init = None; "
    subprocess.run([sys.executable, "-c", program + "import joyride.runtime.launch, joyride.app.api"], check=True)
