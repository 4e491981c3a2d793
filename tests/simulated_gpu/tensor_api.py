"""Sees every Python call on a tensor: says where it lies, and turns `device="cuda"` into simulated memory."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.simulated_gpu.gpu import CUDA
from tests.simulated_gpu.memory import is_on_gpu, is_pinned, pin, tensors_in

_ANSWERS = {"device": CUDA, "is_cuda": True, "is_cpu": False, "get_device": 0}
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}


class TensorApi(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self._gpu = gpu

    def __torch_function__(self, function, types, arguments=(), options=None):
        options = dict(options or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        tensor = arguments[0] if arguments and isinstance(arguments[0], Tensor) else None
        on_gpu = tensor is not None and is_on_gpu(tensor)
        match name:
            case "_parse_to":
                return function(*arguments, **options)
            case "to":
                return self._to(*arguments, **options)
            case "cpu":
                return self._to(tensor, "cpu", **options)
            case "cuda":
                return self._to(tensor, CUDA, non_blocking=options.get("non_blocking", False))
            case "type_as":
                return self._to(*arguments)
            case "is_pinned":
                return is_pinned(tensor)
            case "pin_memory" if on_gpu:
                raise RuntimeError("cannot pin a CUDA tensor: only dense CPU tensors can be pinned")
            case "pin_memory":
                return tensor if is_pinned(tensor) else self._pin(tensor.clone())
            case _ if on_gpu and name in _ANSWERS:
                return _ANSWERS[name]
            case "numpy" if on_gpu and options.get("force"):
                return self._to(tensor.detach(), "cpu").numpy()
            case "numpy" | "__array__" | "__dlpack__" if on_gpu:
                raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
            case "tolist" if on_gpu:
                return self._to(tensor.detach(), "cpu").tolist()
            case "__deepcopy__" if on_gpu:
                return tensor.detach().clone().requires_grad_(tensor.requires_grad)
            case "one_hot" if on_gpu and (classes := [*arguments[1:], *options.values(), -1][0]) > 0:
                # On the CPU it would read the values to check them, which would count as a wait.
                return tensor.new_zeros(*tensor.shape, classes).scatter_(-1, tensor[..., None], 1)
            case "backward" | "grad" if function.__name__ != "__get__":
                self._count_backward_pass()
        return self._call(function, name, arguments, options)

    def _count_backward_pass(self):
        gpu = self._gpu
        if capture := gpu.thread.stream.capture:
            capture.backward_passes += 1
        else:
            gpu.counts_at_backward.append(gpu.counts.copy())

    def _pin(self, tensor):
        if capture := self._gpu.thread.stream.capture:
            capture.keep_pinned(tensor)
        return pin(tensor)

    def _call(self, function, name, arguments, options):
        inputs = tensors_in([*arguments, *options.values()])
        wants_gpu = any(map(is_on_gpu, inputs))
        if (device := options.get("device")) is not None and (wants_gpu := _is_cuda(device)):
            options["device"] = "cpu"
        wants_pinning = options.pop("pin_memory", False)
        if (name.endswith("_like") or name.startswith("new_")) and inputs and wants_gpu != is_on_gpu(inputs[0]):
            arguments = self._empty_like(inputs[0], wants_gpu), *arguments[1:]  # as results follow their inputs
        with self._gpu.thread.using(allocates_on_gpu=wants_gpu and name not in _FROM_DATA):
            result = function(*arguments, **options)
        if name in _FROM_DATA:
            result = self._to(result, CUDA if wants_gpu else "cpu")
        return self._pin(result) if wants_pinning else result

    def _to(self, tensor, *arguments, copy=False, **options):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **options)
        if arguments and isinstance(arguments[0], Tensor):
            to_gpu = is_on_gpu(arguments[0])
        else:
            to_gpu = is_on_gpu(tensor) if device is None else _is_cuda(device)
        dtype, layout = dtype or tensor.dtype, layout or torch.preserve_format
        if to_gpu == is_on_gpu(tensor):
            return tensor.to(dtype, copy=copy, memory_format=layout)
        moved = self._empty_like(tensor, to_gpu, dtype, layout)
        if non_blocking and not to_gpu:
            self._pin(moved)  # as torch does
        moved.copy_(tensor, non_blocking)
        if moved.grad_fn:  # the gradient goes back the way the tensor came
            back = "cpu" if to_gpu else CUDA
            moved.grad_fn.register_hook(lambda gradients, _: (None, self._to(gradients[1], back)))
        return moved

    def _empty_like(self, tensor, on_gpu, dtype=None, layout=torch.preserve_format):
        with torch._C._DisableTorchDispatch():
            like = torch.empty_like(tensor, dtype=dtype, memory_format=layout)
        with self._gpu.thread.using(allocates_on_gpu=on_gpu):
            return torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)


def _is_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"
