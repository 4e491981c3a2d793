"""One way to call a shard, whether it is in this process or behind gRPC."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import grpc  # type: ignore[import-untyped]
from google.protobuf.message import Message

from ..core.errors import InputError, RunError, StateLost
from . import shard_pb2 as pb
from .messages import SERVICE, TOKEN_HEADER, Refusal, Request
from .shard import Shard

DEADLINE_SECONDS = 10.0
_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # the shard bounds its replies
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # so that a new channel does not inherit another's reconnection back-off
]

_Request = TypeVar("_Request", bound=Request)
_Reply = TypeVar("_Reply", bound=Message)


@dataclass(frozen=True)
class Endpoint:
    address: str  # host:port
    token: str | None = field(default=None, repr=False)
    tls_ca: bytes | None = field(default=None, repr=False)  # PEM; turns TLS on


class ShardLost(StateLost):
    """A shard is dead or unresponsive, or was restarted and is empty."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(index, reason)  # passes both arguments, so that the error can be pickled
        self.index = index

    def __str__(self) -> str:
        return f"lost replay shard {self.index} {self.args[1]}"


class Connection(Protocol):
    """A thread-safe connection to one shard."""

    def call(
        self, method: Callable[[Shard, _Request], _Reply], request: _Request, seconds: float | None = None
    ) -> _Reply:
        """Call a shard's method, as in `call(Shard.commit, request)`.

        Raises ShardLost, or InputError or RunError if the shard refuses.
        """

    def close(self) -> None:
        """Close the channel. A later call reconnects."""


def connect(target: Endpoint | Shard) -> Connection:
    """A connection to a shard. Nothing is sent until the first call."""
    return _Local(target) if isinstance(target, Shard) else _Remote(target)


class Timed:
    """Counts the calls of a connection, and the time that they take."""

    def __init__(self, inner: Connection) -> None:
        self.inner = inner
        self.calls, self.seconds = 0, 0.0

    def call(
        self, method: Callable[[Shard, _Request], _Reply], request: _Request, seconds: float | None = None
    ) -> _Reply:
        started = time.perf_counter()
        try:
            return self.inner.call(method, request, seconds)
        finally:
            self.calls, self.seconds = self.calls + 1, self.seconds + time.perf_counter() - started

    def close(self) -> None:
        self.inner.close()


class _Local:
    def __init__(self, shard: Shard) -> None:
        self._shard = shard

    def call(
        self, method: Callable[[Shard, _Request], _Reply], request: _Request, seconds: float | None = None
    ) -> _Reply:
        try:
            return method(self._shard, request)
        except Refusal as refusal:
            raise _failure(request, "in this process", refusal.status, str(refusal)) from None

    def close(self) -> None:
        pass


class _Remote:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._metadata = [(TOKEN_HEADER, endpoint.token.encode())] if endpoint.token else []
        self._lock = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._stubs: dict[str, Any] = {}

    def call(
        self, method: Callable[[Shard, _Request], _Reply], request: _Request, seconds: float | None = None
    ) -> _Reply:
        try:
            return self._call_once(method, request, seconds)
        except ShardLost:
            # Retry once: a brief outage, or a pause of this process, should not cost a shard. A restore is not
            # idempotent.
            if isinstance(request, pb.RestoreRequest | pb.CloseRequest):
                raise
            return self._call_once(method, request, seconds)

    def _call_once(
        self, method: Callable[[Shard, _Request], _Reply], request: _Request, seconds: float | None
    ) -> _Reply:
        stub = self._stub(method.__name__)
        try:
            reply: _Reply = stub(request.SerializeToString(), seconds or DEADLINE_SECONDS, self._metadata)
        except grpc.RpcError as error:
            failure = _failure(request, f"at {self._endpoint.address}", error.code().name, error.details())
            if isinstance(failure, ShardLost):
                # A channel that failed backs off for up to minutes, and would miss a shard that is back at once.
                # Other threads may be using the channel, so it is dropped here and closes with its last reference.
                with self._lock:
                    self._channel = None
            raise failure from None
        return reply

    def close(self) -> None:
        with self._lock:
            if self._channel:
                self._channel.close()
            self._channel = None

    def _stub(self, name: str) -> Any:
        with self._lock:
            if self._channel is None:
                self._channel = self._open_channel()
                self._stubs = {
                    call.name.lower(): self._channel.unary_unary(
                        f"/{SERVICE.full_name}/{call.name}", None, getattr(pb, call.output_type.name).FromString
                    )
                    for call in SERVICE.methods
                }
            return self._stubs[name]

    def _open_channel(self) -> grpc.Channel:
        if self._endpoint.tls_ca is None:
            return grpc.insecure_channel(self._endpoint.address, _OPTIONS)
        credentials = grpc.ssl_channel_credentials(self._endpoint.tls_ca)
        return grpc.secure_channel(self._endpoint.address, credentials, _OPTIONS)


def _failure(request: Request, place: str, status: str, reason: str | None) -> Exception:
    index = request.caller.shard
    if status in ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED", "NOT_FOUND"):
        return ShardLost(index, f"{place}: {reason}")
    # These errors come from the run's settings, so the user can fix them.
    is_input = status in ("UNAUTHENTICATED", "PERMISSION_DENIED") or isinstance(request, pb.OpenRequest)
    return (InputError if is_input else RunError)(f"replay shard {index} {place} refused a call ({status}): {reason}")
