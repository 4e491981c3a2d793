"""One stepping process, as its owner sees it: requests go in, and answers come back in the same order."""

import contextlib
import os
import pickle
import socket
import struct
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

from ...cluster.workers import WorkerLost
from ..pools.supervisor import MAX_TIMEOUT_SECONDS, START_UP_FACTOR, EnvWorkerLost

# Unlike multiprocessing's start methods, this neither runs the user's script again nor copies a process with threads.
_PROGRAM = (
    "import sys; descriptor = int(sys.argv[1]); sys.path[:] = sys.argv[2:]; del sys.argv[1:]; "
    "from joyride.runtime.stepping.env_worker_main import main; main(descriptor)"
)
_MAX_UNANSWERED = 64  # so few steps fit in a socket's buffer, and the two sides never both wait to write
_EXIT_SECONDS = 1.0


@dataclass(slots=True)
class Answer:
    is_slow: bool
    has_come: bool = False
    value: Any = None


class EnvWorker:
    def __init__(self, process_group: int, timeout_seconds: float | None) -> None:
        self.load = 0  # how many environments it has
        self._timeout_seconds = timeout_seconds
        self._unanswered: deque[Answer] = deque()
        self._loss: str | None = None
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)
            theirs.setblocking(True)
            if timeout_seconds is not None:  # the kernel's own timeout needs no further system call for each step
                timeval = struct.pack("ll", *divmod(max(1, round(timeout_seconds * 1e6)), 10**6))
                ours.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)
                ours.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, timeval)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OMP_NUM_THREADS": "1"},  # Ray gives an actor as many as it has reserved CPUs
                process_group=process_group,
            )
            self._connection = Connection(ours.detach())

    def request(self, *request: Any, file: int | None = None, is_slow: bool = True) -> Answer:
        """Calls a method of the process's server. One that `is_slow` gets the time of a worker that is starting."""
        while self._unanswered:  # this request may be too large to wait in the socket
            self._receive()
        answer = self.request_step(pickle.dumps(request))
        answer.is_slow = is_slow
        if file is not None and not self._loss:
            with self._watching():
                reduction.send_handle(self._connection, file, self.process.pid)
        return answer

    def request_step(self, pickled: bytes) -> Answer:
        """Returns without waiting for earlier requests. Like `request`, it leaves any error for `result` to raise."""
        if len(self._unanswered) >= _MAX_UNANSWERED:
            self._receive()
        self._unanswered.append(answer := Answer(is_slow=False))
        if not self._loss:
            with self._watching():
                self._connection.send_bytes(pickled)
        return answer

    def result(self, answer: Answer) -> Any:
        while not answer.has_come:
            self._receive()
        if isinstance(answer.value, Exception):
            raise answer.value
        return answer.value

    def hang_up(self) -> None:
        """The process then closes its environments, and exits."""
        self._loss = self._loss or "was closed"
        self._connection.close()

    def _receive(self) -> None:
        answer = self._unanswered.popleft()
        if not self._loss:
            with self._watching():
                if answer.is_slow and self._timeout_seconds is not None:
                    self._connection.poll(min((START_UP_FACTOR - 1) * self._timeout_seconds, MAX_TIMEOUT_SECONDS))
                data = self._connection.recv_bytes()
                answer.value = pickle.loads(data) if data else None
        if self._loss:
            answer.value = EnvWorkerLost(f"lost a stepping process, which {self._loss}")
        answer.has_come = True

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            self._give_up(str(WorkerLost.unresponsive(self._timeout_seconds or 0)))
        except (EOFError, OSError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_SECONDS)
            self._give_up(f"died (exit status {self.process.returncode})")
        except BaseException:  # as from a second Ctrl-C, which may leave half a message
            self._give_up("was interrupted")
            raise

    def _give_up(self, how: str) -> None:
        self._loss = how
        self.process.kill()
