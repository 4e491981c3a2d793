"""Compiles loops with numba, which takes most of a second to import, so import this module's users lazily."""

import contextlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

from .errors import InputError

Function = TypeVar("Function", bound=Callable[..., Any])

if numba.config.DISABLE_JIT:
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but networks on a CPU need compiled loops; unset it, or set net.kernels=false"
    )


def compiled(arguments: str) -> Callable[[Function], Function]:
    """A decorator that compiles for one signature.

    With two, processes writing numba's cache at once can mix them up.
    """

    def compile_now(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(f"({arguments},)", nogil=True, cache=True)(function))
        except Exception:  # the cache is damaged, has no room, or has no folder that can be written
            with contextlib.suppress(RuntimeError, OSError):
                numba.njit(cache=True)(function).recompile()  # clears the cache, for the next process to fill
            return cast(Function, numba.njit(f"({arguments},)", nogil=True)(function))

    return compile_now
