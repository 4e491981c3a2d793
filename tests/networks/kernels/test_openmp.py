import sys
import threading

import psutil
import pytest
import torch

from joyride.networks.kernels.openmp import map_on_torch_threads, release_torch_threads
from joyride.networks.torch_state import torch_threads
from tests.processes import wait_until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="torch's OpenMP may be another one")


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_come_in_order(threads):
    with torch_threads(threads):
        assert map_on_torch_threads(str, range(4)) == ["0", "1", "2", "3"]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_errors_reach_the_caller(error):
    def fail(_):
        raise error

    with torch_threads(2), pytest.raises(error):
        map_on_torch_threads(fail, range(2))


@on_linux
def test_work_runs_at_once_on_threads_that_rest_and_come_back():
    together = threading.Barrier(2, timeout=30)

    def meet(_):
        together.wait()
        return threading.get_native_id()

    with torch_threads(2):
        for _ in range(2):
            (worker,) = set(map_on_torch_threads(meet, range(2))) - {threading.get_native_id()}
            assert worker in thread_ids()
            release_torch_threads()
            wait_until(lambda worker=worker: worker not in thread_ids(), "the thread to end")
        assert torch.ones(10**6).sum() == 10**6


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}
