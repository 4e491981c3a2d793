"""Access to torch's OpenMP threads, which spin for milliseconds after each operation and so starve any other work."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
_Region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_SOFT_PAUSE = 1


def shares_of(count: int, fewest: int) -> list[slice]:
    """Even shares of `count` items for torch's threads, with at least `fewest` in each if there are several."""
    threads = min(torch.get_num_threads(), max(count // fewest, 1))
    return [slice(count * i // threads, count * (i + 1) // threads) for i in range(threads)]


def map_on_torch_threads(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Maps `work` over `items` in parallel, keeping their order. `work` should release the GIL and not call torch."""
    if len(items) < 2 or (parallel := _openmp("GOMP_parallel")) is None:
        return [work(item) for item in items]
    waiting = iter(list(enumerate(items)))
    results = {}
    errors = []

    def on_each_thread(_: object) -> None:
        try:
            for number, item in waiting:
                results[number] = work(item)
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    # What `#pragma omp parallel` compiles to. Always with all threads, since OpenMP ends any that are left out.
    parallel(_Region(on_each_thread), None, torch.get_num_threads(), 0)
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(items))]


def release_torch_threads() -> None:
    """Frees the cores of torch's threads at once. The next torch operation restarts the threads."""
    if pause := _openmp("omp_pause_resource_all"):
        pause(_SOFT_PAUSE)


@functools.cache
def _openmp(name: str) -> Callable[..., Any] | None:
    """A function of the OpenMP library that torch is linked with, or None if it lacks the function."""
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)
