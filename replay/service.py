"""Serves one shard over gRPC."""

import hmac
import ipaddress
import socket
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2, health_pb2_grpc  # type: ignore[import-untyped]

from ..core.errors import InputError
from ..core.machine import keep_freed_memory
from . import shard_pb2 as pb
from .messages import MAX_REQUEST_BYTES, SERVICE, TOKEN_HEADER, Refusal
from .shard import Shard

_THREADS = 4  # a shard serves one call at a time; the others send, receive and answer health checks
_GRACE_SECONDS = 1.0  # for calls in flight when the server stops
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would silently share the port
]

# Is told each call's method, status and seconds.
Observer = Callable[[str, str, float], None]


class Server:
    def __init__(self, server: grpc.Server, shard: Shard, address: str) -> None:
        self._server = server
        self.shard = shard
        self.address = address

    def wait(self) -> None:
        """Block until the server is stopped."""
        self._server.wait_for_termination()

    def stop(self) -> None:
        self._server.stop(_GRACE_SECONDS).wait()


def serve(
    host: str,
    port: int,
    token: str | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    observe: Observer = lambda *_: None,
) -> Server:
    """Start serving a new, empty shard. Port 0 picks a free one."""
    host = host.strip("[]")
    if not 0 <= port <= 65535:
        raise InputError(f"a port lies between 0 and 65535, and {port} does not")
    if not _is_loopback(host) and not token:
        raise InputError(f"a replay server on {host} is open to other machines: set a token in JOYRIDE_REPLAY_TOKEN")
    credentials = _tls_credentials(tls_cert, tls_key) if tls_cert or tls_key else None

    keep_freed_memory()
    threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="replay-server")
    shard = Shard()
    server = grpc.server(threads, handlers=[_Router(shard, token, observe)], options=_OPTIONS)
    health_service = health.HealthServicer()
    health_service.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(health_service, server)

    host = f"[{host}]" if ":" in host else host
    address = f"{host}:{port}"
    try:
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    except RuntimeError as error:
        raise InputError(f"cannot listen on {address}: the port is in use, or the host is not this machine") from error
    server.start()
    return Server(server, shard, f"{host}:{port}")


class _Router(grpc.GenericRpcHandler):  # type: ignore[misc]
    """Hands each call to the shard's method of the same name. The token is checked before the request is read."""

    def __init__(self, shard: Shard, token: str | None, observe: Observer) -> None:
        self._token = token.encode() if token else None
        self._handlers = {
            f"/{SERVICE.full_name}/{call.name}": _handler(
                getattr(shard, call.name.lower()), getattr(pb, call.input_type.name), observe
            )
            for call in SERVICE.methods
        }

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        handler = self._handlers.get(details.method)
        if handler and self._token:
            given = dict(details.invocation_metadata).get(TOKEN_HEADER, b"")
            if not (isinstance(given, bytes) and hmac.compare_digest(given, self._token)):
                # A streaming handler is the kind that runs without waiting for a request.
                return grpc.stream_unary_rpc_method_handler(_refuse_token)
        return handler


def _handler(method: Callable[[Any], Message], request_type: type[Message], observe: Observer) -> Any:
    def handle(request: bytes, context: grpc.ServicerContext) -> bytes:
        started, status = time.perf_counter(), "UNKNOWN"
        try:
            reply, status = method(request_type.FromString(request)).SerializeToString(), "OK"
            return reply
        except DecodeError:
            status, reason = "INVALID_ARGUMENT", f"the message is not a valid {request_type.__name__}"
        except Refusal as refusal:
            status, reason = refusal.status, str(refusal)
        finally:
            observe(method.__name__, status, time.perf_counter() - started)
        context.set_code(grpc.StatusCode[status])
        context.set_details(reason)
        return b""

    return grpc.unary_unary_rpc_method_handler(handle)


def _refuse_token(_requests: object, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong; set JOYRIDE_REPLAY_TOKEN")


def _is_loopback(host: str) -> bool:
    try:
        addresses = socket.getaddrinfo(host, None)
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot listen on {host!r}: {error}") from error
    return all(ipaddress.ip_address(address[4][0]).is_loopback for address in addresses)


def _tls_credentials(cert: Path | None, key: Path | None) -> grpc.ServerCredentials:
    if cert is None or key is None:
        raise InputError("TLS needs both a certificate and its key")
    try:
        # gRPC would report bad files only as a failure to bind. The empty password keeps OpenSSL from prompting.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, password="")
        return grpc.ssl_server_credentials([(key.read_bytes(), cert.read_bytes())])
    except OSError as error:
        raise InputError(f"{cert} and {key} are not a PEM certificate and its unencrypted key: {error}") from error
