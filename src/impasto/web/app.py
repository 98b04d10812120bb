"""The app: each page's routes, behind the guard."""

from pathlib import Path

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from impasto.reports.pages.overview import style
from impasto.web.access import Guard, Keys
from impasto.web.routes import captions, compare, play, runs, train
from impasto.web.routes.answers import get, rendered
from impasto.web.site import Site


def build_app(site: Site, keys: Keys, host: str) -> ASGIApp:
    pages = [route for page in (runs, train, captions, play, compare) for route in page.ROUTES]
    app = Starlette(
        routes=[
            get("/static/report.css", lambda *_: Response(style(), media_type="text/css")),
            Mount("/static", StaticFiles(directory=Path(__file__).with_name("static"))),
            Mount(keys.home.rstrip("/"), routes=pages),
        ]
    )
    app.state.site = site
    return Guard(app, keys, host, lambda is_wrong: rendered("login", 401, is_wrong=is_wrong))
