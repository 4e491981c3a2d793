import os
import subprocess
import sys
import time

import pytest

from joyride.runtime import cpu_share, run
from tests.making import train

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells, and torch's OpenMP may be another")


@pytest.fixture
def crowded_core():
    """This thread shares one core with four busy processes."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    others = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(4)]
    yield
    os.sched_setaffinity(0, cores)
    for process in others:
        process.kill()
        process.wait()


def test_only_a_loop_that_wants_the_cpu_is_short_of_it(crowded_core):
    share = cpu_share.CpuShare(window_seconds=0.5)
    time.sleep(0.5)
    assert share.shortage() is None
    started = time.monotonic()
    while not (shortage := share.shortage()):
        assert time.monotonic() - started < 10
    assert int(shortage.split()[3].removesuffix("%")) < 30


def test_a_run_says_so_once(tmp_path, monkeypatch, capsys):
    waits = iter(range(0, 10**6, 3))
    monkeypatch.setattr(cpu_share, "_running_and_waiting", lambda: ((waited := next(waits)) / 3, waited))
    monkeypatch.setattr(run, "CpuShare", lambda: cpu_share.CpuShare(window_seconds=0))
    train(tmp_path, "CartPole-v1", "a2c", steps=400)
    assert capsys.readouterr().err.count("the learner gets 25% of the CPU time") == 1


@pytest.mark.parametrize(("given", "spins"), [({}, "2000"), ({"OMP_WAIT_POLICY": "PASSIVE"}, "0")])
def test_torchs_threads_spin_briefly_unless_the_user_has_chosen(given, spins):
    plain = {key: value for key, value in os.environ.items() if "OMP_" not in key}
    code = "import joyride; joyride.train; import torch"
    env = plain | given | {"OMP_DISPLAY_ENV": "VERBOSE"}
    shown = subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, check=True).stderr
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown
