"""One run of a sweep: `joyride train`, with the sweep's code. It saves and stops when its stdin closes."""

import os
import pickle
import signal
import sys
import threading

from .cli import main


def _stop_when_input_closes() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    pickle.load(sys.stdin.buffer).install()
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    main()
