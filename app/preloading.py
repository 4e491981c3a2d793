"""The first imports of a process that is Joyride's own."""

import contextlib
import gc
import sys
from collections.abc import Iterator

from ..core.machine import no_garbage_collection


@contextlib.contextmanager
def lasting_imports() -> Iterator[None]:
    """Hides what they make from the garbage collector, which would spend a third of a short command's time on torch.

    It has to come before the user's code, since an open file among the hidden objects may never be flushed.
    """
    is_first = "torch" not in sys.modules
    with no_garbage_collection():
        yield
        if is_first:
            gc.freeze()
