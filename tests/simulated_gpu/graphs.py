"""torch.cuda.CUDAGraph: a capture notes operators and the addresses they use, and a replay repeats just those."""

import contextlib
import threading
import warnings
import weakref

import torch

from tests.simulated_gpu.copies import start_copy
from tests.simulated_gpu.memory import Allocation, is_on_gpu, scramble, storage_of
from tests.simulated_gpu.nodes import Node, below_torchs_modes
from tests.simulated_gpu.streams import Stream, Work

_PRODUCTS = {"addmm", "baddbmm", "bmm", "linear", "matmul", "mm"}


class Pool:
    """Graphs that share one may use the same addresses."""

    def __init__(self):
        self.allocation = None
        self.captures = []  # weak references, oldest first

    def captures_after(self, capture):
        alive = [each for reference in self.captures if (each := reference())]
        return alive[alive.index(capture) + 1 :]


class Graph:
    def __init__(self, gpu):
        self._gpu = gpu
        self._under_way = self._captured = None

    def capture_begin(self, pool=None, capture_error_mode="global"):
        gpu = self._gpu
        if capture_error_mode not in ("global", "thread_local", "relaxed"):
            raise RuntimeError(f"Unknown capture error mode: {capture_error_mode}")
        if self._captured:
            raise RuntimeError("This CUDAGraph instance already owns a captured graph.")
        if gpu.thread.stream is gpu.default_stream:
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        if gpu.capture:
            raise RuntimeError("only one capture may be underway at a time in the process")
        self._under_way = gpu.capture = Capture(gpu, pool or Pool(), capture_error_mode)
        gpu.check_sync_debug_mode()  # torch 2.13 waits for the default stream here, as it sets up the generator

    def capture_end(self):
        gpu, capture = self._gpu, self._under_way
        if capture is None or gpu.thread.stream is not capture.stream:
            raise RuntimeError("Capture must end on the same stream it began on.")
        self._under_way = gpu.capture = None
        capture.end()
        self._captured = capture

    def replay(self):
        capture = self._successful_capture("replay")
        if self._gpu.thread.stream.capture:
            raise RuntimeError("Cannot prepare for replay during capturing stage.")
        capture.replay()

    def pool(self):
        return self._successful_capture("pool()").pool

    def reset(self):
        if self._captured:  # torch frees it, though other graphs use it too (pytorch/pytorch#193402)
            self._captured.stream.cublas_workspace = object()
        self._captured = None

    __del__ = reset

    def _successful_capture(self, call):
        if self._captured is None:
            raise RuntimeError(f"Called CUDAGraph::{call} without a preceding successful capture.")
        return self._captured


@contextlib.contextmanager
def capturing(gpu, cuda_graph, pool=None, stream=None, capture_error_mode="global"):
    """torch.cuda.graph."""
    torch.cuda.synchronize()
    with stream or Stream(gpu):
        cuda_graph.capture_begin(pool, capture_error_mode)
        try:
            yield
        finally:
            cuda_graph.capture_end()


