"""The page Captions: having a model write them, and correcting each beside its picture."""

import math

from starlette.datastructures import FormData, QueryParams
from starlette.responses import Response

from impasto.commands.caption import list_captions
from impasto.core.errors import UserError
from impasto.data.text.caption_folder import PictureCaption, correct_caption
from impasto.web import orders
from impasto.web.jobs import Job, error_in
from impasto.web.places import Place
from impasto.web.routes.answers import get, nothing_new, post, rendered, texts_in
from impasto.web.site import Site
from impasto.web.wording import in_our_words

_ON_A_PAGE = 24
_LABELS = {"trigger": "Trigger word", "instruction": "Instruction"}


def _pictures(site: Site, place: Place) -> list[PictureCaption]:
    site.places.require_no_link_out(place)
    return list_captions(place.path)


def _job(site: Site, place: Place) -> Job | None:
    return site.queue.latest("caption").get(place.path)


def _page(site: Site, query: QueryParams) -> Response:
    place = site.places.at(query.get("data", ""))
    job = _job(site, place)
    state = job.state if job else None
    version = f"{state}-{job.log_size()}" if job else "none"
    if query.get("version") == version:
        return nothing_new()
    pictures = _pictures(site, place)
    pages = max(1, math.ceil(len(pictures) / _ON_A_PAGE))
    asked = query.get("page", "1")
    page = min(pages, max(1, int(asked))) if asked.isdecimal() and len(asked) < 9 else 1
    shown = pictures[(page - 1) * _ON_A_PAGE :][:_ON_A_PAGE]
    problem = None
    if job and state == "failed":
        problem = in_our_words(error_in(job.tail()), _LABELS)
    elif state == "killed":
        problem = "Its process was ended from outside. What it had written is kept."
    return rendered(
        "caption_list" if "version" in query else "captions",
        data=place,
        state=state,
        version=version,
        problem=problem,
        total=len(pictures),
        missing=sum(picture.caption is None for picture in pictures),
        by_a_model=sum(picture.is_model_written for picture in pictures),
        rows=[(site.places.place(picture.path), picture) for picture in shown],
        page=page,
        pages=pages,
    )


def _write(site: Site, form: FormData) -> Response:
    values = texts_in(form)
    place = site.places.at(values.get("data", ""))
    if "stop" in values:
        if job := _job(site, place):
            job.stop()
    else:
        _pictures(site, place)  # which refuses what the command would
        site.launcher.start(orders.captioning(place.path, values, site.library.device))
    return nothing_new()


def _correct(site: Site, form: FormData) -> Response:
    """Save a caption, unless it has changed since the page has shown it."""
    values = texts_in(form)
    place = site.places.at(values.get("data", ""))
    file = site.places.at(values.get("file", ""))
    with site.queue.locked():
        picture = next((p for p in _pictures(site, place) if p.path == file.path), None)
        if picture is None:
            raise UserError("This picture is no longer there.")
        if (picture.caption or "").split() != values.get("before", "").split():
            raise UserError(
                f"This caption has changed meanwhile, to “{picture.caption or ''}”. "
                "Yours is not saved: copy it, and reload the page."
            )
        correct_caption(picture, values.get("caption", ""))
    return nothing_new()


ROUTES = [get("/captions", _page), post("/captions", _write), post("/caption", _correct)]
