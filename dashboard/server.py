"""Listens, prints the page's address, and routes each request."""

import asyncio
import errno
import ipaddress
import json
import socket
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pydantic
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from ..core.errors import InputError, say
from . import charts, detail, overview
from .guard import Access, Guard
from .served_runs import ServedRuns

DEFAULT_PORT = 8470
_STATIC = Path(__file__).parent / "static"
_NOT_STORED = {"Cache-Control": "no-store"}


def serve(folders: Sequence[Path], host: str, port: int | None) -> None:
    """Until the process is ended. Without a `port` it takes the default one, or a free one if that is taken."""
    for folder in folders:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
    with _listen(host, port) as listener:
        bound, port = listener.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        access = Access(host, address.is_loopback)
        name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, host)
        say(f"http://{f'[{name}]' if ':' in name else name}:{port}/?token={access.token}")
        if access.is_loopback:
            note = f"From another machine, first open a tunnel: ssh -L {port}:localhost:{port} {socket.gethostname()}"
        else:
            note = "Other machines can connect, and need the token. It travels unencrypted, so prefer an SSH tunnel."
        print(note, file=sys.stderr)
        config = uvicorn.Config(
            application(ServedRuns(folders), access),
            access_log=False,  # it would hold the token
            log_level="error",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if not host:  # which would mean every interface
        raise InputError("--host is empty")
    try:
        return socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise InputError(f"cannot listen on {host}: {error.strerror}") from None
        if port is not None:
            raise InputError(f"port {port} is in use; choose another --port, or leave it out") from None
    return _listen(host, 0)


def application(served: ServedRuns, access: Access) -> ASGIApp:
    reading = ThreadPoolExecutor(1)  # the reader is not for several threads, and each would keep its own freed memory
    plotly_files = StaticFiles(packages=[("plotly", "package_data")])

    def api(name: str, answer: Callable[[Request], Any], method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                content = await asyncio.wrap_future(reading.submit(answer, request))
            except pydantic.ValidationError as error:
                first = error.errors()[0]
                raise HTTPException(400, f"{first['loc'][0]}: {first['msg']}") from None
            except InputError as error:
                raise HTTPException(400, str(error)) from None
            if isinstance(content, bytes):
                return Response(content, media_type="image/gif", headers=_NOT_STORED)
            text = json.dumps(content, allow_nan=False, separators=(",", ":"))
            return Response(text, media_type="application/json", headers=_NOT_STORED)

        return Route(f"/api/{name}", endpoint, methods=[method])

    def page(request: Request) -> Response:
        """Also where it is refused, since after a reload only the page's script has the token."""
        status = 200 if access.may_read(request) else 403
        return Response((_STATIC / "index.html").read_bytes(), status, _NOT_STORED, "text/html")

    async def plotly(request: Request) -> Response:
        return await plotly_files.get_response("plotly.min.js", request.scope)

    def given(request: Request, name: str) -> str:
        return request.query_params.get(name, "")

    routes = [
        Route("/", page),
        Route("/static/plotly.min.js", plotly),
        Mount("/static", StaticFiles(directory=_STATIC)),
        api("runs", lambda request: overview.of(served) | {"may_act": access.has_token(request)}),
        api("run", lambda request: detail.of(served, given(request, "id"), given(request, "beside"))),
        api("clip", lambda request: detail.clip(served, given(request, "id"))),
        api("curves", lambda request: charts.of(served, charts.Query.model_validate(dict(request.query_params)))),
        api("stop", lambda request: served.ask_to_stop(given(request, "id")), "POST"),
    ]
    return Guard(GZipMiddleware(Starlette(routes=routes), compresslevel=3), access)