class Capture:
    def __init__(self, gpu, pool, error_mode):
        self._gpu, self.pool, self.stream = gpu, pool, gpu.thread.stream
        self._error_mode, self._thread = error_mode, threading.current_thread()
        self._is_valid = True
        self._clocks_before = {}  # of the streams that take part
        self._nodes = []
        self._cublas_workspace = None
        self._copies = []  # between the GPU and pinned memory
        self._own = {}  # storages by id
        self._pinned = []
        self._outside = {}  # by the id of their storage
        self.backward_passes = 0
        self.add_stream(self.stream)

    def add_stream(self, stream):
        self._clocks_before.setdefault(stream, stream.clock.copy())
        stream.capture = self

    def fail(self, why):
        self._is_valid = False
        raise RuntimeError(f"CUDA error: {why}")

    def check_valid(self):
        if not self._is_valid:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    def check_wait(self, is_for_captured_work):
        is_own_thread = threading.current_thread() is self._thread
        forbids_any = self._error_mode == "global" or (self._error_mode == "thread_local" and is_own_thread)
        if is_for_captured_work or forbids_any:
            self.fail("operation not permitted when stream is capturing")

    def own(self, tensor):
        """Memory that is allocated during a capture lives as long as the graph."""
        storage = storage_of(tensor)
        self._own[id(storage)] = storage

    def keep_pinned(self, tensor):
        """As `own`, but what the host wrote there stays."""
        self._pinned.append(storage_of(tensor))

    def owns(self, tensor):
        return id(storage_of(tensor)) in self._own

    def note_use(self, tensor, writes):
        if self.owns(tensor) or not tensor.numel():
            return
        key = id(storage_of(tensor))
        if key in self._outside and self._outside[key].storage() is None:  # freed, and its id was given out again
            self._outside[object()] = self._outside.pop(key)
        memory = self._outside.setdefault(key, _OutsideMemory(tensor))
        memory.tensors.append(weakref.ref(tensor))
        memory.is_written |= writes

    def add_node(self, operator, arguments, options, results):
        if operator.overloadpacket.__name__ in _PRODUCTS:
            self._cublas_workspace = self.stream.cublas_workspace
        self._nodes.append(Node(self._gpu, operator, arguments, options, results, self.owns))

    def add_copy(self, host, is_upload):
        geometry = host.dtype, host.storage_offset(), host.shape, host.stride()
        self._copies.append((weakref.ref(storage_of(host)), geometry, is_upload))

    def end(self):
        is_joined = all(self.stream.clock.has(Work(each, each.clock[each])) for each in self._clocks_before)
        for stream, clock in self._clocks_before.items():
            stream.clock, stream.capture = clock, None
        self.scramble()
        self.check_valid()
        if not is_joined:
            self.fail("capturing stream has unjoined work")
        if not self._nodes:
            warnings.warn("The CUDA Graph is empty: it may have been captured on the wrong stream.", stacklevel=1)
        self.pool.captures.append(weakref.ref(self))
        self._gpu.counts.add("captures", "graph")

    def scramble(self):
        for storage in self._own.values():
            scramble(storage)

    def replay(self):
        gpu = self._gpu
        gpu.raise_faults()
        work = gpu.thread.stream.enqueue()
        with below_torchs_modes():
            self._use_memory(work)
            for node in self._nodes:
                node.run()
            for storage, (dtype, *place), is_upload in self._copies:
                start_copy(gpu, work, torch.empty(0, dtype=dtype).set_(storage(), *place), is_upload)
        for later in self.pool.captures_after(self):  # their memory may be what this graph's temporaries had freed
            later.scramble()
        gpu.counts.add("replays", "graph")
        for _ in range(self.backward_passes):
            gpu.counts_at_backward.append(gpu.counts.copy())

    def _use_memory(self, work):
        if self._cublas_workspace not in (None, self.stream.cublas_workspace):
            raise RuntimeError("a replay uses the cuBLAS workspace that was freed with another graph of its stream")
        for memory in self._outside.values():
            memory.use(work)
        self.pool.allocation = self.pool.allocation or Allocation(self._gpu, work)
        own = [storage.allocation for storage in self._own.values() if hasattr(storage, "allocation")]
        for allocation in [self.pool.allocation, *own]:
            allocation.recorded_streams.add(work.stream)  # a pool is not handed back while its graph runs
            allocation.use("a replay", work, writes=True)


class _OutsideMemory:
    """A graph knows only its address, and does not keep it alive."""

    def __init__(self, tensor):
        self.storage = weakref.ref(storage_of(tensor))
        self.tensors = []  # weak references
        self.is_written = False
        self._address = storage_of(tensor).data_ptr()
        self._name = f"{'a tensor' if is_on_gpu(tensor) else 'a pinned buffer'} of shape {list(tensor.shape)}"

    def use(self, work):
        storage = self.storage()
        if storage is None or storage.data_ptr() != self._address:
            raise RuntimeError(f"a replay uses {self._name} that was freed after the capture")
        tensors = [tensor for reference in self.tensors if (tensor := reference()) is not None]
        if any(storage_of(tensor) is not storage for tensor in tensors):
            raise RuntimeError(f"a replay uses the old address of {self._name} that was rebound after the capture")
        if hasattr(storage, "allocation"):
            storage.allocation.use("a replay", work, self.is_written)
