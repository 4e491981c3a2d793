"""Copies between the host and the GPU. Only a non-blocking one with pinned memory lets the host go on."""

import ctypes

import numpy as np

from tests.simulated_gpu.memory import is_on_gpu, storage_of, tensors_in


def crossings(destinations, sources):
    """For each copy that leaves or enters the GPU: its host tensor, and whether it is an upload."""
    for destination, source in zip(tensors_in(destinations), tensors_in(sources), strict=True):
        if is_on_gpu(destination) != is_on_gpu(source):
            yield (source, True) if is_on_gpu(destination) else (destination, False)


def start_copy(gpu, work, host, is_upload):
    gpu.counts.add("uploads" if is_upload else "downloads", "non-blocking")
    if host.numel():
        gpu.copies.append(Upload(gpu, work, host) if is_upload else Download(work, host))


class Upload:
    """Compares the bytes, since a write through NumPy cannot be seen."""

    def __init__(self, gpu, work, source):
        self._gpu, self.work = gpu, work
        self._storage, self._source = storage_of(source), _bytes_of(source)
        self._sent = self._source.copy()

    def finish(self):
        if not np.array_equal(self._source, self._sent):
            self._gpu.faults.append("pinned memory was overwritten while a non-blocking upload may still read it")


class Download:
    """Until it is finished, every bit of the destination is set: NaN as a float, -1 as an integer."""

    def __init__(self, work, destination):
        self.work = work
        self._storage, self._destination = storage_of(destination), _bytes_of(destination)
        self._arriving = self._destination.copy()
        self._destination[...] = 0xFF

    def finish(self):
        self._destination[...] = self._arriving


def _bytes_of(tensor):
    """A view [*shape, item size], which does not keep the storage alive."""
    storage, size = storage_of(tensor), tensor.element_size()
    memory = (ctypes.c_uint8 * storage.nbytes()).from_address(storage.data_ptr())
    strides = (*(stride * size for stride in tensor.stride()), 1)
    return np.ndarray((*tensor.shape, size), np.uint8, memory, tensor.storage_offset() * size, strides)
