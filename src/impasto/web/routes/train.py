"""The page Train: choosing or dropping data, what was found in it, and starting a run."""

from collections.abc import Mapping

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData, QueryParams
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from impasto.core.errors import UserError
from impasto.web import orders
from impasto.web.forecasts import forecast
from impasto.web.goals import goals_for
from impasto.web.pictures import as_webp, view_of
from impasto.web.routes.answers import (
    declared_size,
    get,
    go_to,
    nothing_new,
    post,
    rendered,
    route,
    texts_in,
)
from impasto.web.site import Site
from impasto.web.wording import about_training, without_folders

_MOST_FOLDERS_SHOWN = 200
_SIDE_OF_A_THUMBNAIL = 400


def _page(site: Site, query: QueryParams) -> Response:
    """The form, once there is `data`. With `choosing`, a second folder is being chosen for it."""
    places = site.places
    data = places.at(query["data"]) if "data" in query else None
    if data and "choosing" not in query:
        look = places.at(query["look"]) if "look" in query else None
        return rendered("train", data=data, look=look)
    opened = places.at(query.get("in", "0"))
    folders = places.inside(opened)
    if "in" not in query:
        folders += map(places.place, places.roots[1:])
    return rendered(
        "choose",
        data=data,
        opened=opened,
        above=places.above(opened),
        folders=[(place, places.cover(place)) for place in folders[:_MOST_FOLDERS_SHOWN]],
        more=max(0, len(folders) - _MOST_FOLDERS_SHOWN),
        places=places,
    )


def _thumbnail(site: Site, query: QueryParams) -> Response:
    path = site.places.at(query.get("file", "")).path
    picture = as_webp(view_of(path, _SIDE_OF_A_THUMBNAIL))
    return Response(picture, 200, {"cache-control": "private, max-age=600"}, "image/webp")


def _findings(site: Site, query: QueryParams) -> Response:
    try:
        dataset = site.datasets.at(query.get("data", ""))
        look = site.datasets.at(query["look"]) if "look" in query else None
    except UserError as error:
        raise UserError(_worded(site, str(error))) from error
    return rendered(
        "findings",
        dataset=dataset,
        look=look,
        goals=goals_for(dataset),
        remarks=[_worded(site, line) for line in dataset.remarks],
        name=site.launcher.free_name(dataset.place.path.stem),
    )


def _worded(site: Site, text: str) -> str:
    return about_training(without_folders(text, [root for root in site.places.roots if root.name]))


def _order(site: Site, values: Mapping[str, str]) -> orders.Order:
    dataset = site.datasets.at(values.get("data", ""))
    look = site.datasets.at(values["look"]).place if values.get("look") else None
    return orders.new_run(site.places, dataset, look, values, site.library.device)


def _command(site: Site, form: FormData) -> Response:
    return rendered("command", command=_order(site, texts_in(form)).command())


async def _forecast(site: Site, form: FormData, request: Request) -> Response:
    # Under a name that is free, so that it is the forecast of a new run.
    values = texts_in(form) | {"name": site.launcher.free_name("run")}
    order = await run_in_threadpool(_order, site, values)
    try:
        result = await forecast(order, request.is_disconnected)
    except UserError as error:
        raise UserError(_worded(site, str(error))) from error
    if result is None:
        return nothing_new()
    return rendered(
        "forecast",
        figures=result.figures,
        on_time=[_worded(site, note) for note in result.notes if "train.minutes" in note],
        notes=[_worded(site, note) for note in result.notes if "train.minutes" not in note],
        is_busy=bool(site.queue.under_way()),
    )


def _start(site: Site, form: FormData) -> Response:
    site.launcher.start(_order(site, texts_in(form)), is_new=True)
    return go_to("./")


def _upload(site: Site, form: FormData) -> Response:
    """Begin, finish or abandon a drop. The answer is its address."""
    values = texts_in(form)
    if "drop" not in values:
        return PlainTextResponse(site.uploads.begin(values.get("name", "")).address)
    if "abandon" in values:
        site.uploads.abandon(values["drop"])
        return nothing_new()
    return PlainTextResponse(site.uploads.finish(values["drop"]).address)


async def _receive(request: Request) -> Response:
    drop, name = (request.query_params.get(key, "") for key in ("drop", "name"))
    site: Site = request.app.state.site
    await site.uploads.receive(drop, name, declared_size(request), request.stream())
    return nothing_new()


ROUTES = [
    get("/train", _page),
    get("/thumbnail", _thumbnail),
    get("/findings", _findings),
    post("/command", _command),
    post("/forecast", _forecast),
    post("/start", _start),
    post("/upload", _upload),
    route("/upload", "PUT", _receive),
]
