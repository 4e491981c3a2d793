"""Where memory lies, and who may touch it when. Notes are kept on a tensor's storage, so its views share them."""

import ctypes

import torch
from torch import Tensor


class Allocation:
    """A block of GPU memory."""

    def __init__(self, gpu, work):
        self._gpu, self._owner = gpu, work.stream
        self._last_write, self._last_uses = work, {}
        self.recorded_streams = {work.stream}

    def use(self, name, work, writes):
        gpu = self._gpu
        if not gpu.is_ordered(self._last_write, before=work.stream):
            raise RuntimeError(f"{name} uses memory that another stream may still be writing")
        if writes:
            if not all(gpu.is_ordered(use, before=work.stream) for use in self._last_uses.values()):
                raise RuntimeError(f"{name} writes memory that another stream may still be reading")
            self._last_write = work
        self._last_uses[work.stream] = work

    def __del__(self):
        """The caching allocator hands the block straight back to the stream that allocated it."""
        for stream, use in self._last_uses.items():
            if stream not in self.recorded_streams and not self._gpu.is_ordered(use, before=self._owner):
                self._gpu.faults.append("memory was freed while another stream may still use it; call record_stream")


def allocation_of(tensor):
    """None for host memory."""
    return getattr(storage_of(tensor), "allocation", None)


def allocate(gpu, tensor, work):
    storage_of(tensor).allocation = Allocation(gpu, work)


def is_on_gpu(tensor):
    return allocation_of(tensor) is not None


def pin(tensor):
    storage_of(tensor).pinned = True
    return tensor


def is_pinned(tensor):
    return hasattr(storage_of(tensor), "pinned")


def scramble(storage):
    """Sets every bit: NaN as a float, -1 as an integer."""
    ctypes.memset(storage.data_ptr(), 0xFF, storage.nbytes())


def storage_of(tensor):
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):  # as under torch.func.grad
        tensor = torch._C._functorch.get_unwrapped(tensor)
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def tensors_in(values):
    if isinstance(values, Tensor):
        return [values]
    if isinstance(values, list | tuple):
        return [tensor for value in values for tensor in tensors_in(value)]
    return []
