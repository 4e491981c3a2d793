"""One run of a sweep: `joyride train`, with the sweep's code. It saves and stops when its stdin closes.

With no arguments, it is the fork server from which such runs start.
"""

import contextlib
import os
import pickle
import signal
import sys
import threading

from ..cluster import fork_server
from ..core import user_code
from .cli import main
from .preloading import lasting_imports


def _fork() -> None:
    """Returns in a run's process, with its arguments in `sys.argv`."""
    with lasting_imports():
        import numpy as np
        import torch

        from ..runtime import launch  # noqa: F401
        from . import api  # noqa: F401

    arguments = fork_server.serve()
    # A fork of torch is safe only on Linux, and the user's own copy of a library has to come from the sweep's code.
    if sys.platform != "linux" or user_code.own_modules():
        os.execv(sys.executable, [*sys.orig_argv, *arguments])
    sys.argv += arguments
    np.random.seed()  # or unseeded code would draw the same numbers in every run
    torch.default_generator.seed()


def _stop_when_input_closes() -> None:
    with contextlib.suppress(ConnectionError):
        os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        _fork()
    pickle.load(sys.stdin.buffer).install()
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    main()
