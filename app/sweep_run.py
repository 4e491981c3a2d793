"""One run of a sweep: `joyride train`, but it saves and stops when stdin closes, as when the sweep is killed."""

import os
import signal
import threading

from .cli import main


def _stop_when_input_closes() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    main()
