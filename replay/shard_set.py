"""The driver's connections to a run's shards, and each shard's last reported state."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from . import shard_pb2 as pb
from .connection import Connection, Timed

_MAX_SEQUENTIAL_CALLS = 2  # handing so few calls to threads costs more than it saves
_Result = TypeVar("_Result")


class ShardSet:
    def __init__(self, run_id: str, connections: Sequence[Connection]) -> None:
        self.connections = [Timed(connection) for connection in connections]
        self.callers = [pb.Caller(run_id=run_id, shard=index) for index in range(len(connections))]
        # Only the driver's own calls change a shard's contents, so these are always current.
        self.states = [pb.State() for _ in connections]
        self._threads = ThreadPoolExecutor(len(connections), thread_name_prefix="replay-call")

    def __len__(self) -> int:
        return len(self.connections)

    def on_each(self, work: Callable[[int], _Result]) -> list[_Result]:
        """Run `work(index)` for every shard. Nothing is still running when a failure is raised."""
        if len(self) <= _MAX_SEQUENTIAL_CALLS:
            return [work(index) for index in range(len(self))]
        futures = [self._threads.submit(work, index) for index in range(len(self))]
        wait(futures)
        return [future.result() for future in futures]
