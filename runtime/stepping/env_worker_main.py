"""The program of a stepping process: it answers its owner's requests in order. It imports neither torch nor Ray."""

import contextlib
import os
import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from ...core import user_code
from ...core.errors import InputError, RunError
from ...core.experience import Info
from ...core.machine import keep_freed_memory
from ...envs.batch import EnvBatch
from ...envs.catalog import EnvironmentMaker
from ...storage.code.code_capture import UserCode
from .shared_steps import SharedSteps


class _Server:
    """Its methods are the requests. A batch is named by a number."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._batches: dict[int, EnvBatch] = {}
        self._shared: dict[int, SharedSteps] = {}

    def install(self, code: UserCode, pickled: bytes) -> None:
        """The maker is unpickled only after the user's code is installed, since it may refer to that code."""
        with user_code.wrap_errors("loading the environment's code in a stepping process"):
            code.install()
            self._maker: EnvironmentMaker = pickle.loads(pickled)

    def ask_maker(self, method: str) -> Any:
        return getattr(self._maker, method)()

    def make(self, number: int, size: int, rows: slice, rngs: Sequence[np.random.Generator], *options: Any) -> None:
        """The request is followed by the shared file's descriptor."""
        file = reduction.recv_handle(self._connection)
        self._shared[number] = SharedSteps(file, self._maker.spaces, size, rows)
        os.close(file)
        self._batches[number] = self._maker.batch(rngs, *options)

    def step(self, number: int) -> Mapping[int, Info] | None:
        batch = self._batches[number]
        shared = self._shared[number]
        batch.start_step(shared.actions)
        steps = batch.finish_step()
        shared.write(steps)
        return steps.infos or None

    def ask_batch(self, number: int, method: str, *arguments: Any) -> Any:
        return getattr(self._batches[number], method)(*arguments)

    def close_one(self, number: int) -> bool:
        if number in self._batches and self._batches[number].close_one():
            return True
        self._batches.pop(number, None)
        self._shared.pop(number, None)
        return False

    def close(self) -> None:
        for batch in self._batches.values():
            batch.close()


def main(descriptor: int) -> None:
    keep_freed_memory()
    os.set_inheritable(descriptor, False)  # a simulator's own process would hide this one's death
    connection = Connection(descriptor)
    os.register_at_fork(after_in_child=connection.close)
    with contextlib.closing(_Server(connection)) as server, contextlib.suppress(EOFError, OSError):
        while True:
            method, *arguments = pickle.loads(connection.recv_bytes())
            answer = _answer(getattr(server, method), arguments)
            connection.send_bytes(b"" if answer is None else pickle.dumps(answer))


def _answer(method: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    try:
        return method(*arguments)
    except (InputError, RunError) as error:  # its message holds any traceback of the user's code
        return error
    except Exception:
        return RunError(f"a stepping process failed:\n{traceback.format_exc().rstrip()}")
