"""The state of the simulated card, and what the host has seen of its work."""

import contextlib
import threading
import warnings

import torch

from tests.simulated_gpu.counts import Counts
from tests.simulated_gpu.streams import Clock, Stream

CUDA = torch.device("cuda", 0)
NAME = "Simulated GPU"
_SYNCHRONIZING = "called a synchronizing CUDA operation"
_UNSEEN_BY_DEBUG_MODE = ("device", "event")  # torch watches only copies and a stream's synchronize


class ThreadState(threading.local):
    def __init__(self, stream):
        self.stream = stream
        self.allocates_on_gpu = False  # for tensors that torch makes from nothing inside a call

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
        self.capture = None  # the one under way
        self.sync_debug_mode = 0  # for the whole process, as in torch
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
        if why not in _UNSEEN_BY_DEBUG_MODE:
            self.check_sync_debug_mode()
        if capture := self.capture:
            capture.check_wait(why == "device" or (clock is None and self.thread.stream.capture is capture))
        self.counts.add("waits", why)
        self.finish(self.thread.stream.clock if clock is None else clock)

    def check_sync_debug_mode(self):
        if self.sync_debug_mode == 2:
            raise RuntimeError(_SYNCHRONIZING)
        if self.sync_debug_mode:
            warnings.warn(_SYNCHRONIZING, stacklevel=1)

    def finish(self, clock):
        with self._lock:
            self.finished.merge(clock)
            for copy in [copy for copy in self.copies if self.finished.has(copy.work)]:
                self.copies.remove(copy)
                copy.finish()
        self.raise_faults()

    @contextlib.contextmanager
    def drawing(self):
        """CUDA has a generator of its own, which seeding the CPU's does not touch."""
        own, host = self.generator, torch.default_generator
        with torch._C._DisableTorchDispatch():
            before = host.get_state()
            host.set_state(own.get_state())
        try:
            yield
        finally:
            with torch._C._DisableTorchDispatch():
                own.set_state(host.get_state())
                host.set_state(before)

    def raise_faults(self):
        if self.faults:
            fault, self.faults = self.faults[0], []
            raise RuntimeError(fault)
