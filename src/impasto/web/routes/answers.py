"""What all routes share: reading a request, rendering a template, and showing an error."""

import inspect
import traceback
from collections.abc import Callable
from itertools import groupby
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from impasto.core.errors import ImpastoError, UserError, is_out_of_memory
from impasto.core.notices import notice_here
from impasto.web.uploads import require_room
from impasto.web.wording import about_training

_MOST_FILES = 2000
_LARGEST_FORM = 2**32


def link(page: str, /, **query: object) -> str:
    """The address of a page, relative to any other."""
    given = {key: value for key, value in query.items() if value is not None}
    return f"{page}?{urlencode(given, doseq=True, errors='replace')}" if given else page


def _blocks(text: str) -> list[tuple[bool, str]]:
    """A message's runs of lines. Those that are indented quote, and must keep their columns."""
    runs = groupby(text.split("\n"), lambda line: line.startswith("  "))
    return [(is_quoted, "\n".join(lines)) for is_quoted, lines in runs]


_TEMPLATES = Environment(
    loader=PackageLoader("impasto.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals["link"] = link
_TEMPLATES.filters |= {"blocks": _blocks, "about_training": about_training}


def rendered(template: str, status: int = 200, /, **values: Any) -> Response:
    text = _TEMPLATES.get_template(f"{template}.html").render(values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status)


def go_to(address: str) -> Response:
    """Tell the page's script which page comes next."""
    return Response(status_code=204, headers={"impasto-next": address})


def nothing_new() -> Response:
    return Response(status_code=204)


def texts_in(form: FormData) -> dict[str, str]:
    return {key: value for key, value in form.items() if isinstance(value, str)}


def declared_size(request: Request) -> int:
    """The length of a request's body, to which the server holds it."""
    size = request.headers.get("content-length", "")
    if not size.isdecimal() or "transfer-encoding" in request.headers:
        raise UserError("The request does not say how large it is.")
    return int(size)


def get(path: str, answer: Callable[..., Any]) -> Route:
    """A route whose `answer` takes the site and the query."""

    async def respond(request: Request) -> Response:
        return await run_in_threadpool(answer, request.app.state.site, request.query_params)

    return route(path, "GET", respond)


def post(path: str, answer: Callable[..., Any]) -> Route:
    """A route whose `answer` takes the site and the form; if it is async, the request too."""

    async def respond(request: Request) -> Response:
        site = request.app.state.site
        size = declared_size(request)
        if size > _LARGEST_FORM:
            raise UserError("The page takes up to 4 GB at once. The command line takes more.")
        if size > 2**20:
            require_room(site.scratch.folder, 2 * size)
        async with request.form(max_files=_MOST_FILES) as form:
            if inspect.iscoroutinefunction(answer):
                return await answer(site, form, request)
            return await run_in_threadpool(answer, site, form)

    return route(path, "POST", respond)


def route(path: str, method: str, respond: Callable[[Request], Any]) -> Route:
    """A route that answers any error with its message: as a page, or as a part of one."""

    async def endpoint(request: Request) -> Response:
        try:
            return await respond(request)
        except ClientDisconnect:
            return nothing_new()
        except Exception as error:
            is_a_part = "impasto-part" in request.headers
            status = 400 if isinstance(error, ImpastoError) else 500
            return rendered("problem" if is_a_part else "lost", status, text=_message(error))

    return Route(path, endpoint, methods=[method])


def _message(error: Exception) -> str:
    if isinstance(error, ImpastoError):
        return str(error)
    if is_out_of_memory(error):
        return "There is not enough memory. Ask for less, or wait until no run is training."
    notice_here("".join(traceback.format_exception(error)))
    return f"Something went wrong ({type(error).__name__}: {error}). The terminal has the details."
