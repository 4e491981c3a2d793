"""One operator of a CUDA graph, with its scalars and its addresses fixed."""

import contextlib

import torch
from torch import Tensor

from tests.simulated_gpu.memory import is_on_gpu, storage_of, tensors_in


@contextlib.contextmanager
def below_torchs_modes():
    """Where kernels run: out of sight of autograd, autocast and the simulation."""
    with (
        torch._C.DisableTorchFunction(),
        torch._C._DisableTorchDispatch(),
        torch._C._AutoDispatchBelowADInplaceOrView(),
        torch._C._DisableAutocast(),
    ):
        yield


class Node:
    def __init__(self, gpu, operator, arguments, options, results, is_owned):
        """`results` has the operator's new tensors, by their place among all that it returns."""
        self._gpu, self._operator, self._is_owned = gpu, operator, is_owned
        self._is_copy = operator.overloadpacket.__name__ in ("copy_", "_foreach_copy_")
        self._is_random = torch.Tag.nondeterministic_seeded in operator.tags
        self._grad_mode = torch.is_grad_enabled()  # the CPU's LSTM keeps its workspace only then
        self._arguments = self._fixed(arguments)
        self._options = {name: self._fixed(value) for name, value in options.items()}
        self._results = {place: self._fixed(tensor) for place, tensor in results.items()}
        del self._is_owned  # or the graph would be in a cycle, and outlive its last reference

    def run(self):
        drawing = self._gpu.drawing() if self._is_random else contextlib.nullcontext()
        with torch.set_grad_enabled(self._grad_mode), drawing:
            results = tensors_in(self._operator(*self._arguments, **self._options))
        for place, tensor in self._results.items():
            tensor.copy_(results[place])

    def _fixed(self, value):
        if isinstance(value, list | tuple):
            return [self._fixed(each) for each in value]
        if not isinstance(value, Tensor):
            return value
        if not is_on_gpu(value) and not self._is_copy:
            return value.clone()  # a kernel gets a host scalar by value
        storage = storage_of(value)
        if not self._is_owned(value):
            storage = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), value.device, storage.nbytes())
        alias = torch.empty(0, dtype=value.dtype).set_(storage, value.storage_offset(), value.shape, value.stride())
        return alias.requires_grad_(value.requires_grad)  # matmul picks its kernel by this
