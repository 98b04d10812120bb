"""`ui`: starting the server of the web page, and opening a browser on it."""

import html
import os
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from impasto.core.errors import UserError
from impasto.core.extras import require
from impasto.core.notices import notice, warn
from impasto.storage.outputs import PathLike

_PACKAGES = "starlette", "uvicorn", "jinja2", "python_multipart"


def ui(
    folder: PathLike = ".",
    *,
    data: PathLike | Sequence[PathLike] = (),
    port: int = 7860,
    host: str = "127.0.0.1",
    device: str = "auto",
    trust_code: bool = False,
    browser: bool = True,
) -> None:
    """Serve a page to train, caption, compare and use models, until Ctrl-C.

    The runs that it has started go on after that.

    Args:
        folder: The page shows the runs and the data under it, and puts new runs and uploads there.
        data: Further folders with data to train on.
        host: Any other address lets in other machines that have the token.
        browser: Open the page, if this machine has a screen.
    """
    folders = [data] if isinstance(data, str | os.PathLike) else data
    with (
        serving(
            folder, data=folders, port=port, host=host, device=device, trust_code=trust_code
        ) as address,
        tempfile.TemporaryDirectory(prefix="impasto-ui-") as private,
    ):
        notice(f"Open {address}\nCtrl-C stops the server. The runs that it has started go on.")
        if browser and _has_a_screen():
            _open_in_browser(address, Path(private))
        _wait_for_ctrl_c()


def _wait_for_ctrl_c() -> None:
    with suppress(KeyboardInterrupt):
        while not threading.Event().wait(1):  # on Windows, an endless wait ignores Ctrl-C
            pass


@contextmanager
def serving(
    folder: PathLike,
    *,
    data: Sequence[PathLike] = (),
    port: int,
    host: str,
    device: str,
    trust_code: bool,
) -> Iterator[str]:
    """Start the server, and yield its address with the token."""
    for package in _PACKAGES:
        require(package, extra="ui", purpose="The web page")
    import uvicorn

    from impasto.web.access import Keys, is_loopback
    from impasto.web.app import build_app
    from impasto.web.site import Site

    keys = Keys()
    with tempfile.TemporaryDirectory(prefix="impasto-ui-", ignore_cleanup_errors=True) as scratch:
        site = Site([folder, *data], Path(scratch), device=device, trust_code=trust_code)
        config = uvicorn.Config(
            build_app(site, keys, host),
            log_config=None,
            access_log=False,  # it would hold the token
            lifespan="off",
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        server = uvicorn.Server(config)
        with _listening(host, port) as listener:
            if not is_loopback(host):
                warn(
                    f"whoever can reach {host} and has the token can read these folders and start "
                    "runs. Nothing is encrypted: outside a network that you trust, leave --host "
                    f"out, and use ssh -L {port}:127.0.0.1:{port}"
                )
            thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
            thread.start()
            try:
                yield f"http://{_name_in_an_address(host)}:{port}/?token={keys.token}"
            finally:
                server.should_exit = True
                thread.join(5)


def _listening(host: str, port: int) -> socket.socket:
    if not 1 <= port <= 65_535:
        raise UserError(f"There is no port {port}. Give 1 to 65535.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port}. Choose another --port or --host."
        ) from error


def _name_in_an_address(host: str) -> str:
    host = host.strip("[]")
    if host in ("", "0.0.0.0", "::"):
        return socket.gethostname()
    return f"[{host}]" if ":" in host else host


def _has_a_screen() -> bool:
    """Without one, `webbrowser` would start a text browser in our terminal."""
    has_a_display = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return sys.platform in ("win32", "darwin") or bool(has_a_display)


def _open_in_browser(address: str, private: Path) -> None:
    """Go through a file that only this user can read: anyone can read a browser's command line."""
    file = private / "open.html"
    refresh = f'<meta http-equiv="refresh" content="0; url={html.escape(address)}">'
    file.write_text(f"<!doctype html>{refresh}", encoding="utf-8")
    threading.Thread(target=webbrowser.open, args=[file.as_uri()], daemon=True).start()
