"""`ui`: the server of the web page, and what keeps it to this machine."""

import ipaddress
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Event
from typing import Any

from impasto.core.devices import choose_device
from impasto.core.errors import UserError
from impasto.core.extras import require
from impasto.core.notices import notice, warn
from impasto.reports.pages.overview import report, style
from impasto.storage.outputs import PathLike
from impasto.web.library import Library

_PATIENCE_OF_A_REPORT = 120
# The browser itself then refuses to ask any other site for anything.
_POLICY = "default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; frame-ancestors 'self'"


def ui(
    folder: PathLike = ".",
    *,
    port: int = 7860,
    host: str = "127.0.0.1",
    device: str = "auto",
    trust_code: bool = False,
) -> None:
    """Serve the runs under `folder`, and a playground for their models, until Ctrl-C."""
    with serving(folder, port=port, host=host, device=device, trust_code=trust_code) as address:
        notice(f"Open {address} in a browser. Ctrl-C stops the server.")
        with suppress(KeyboardInterrupt):
            while not Event().wait(1):  # a wait without an end cannot be interrupted on Windows
                pass


@contextmanager
def serving(
    folder: PathLike, *, port: int, host: str, device: str, trust_code: bool
) -> Iterator[str]:
    """Start the server, and yield its address. It serves no files but results and uploads."""
    library = Library(Path(folder).expanduser(), device=device, trust_code=trust_code)
    choose_device(device)
    if not 1 <= port <= 65_535:
        raise UserError(f"There is no port {port}. Give 1 to 65535.")
    is_local = _is_loopback(host)
    if not is_local:
        warn(
            f"whoever can reach {host} can see these runs and use their models. There is no login."
        )
    with tempfile.TemporaryDirectory(prefix="impasto-ui-") as scratch, _clean_environment(scratch):
        require("gradio", extra="ui", purpose="The web page")
        from starlette.middleware import Middleware

        from impasto.web import page

        middleware = [Middleware(_Guard, is_local=is_local), Middleware(_Reports, library=library)]
        blocks = page.build(library, Path(scratch))
        try:
            _, address, _ = blocks.launch(
                server_name=host,
                server_port=port,
                share=False,
                prevent_thread_lock=True,
                quiet=True,
                max_file_size="200mb",
                footer_links=[],
                theme=page.theme(),
                css=style() + page.asset("page.css"),
                app_kwargs={"middleware": middleware},
                enable_monitoring=False,
                ssr_mode=False,
                mcp_server=False,
                run_history=False,
            )
        except OSError as error:
            raise UserError(
                f"Cannot listen on {host}:{port}. Choose another --port or --host."
            ) from error
        try:
            yield address
        finally:
            blocks.close(verbose=False)


@contextmanager
def _clean_environment(scratch: str) -> Iterator[None]:
    """Set Gradio's variables aside, since they could open further folders, or a tunnel."""
    before = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith("GRADIO_")}
    ours = {"GRADIO_ANALYTICS_ENABLED": "False", "GRADIO_TEMP_DIR": scratch}
    os.environ.update(ours)
    try:
        yield
    finally:
        for key in ours:
            os.environ.pop(key, None)
        os.environ.update(before)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class _Guard:
    """Middleware that sets the content policy, and on loopback refuses other host names."""

    def __init__(self, app: Any, is_local: bool) -> None:
        self.app, self.is_local = app, is_local

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from starlette.requests import Request
        from starlette.responses import PlainTextResponse

        async def with_policy(message: Any) -> None:
            if message["type"] == "http.response.start":
                policy = b"content-security-policy", _POLICY.encode()
                message["headers"] = [*message["headers"], policy]
            await send(message)

        is_guarded = self.is_local and scope["type"] == "http"
        if is_guarded and not _is_loopback(Request(scope).url.hostname or ""):
            refusal = PlainTextResponse("Use the address that impasto has printed.", 403)
            await refusal(scope, receive, send)
        else:
            await self.app(scope, receive, with_policy)


class _Reports:
    """Middleware that answers /report?run=NAME. It serves no stored page, only new ones."""

    def __init__(self, app: Any, library: Library) -> None:
        self.app, self.library = app, library

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        from starlette.concurrency import run_in_threadpool
        from starlette.requests import Request

        answer = self.app
        if scope["type"] == "http" and scope["path"] == "/report":
            answer = await run_in_threadpool(self._answer, Request(scope).query_params.get("run"))
        await answer(scope, receive, send)

    def _answer(self, name: str | None) -> Any:
        from starlette.responses import HTMLResponse, PlainTextResponse

        runs = self.library.overviews([name or ""])
        if not runs:
            return PlainTextResponse("There is no such run here.", 404)
        return HTMLResponse(report(runs[0], _PATIENCE_OF_A_REPORT))
