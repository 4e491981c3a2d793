"""Starts a sweep's runs as forks of a process that has imported torch, which takes longer than a short run.

multiprocessing's fork server does not serve: it runs the user's script again, and its children skip `atexit`.
"""

import contextlib
import multiprocessing
import os
import pickle
import signal
import socket
import sys
from collections.abc import Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection, wait

from .command import Command


class ForkServer:
    """For the commands that have the working folder and the import path of the first."""

    def __init__(self, first: Command) -> None:
        self._requests, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = first.start_program([], theirs.fileno(), os.environ)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def start(self, command: Command) -> "ForkedProcess":
        ours, theirs = socket.socketpair()
        with theirs, command.log.open("ab") as log:
            self._requests.send(command.arguments)
            for file in (theirs, log):
                reduction.send_handle(self._requests, file.fileno(), self._process.pid)
        with contextlib.suppress(ConnectionError):  # its exit status and its log say why
            ours.sendall(pickle.dumps(command.code))
        return ForkedProcess(ours)

    def close(self) -> None:
        """Its runs go on."""
        self._requests.close()
        self._process.kill()
        self._process.wait()


class ForkedProcess:
    """A `RunProcess`. Its stdin is a socket, on which its exit status comes back."""

    def __init__(self, stdin: socket.socket) -> None:
        self._stdin = stdin
        self._exit_status: int | None = None

    def poll(self) -> int | None:
        if self._exit_status is None and wait([self._stdin], timeout=0):
            self._exit_status = -signal.SIGKILL  # unless the process that waits for it has lived to say
            with contextlib.suppress(ConnectionError, ValueError):
                self._exit_status = int(self._stdin.recv(16))
        return self._exit_status

    def terminate(self) -> None:
        with contextlib.suppress(OSError):  # it has ended
            self._stdin.shutdown(socket.SHUT_WR)

    def communicate(self) -> None:
        self._stdin.close()


def serve() -> Sequence[str]:
    """Answers the requests on stdin until it closes. Returns only in a run's process, with its arguments."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no zombies are left
    with Connection(os.dup(0)) as requests:
        while True:
            try:
                arguments: Sequence[str] = requests.recv()
                stdin = reduction.recv_handle(requests)
                log = reduction.recv_handle(requests)
            except (EOFError, ConnectionError):
                sys.exit()
            if is_child := os.fork() == 0:
                for standard, file in enumerate([stdin, log, log]):
                    os.dup2(file, standard)
            os.close(stdin)
            os.close(log)
            if is_child:
                break
    _fork_and_report()
    return arguments


def _fork_and_report() -> None:
    """Returns in a new process. This one stays to write the other's exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if (run := os.fork()) == 0:
        os.setsid()
        return
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # a scheduler signals all of a job's processes
        signal.signal(number, signal.SIG_IGN)
    exit_status = os.waitstatus_to_exitcode(os.waitpid(run, 0)[1])
    with contextlib.suppress(ConnectionError):
        os.write(0, str(exit_status).encode())
    os._exit(0)
