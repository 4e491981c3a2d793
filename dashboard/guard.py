"""Who may ask what: the checks of every request's Host, Origin and token, and the headers of every answer."""

import contextlib
import ipaddress
import secrets
import socket
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_EMPTY_STYLE = "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"  # Plotly adds its rules to an empty <style>
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    f"style-src 'self' {_EMPTY_STYLE}",
    "img-src 'self' blob:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}
TOKEN_NEEDED = "This needs the token. Open the address that joyride dashboard printed when it last started."


@dataclass(frozen=True)
class Access:
    host: str  # as the user gave it
    is_loopback: bool
    token: str = field(default_factory=lambda: secrets.token_urlsafe(24), repr=False)

    def has_token(self, request: Request) -> bool:
        given = request.query_params.get("token") or request.headers.get("authorization", "").removeprefix("Bearer ")
        return secrets.compare_digest(given.encode(), self.token.encode())

    def may_read(self, request: Request) -> bool:
        return self.is_loopback or self.has_token(request)

    def refusal(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        if not self._is_own(host):
            reason = "This server does not go by that name. Use its address, or start it with that name as --host."
            return PlainTextResponse(reason, 403)
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return PlainTextResponse("Another site may not ask this server.", 403)
        is_reading = request.method in ("GET", "HEAD")
        path = request.scope["path"]
        is_page = path == "/" or path.startswith("/static/")  # Joyride's own files, which tell nothing of any run
        if self.has_token(request) or (is_reading and (is_page or self.is_loopback)):
            return None
        return PlainTextResponse(TOKEN_NEEDED, 401, {"WWW-Authenticate": "Bearer"})

    def _is_own(self, host: str) -> bool:
        """Another site can point a name of its own at this machine. Any port will do, since a tunnel changes it."""
        with contextlib.suppress(ValueError):
            parts = urlsplit(f"//{host}")
            name = parts.hostname or ""
            if parts.netloc != host or "@" in host:
                return False
            if name in ("localhost", self.host.lower()):
                return True
            if self.is_loopback:
                return ipaddress.ip_address(name).is_loopback
            return name == socket.gethostname().lower() or bool(ipaddress.ip_address(name))
        return False


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._access.refusal(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)
