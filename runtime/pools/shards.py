"""A run's replay shards: in this process, in Ray actors, or standalone servers."""

import contextlib
import functools
import os
import pickle
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...cluster.workers import Host, Worker, WorkerLost, node_address, wait_for
from ...config.schema import Config
from ...core.errors import InputError, RunError
from ...core.sections import LayoutConfig
from ...monitor.status import Process
from ...replay.client import Replay
from ...replay.connection import Connection, Endpoint, ShardLost, connect
from ...replay.records.chunks import Chunk, Sink
from ...replay.sampler import Rows, Sampler
from ...replay.service import serve
from ...replay.settings import ReplaySettings
from ...replay.shard import Shard
from ...replay.shard_set import ShardSet
from ...replay.sink import ShardedSink
from .supervisor import SERVER_RETURN_SECONDS, SHARD_START_SECONDS, Supervisor

TOKEN_VARIABLE = "JOYRIDE_REPLAY_TOKEN"


def lane_of(config: Config, group: int) -> int:
    """The lane in which replay stages a group's chunks.

    In asynchronous mode each group counts its own rounds, so each has its own lane.
    """
    return group + 1 if config.algo.is_asynchronous else 0


class ShardServer:
    """The role of a shard's Ray actor. It listens on its node's address, which in a local run is loopback."""

    def __init__(self, token: str) -> None:
        self._server = serve(node_address(), 0, token)

    def address(self) -> str:
        return self._server.address

    def close(self) -> None:
        self._server.stop()


@dataclass(frozen=True)
class RemoteShards:
    """The shards as workers reach them. It is sent with each request, so they learn the address of a restarted one."""

    settings: ReplaySettings
    endpoints: tuple[Endpoint, ...]
    restarts: int  # makes workers reconnect to a server that came back at the same address

    def insert(self, round_index: int, chunks: Sequence[Chunk], lane: int = 0) -> None:
        _connected(self)[0].insert(round_index, chunks, lane)

    def read(self, batches: Sequence[Rows]) -> list[Sequence[bytes]]:
        return _connected(self)[1].read(batches)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (_pickled(self),)


@functools.lru_cache(maxsize=1)
def _pickled(shards: RemoteShards) -> bytes:
    """Cached, as it would be a third of what a request costs the driver."""
    return pickle.dumps((shards.settings, shards.endpoints, shards.restarts))


def _unpickled(data: bytes) -> RemoteShards:
    return RemoteShards(*pickle.loads(data))


@functools.lru_cache(maxsize=1)
def _connected(shards: RemoteShards) -> tuple[Sink, Sampler]:
    settings = shards.settings
    connections = [connect(endpoint) for endpoint in shards.endpoints]
    return ShardedSink(settings, connections), Sampler(settings, ShardSet(settings.run_id, connections))


class Shards:
    def __init__(self, layout: LayoutConfig, settings: ReplaySettings, host: Host, supervisor: Supervisor) -> None:
        self._settings = settings
        self._host = host
        self._supervisor = supervisor
        self._servers = _servers(layout)
        self._token = secrets.token_hex()
        self._restarts = 0
        _connected.cache_clear()  # after a rollback, this process's would still be backing off
        self._workers: dict[int, Worker] = {}
        self._processes: dict[int, Process] = {}
        self.count = len(self._servers) or layout.shards
        self._endpoints = list(self._servers)
        if host.is_remote and not self._servers:
            self._workers = {index: host.spawn(ShardServer, self._token) for index in range(self.count)}
            self._endpoints = [self._endpoint(index) for index in range(self.count)]
        targets: Sequence[Endpoint | Shard] = self._endpoints or [Shard() for _ in range(self.count)]
        self._connections: list[Connection] = [connect(target) for target in targets]
        self.replay = Replay(settings, self._connections)
        try:
            self.replay.open()
        except (InputError, ShardLost) as error:
            self.stop()
            if self._servers and isinstance(error, ShardLost):
                raise InputError(f"layout.replay_servers: cannot reach shard {error.index} {error.args[1]}") from None
            raise

    @property
    def processes(self) -> list[Process]:
        restarts = self._supervisor.restarts
        return [
            replace(process, index=index, restarts=restarts[f"shard {index}"])
            for index, process in list(self._processes.items())
        ]

    @property
    def remote(self) -> RemoteShards:
        return RemoteShards(self._settings, tuple(self._endpoints), self._restarts)

    def sink(self) -> Sink:
        return self.remote if self._endpoints else ShardedSink(self._settings, self._connections)

    def restart(self, index: int) -> None:
        """Restarts a shard, leaving it open and empty. A standalone server is restarted by its operator."""
        self._restarts += 1
        if index in self._workers:
            self._host.stop(self._workers[index])
            self._workers[index] = self._host.spawn(ShardServer, self._token)
            self._endpoints[index] = self._endpoint(index)
            self.replay.replace(index, connect(self._endpoints[index]))
        self.wait_for_server(index)

    def wait_for_server(self, index: int) -> None:
        """If the shard is a standalone server, waits until it is back, and leaves it open and empty."""
        deadline = time.monotonic() + SERVER_RETURN_SECONDS
        while self._servers:
            with contextlib.suppress(ShardLost):
                self.replay.replace(index, connect(self._endpoints[index]))
                return
            if time.monotonic() > deadline:
                address = self._servers[index].address
                raise RunError(f"the replay server {address} stayed away for {SERVER_RETURN_SECONDS} s")
            self._supervisor.check_stop()
            time.sleep(0.5)

    def stop(self) -> None:
        self.replay.close()
        self._host.stop(*self._workers.values())

    def _endpoint(self, index: int) -> Endpoint:
        try:
            self._processes[index] = Process("shard", *wait_for(self._workers[index].started, SHARD_START_SECONDS))
            return Endpoint(wait_for(self._workers[index].call("address"), SHARD_START_SECONDS), self._token)
        except WorkerLost as error:
            raise ShardLost(index, f"as it started: it {error}") from None


def _servers(layout: LayoutConfig) -> list[Endpoint]:
    if len(set(layout.replay_servers)) < len(layout.replay_servers):
        raise InputError("layout.replay_servers names a server twice")
    try:
        authority = Path(layout.replay_tls_ca).read_bytes() if layout.replay_tls_ca else None
    except OSError as error:
        raise InputError(f"layout.replay_tls_ca: {layout.replay_tls_ca}: {error.strerror}") from None
    return [Endpoint(address, os.environ.get(TOKEN_VARIABLE), authority) for address in layout.replay_servers]
