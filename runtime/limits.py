"""The limits of the machine and the process: refusing a run that cannot fit, and explaining one that ran into them."""

import contextlib
import errno
import itertools
import math
import os
import re
import resource
from collections.abc import Iterator

from ..config.schema import Config
from ..core.errors import InputError, RunError
from ..core.machine import format_bytes, free_shared_memory, usable_memory
from ..core.spaces import Spaces, frame_bytes
from ..storage.run_folder import RunFolder, resolve_paths
from .stepping.shared_steps import shared_bytes, too_little_shared_memory

BYTES_PER_WEIGHT = 16  # with its gradient and Adam's two moments
_BYTES_PER_STEP = 64  # in a rollout, beside the frame
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|out of memory|bad_alloc|cannot allocate memory", re.IGNORECASE)
_LESS_MEMORY = "lower env.count, algo.rollout_steps, algo.minibatch_size, net.hidden or replay.capacity, or allow more"
_SPARE_FILES = 16
_FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def require_memory(config: Config, spaces: Spaces) -> None:
    """Lower bounds. The kernel would promise the memory, and then kill the process without a word."""
    weights = sum(map(math.prod, itertools.pairwise(config.net.hidden + config.net.stream_hidden)))
    lstm_weights = 4 * config.net.recurrent_size**2 if config.net.recurrent else 0
    needs = {
        "the layers of net.hidden need": weights * BYTES_PER_WEIGHT,
        "an LSTM of net.recurrent_size needs": lstm_weights * BYTES_PER_WEIGHT,
        "a round of env.count × algo.rollout_steps needs": config.round_steps * (frame_bytes(spaces) + _BYTES_PER_STEP),
    }
    for what, needed in needs.items():
        if needed > usable_memory():
            raise InputError(
                f"{what} at least {format_bytes(needed)} of memory, and this process may use "
                f"{format_bytes(usable_memory())}"
            )


def require_shared_memory(config: Config, spaces: Spaces) -> None:
    """For stepping processes that were asked for. On a cluster each actor finds out on its own node."""
    if config.layout.env_workers and config.layout.address == "local" and not has_shared_memory(config, spaces):
        raise too_little_shared_memory(_shared_bytes(config, spaces))


def has_shared_memory(config: Config, spaces: Spaces) -> bool:
    free = free_shared_memory()
    return free is None or free >= _shared_bytes(config, spaces)


def _shared_bytes(config: Config, spaces: Spaces) -> int:
    return sum(shared_bytes(spaces, len(group)) for group in config.env.groups)


@contextlib.contextmanager
def spare_files() -> Iterator[None]:
    """Holds some files open and then frees them, so that a run that has used up the rest can still save and report."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            for _ in range(_SPARE_FILES):
                stack.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        try:
            yield
        except BaseException:
            _allow_more_open_files()
            raise


def _allow_more_open_files() -> None:
    _, highest = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(OSError, ValueError):  # macOS reports a limit that it does not grant
        resource.setrlimit(resource.RLIMIT_NOFILE, (highest, highest))


@contextlib.contextmanager
def explained(folder: RunFolder) -> Iterator[None]:
    """Turns a failure of the machine into a RunError that gives its cause and its remedy."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (MemoryError, OSError, RuntimeError) as error:
        resolve_paths(error)
        if (explanation := _explanation(error, folder)) is None:
            raise
        raise RunError(explanation) from error


def _explanation(error: Exception, folder: RunFolder) -> str | None:
    number = getattr(error, "errno", None)
    text = " ".join(str(error).split())[:300] or type(error).__name__
    if number in _FULL_DISK:
        return f"cannot write to {folder.name}: the disk is full ({text}); free some space"
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(text):
        return f"out of memory ({text}); {_LESS_MEMORY}"
    if number in (errno.EMFILE, errno.ENFILE) or "Too many open files" in text:
        return f"the limit on open files is reached ({text}); raise it with `ulimit -n`, or use fewer --actors"
    if number == errno.EAGAIN or "can't start new thread" in text:
        return f"the limit on threads is reached ({text}); raise `ulimit -u` or the container's, or use fewer --actors"
    if isinstance(error, FileNotFoundError) and not folder.holds_run:
        return f"the run's folder {folder.name} was moved or deleted; if it still exists, resume it where it is now"
    if isinstance(error, OSError) and str(error.filename).startswith(str(folder.location)):
        return f"cannot write to {folder.name} ({text})"
    return None
