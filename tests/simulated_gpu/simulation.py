"""A simulated GPU: code takes its real CUDA branches, and computes with the CPU's arithmetic under CUDA's rules.

    with simulated_gpu() as gpu:
        joyride.train("pong", device="cuda", actors=0)
    print(gpu.counts)

Only torch is patched. There is one card, with no NCCL, and nothing here shows speed, memory use or CUDA's rounding.
test_rules.py and test_capture.py have an example of each rule.
"""

import contextlib
import importlib
import threading
from unittest import mock

import torch

from tests.simulated_gpu import cuda_api
from tests.simulated_gpu.gpu import Gpu
from tests.simulated_gpu.operators import Operators
from tests.simulated_gpu.tensor_api import TensorApi


@contextlib.contextmanager
def simulated_gpu():
    importlib.import_module("torch._dynamo")  # on import it looks for a GPU, and must not remember this one
    gpu = Gpu()
    with (
        cuda_api.patched(gpu),
        mock.patch.object(torch, "compile", _uncompiled),
        _in_new_threads_too(gpu),
        TensorApi(gpu),
        Operators(gpu),
    ):
        yield gpu
    gpu.finish(gpu.all_work())


def _uncompiled(function=None, **_):
    return _uncompiled if function is None else function


def _in_new_threads_too(gpu):
    """torch's modes hold for one thread only."""
    start = threading.Thread.start

    def start_simulated(thread):
        run = thread.run

        def run_simulated():
            with TensorApi(gpu), Operators(gpu):
                run()

        thread.run = run_simulated
        start(thread)

    return mock.patch.object(threading.Thread, "start", start_simulated)
