"""The state of the simulated card, and what the host has seen of its work."""

import contextlib
import threading

import torch

from tests.simulated_gpu.counts import Counts
from tests.simulated_gpu.streams import Clock, Stream

CUDA = torch.device("cuda", 0)
NAME = "Simulated GPU"


class ThreadState(threading.local):
    def __init__(self, stream):
        self.stream = stream
        self.allocates_on_gpu = False  # for tensors that torch makes from nothing inside a call
        self.graph_step = None  # set inside a CUDA graph

    @contextlib.contextmanager
    def using(self, **values):
        before = {name: getattr(self, name) for name in values}
        vars(self).update(values)
        try:
            yield
        finally:
            vars(self).update(before)


class Gpu:
    """It computes at once, but is as late as CUDA allows: work is finished only when the host has waited for it."""

    def __init__(self):
        self.streams = []
        self.default_stream = Stream(self)
        self.thread = ThreadState(self.default_stream)
        self.finished = Clock()
        self.copies = []  # non-blocking, and not finished
        self.faults = []  # found where nothing can be raised
        self.generator = torch.Generator()
        self.generator.seed()
        self.graph_step = 0
        self.counts = Counts()
        self.counts_at_backward = []
        self._lock = threading.RLock()

    @property
    def training_counts(self):
        """From the first backward pass to the last, which leaves out a run's start and its final checkpoint."""
        return self.counts_at_backward[-1] - self.counts_at_backward[0]

    def all_work(self):
        return Clock({stream: stream.clock[stream] for stream in self.streams})

    def is_ordered(self, work, before):
        """Whether `work` is sure to end before whatever is next put on the stream `before`."""
        return before.clock.has(work) or self.finished.has(work)

    def wait(self, why, clock=None):
        """Blocks the host, by default for the current stream."""
        self.counts.add("waits", why)
        self.finish(self.thread.stream.clock if clock is None else clock)

    def finish(self, clock):
        with self._lock:
            self.finished.merge(clock)
            for copy in [copy for copy in self.copies if self.finished.has(copy.work)]:
                self.copies.remove(copy)
                copy.finish()
        self.raise_faults()

    def raise_faults(self):
        if self.faults:
            fault, self.faults = self.faults[0], []
            raise RuntimeError(fault)
