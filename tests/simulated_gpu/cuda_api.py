"""torch.cuda for one simulated card, and the few other functions of torch that tell devices apart."""

import contextlib
import functools
from types import SimpleNamespace
from unittest import mock

import torch

from tests.simulated_gpu.gpu import CUDA, NAME
from tests.simulated_gpu.graphs import Graph, Pool, capturing
from tests.simulated_gpu.memory import allocation_of, is_on_gpu
from tests.simulated_gpu.streams import Event, Stream

_MEMORY_BYTES = 80 << 30
_SYNC_DEBUG_MODES = {"default": 0, "warn": 1, "error": 2}


@contextlib.contextmanager
def patched(gpu):
    with (
        mock.patch.multiple(torch.cuda, **_card(), **_streams(gpu), **_graphs(gpu), **_random_numbers(gpu)),
        mock.patch.multiple(torch.accelerator, **_accelerator(gpu)),
        mock.patch.object(torch.Tensor, "record_stream", _record_stream),
        mock.patch.object(torch, "autocast", _Autocast),
        mock.patch.object(torch._C, "_group_tensors_by_device_and_dtype", _group_tensors),
    ):
        yield


def _card():
    properties = SimpleNamespace(name=NAME, total_memory=_MEMORY_BYTES, major=9, minor=0)
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": NAME,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "mem_get_info": (_MEMORY_BYTES, _MEMORY_BYTES),
        **dict.fromkeys(["memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"], 0),
        **dict.fromkeys(["init", "empty_cache", "reset_peak_memory_stats"]),
    }
    functions = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    return functions | {"set_device": _check_device, "device": lambda d: contextlib.nullcontext(_check_device(d))}


def _streams(gpu):
    return {
        "Stream": _class_on(gpu, Stream),
        "Event": _class_on(gpu, Event),
        "current_stream": lambda device=None: gpu.thread.stream,
        "default_stream": lambda device=None: gpu.default_stream,
        "stream": lambda stream: stream or contextlib.nullcontext(),
        "synchronize": lambda device=None: gpu.wait("device", gpu.all_work()),
    }


def _graphs(gpu):
    def set_sync_debug_mode(debug_mode):
        gpu.sync_debug_mode = _SYNC_DEBUG_MODES[debug_mode] if isinstance(debug_mode, str) else debug_mode

    return {
        "CUDAGraph": _class_on(gpu, Graph),
        "graph": functools.partial(capturing, gpu),
        "graph_pool_handle": Pool,
        "is_current_stream_capturing": lambda: gpu.thread.stream.is_capturing(),
        "set_sync_debug_mode": set_sync_debug_mode,
        "get_sync_debug_mode": lambda: gpu.sync_debug_mode,
    }


def _accelerator(gpu):
    """Optimisers ask these whether a capture is under way."""
    return {
        "current_accelerator": lambda check_available=False: torch.device("cuda"),
        "current_stream": lambda device=None: gpu.thread.stream,
    }


def _random_numbers(gpu):
    def generator():
        if gpu.thread.stream.is_capturing():
            raise RuntimeError("Cannot read or set the generator's state during CUDA graph capture.")
        return gpu.generator

    return {
        "manual_seed": lambda seed: generator().manual_seed(seed),
        "manual_seed_all": lambda seed: generator().manual_seed(seed),
        "get_rng_state": lambda device=None: generator().get_state(),
        "set_rng_state": lambda state, device=None: generator().set_state(state),
    }


def _class_on(gpu, base):
    """A class, since annotations name it."""
    return type(base.__name__, (base,), {"__init__": functools.partialmethod(base.__init__, gpu)})


def _check_device(device):
    if not isinstance(device, int) and torch.device(device).type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {device}")
    if (device if isinstance(device, int) else torch.device(device).index or 0) > 0:
        raise RuntimeError("CUDA error: invalid device ordinal")


def _record_stream(tensor, stream):
    if not is_on_gpu(tensor):
        raise NotImplementedError("Could not run 'aten::record_stream' with arguments from the 'CPU' backend")
    allocation_of(tensor).recorded_streams.add(stream)


class _Autocast(torch.autocast):
    def __init__(self, device_type, *arguments, **options):
        super().__init__("cpu", *arguments, **options)


def _group_tensors(lists, with_indices=False, group=torch._C._group_tensors_by_device_and_dtype):
    """Optimisers and gradient clipping move their scalars to the device that this names."""
    groups = group(lists, with_indices)
    return {(CUDA if is_on_gpu(each[0][0][0]) else device, dtype): each for (device, dtype), each in groups.items()}
