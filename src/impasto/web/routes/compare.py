"""The page Compare: the table of the runs, and some of them side by side."""

from starlette.datastructures import QueryParams
from starlette.responses import Response

from impasto.reports.comparison import compared
from impasto.reports.overviews import overview
from impasto.reports.pages.overview import side_by_side
from impasto.web.routes.answers import get, nothing_new, rendered
from impasto.web.site import Site

_SHOWN_AT_FIRST = 3


def _page(site: Site, query: QueryParams) -> Response:
    version = site.board.look()[1]
    if query.get("version") == version:
        return nothing_new()
    library = site.library
    runs = library.runs()
    chosen = [name for name in query.getlist("run") if name in runs]
    shown = chosen or list(runs)[:_SHOWN_AT_FIRST]
    table = views = None
    if runs:
        table = compared(library.root, follows_links=False, only=chosen).html()
        views = side_by_side([overview(runs[name], library.title(name)) for name in sorted(shown)])
    return rendered(
        "comparison" if "version" in query else "compare",
        library=library,
        runs=sorted(runs),
        chosen=chosen,
        table=table,
        views=views,
        version=version,
    )


def _table(site: Site, query: QueryParams) -> Response:
    table = compared(site.library.root, follows_links=False, only=query.getlist("run")).csv()
    headers = {"content-disposition": 'attachment; filename="comparison.csv"'}
    return Response(table.encode(errors="backslashreplace"), 200, headers, "text/csv")


ROUTES = [get("/compare", _page), get("/comparison.csv", _table)]
