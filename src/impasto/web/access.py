"""Who may use the page: only a browser that has shown the token, and only from the page itself.

A browser sends a host's cookies to all its ports, so a cookie alone would reach any server that
another user runs on this machine. Ours is bound to a random path, under which the whole page lies.
The path is of no use without the cookie, and nobody gets the cookie who does not know the path.
"""

import ipaddress
import secrets
import socket
from collections.abc import Callable

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_COOKIE = "impasto"
_READING = "GET", "HEAD"
_HEADERS = {
    "content-security-policy": (
        "default-src 'self'; img-src 'self' data: blob:; media-src 'self' blob:; "
        "style-src 'self' 'unsafe-inline'; base-uri 'none'; form-action 'self'; "
        "frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Keys:
    """The secrets of one server. The next has others, so none is worth stealing for later."""

    def __init__(self) -> None:
        self.token = secrets.token_urlsafe(24)
        self.cookie = secrets.token_urlsafe(24)
        self.home = f"/{secrets.token_urlsafe(9)}/"


class Guard:
    """Middleware that checks the host, the origin and the login of each request."""

    def __init__(self, app: ASGIApp, keys: Keys, host: str, login: Callable[[bool], Response]):
        """`login` gives the page that asks for the token. It is told if a wrong one was given."""
        self._app, self._keys, self._login = app, keys, login
        self._is_local = is_loopback(host)
        self._names = {host.lower()}
        if not self._is_local:
            name = socket.gethostname().lower()
            self._names |= {name, f"{name}.local", socket.getfqdn().lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        if scope["type"] == "http":
            answer = self._answer_at_the_door(Request(scope)) or self._app
            await answer(scope, receive, with_headers)

    def _answer_at_the_door(self, request: Request) -> Response | None:
        """A refusal, or a step of the login. None lets the request in."""
        host = request.headers.get("host", "")
        path = request.scope["path"]
        if not self._is_our_host(host):
            return PlainTextResponse("Use the address that `impasto ui` has printed.", 403)
        if not _comes_from(request, f"http://{host}"):
            return PlainTextResponse("Another site cannot use this page.", 403)
        if path.startswith("/static/") and request.method in _READING:
            return None
        token = request.query_params.get("token") if path == "/" else None
        if token is not None and _is_same(token.strip(), self._keys.token):
            welcome = RedirectResponse(self._keys.home, 303)
            welcome.set_cookie(_COOKIE, self._keys.cookie, path=self._keys.home, httponly=True)
            return welcome
        is_at_home = _is_same(path[: len(self._keys.home)], self._keys.home)
        if is_at_home and any(_is_same(value, self._keys.cookie) for value in _cookies(request)):
            return None
        return self._login(token is not None)

    def _is_our_host(self, host: str) -> bool:
        """Another site's name may be made to point at this machine. A bare address cannot."""
        name = host.lower() if host.endswith("]") else host.lower().rsplit(":", 1)[0]
        if is_loopback(name) or name in self._names:
            return True
        try:
            ipaddress.ip_address(name.strip("[]"))
        except ValueError:
            return False
        return not self._is_local


def _comes_from(request: Request, origin: str) -> bool:
    """Whether the page itself asks. Others may only send the user here, which changes nothing."""
    headers = request.headers
    if request.method not in _READING:
        return headers.get("origin") == origin
    is_ours = headers.get("sec-fetch-site", "none") in ("same-origin", "none")
    is_a_visit = headers.get("sec-fetch-dest") == "document"
    return headers.get("origin", origin) == origin and (is_ours or is_a_visit)


def _cookies(request: Request) -> list[str]:
    """All cookies of our name, since a server on another port can add one."""
    pairs = (part.strip().partition("=") for part in request.headers.get("cookie", "").split(";"))
    return [value for name, _, value in pairs if name == _COOKIE]


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
