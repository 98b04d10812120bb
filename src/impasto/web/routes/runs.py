"""The page Runs: a card for each run, and all that can be done from it."""

import shutil
from pathlib import Path

from starlette.datastructures import FormData, QueryParams
from starlette.responses import FileResponse, HTMLResponse, Response

import impasto
from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.notices import overheard
from impasto.reports.overviews import overview
from impasto.reports.pages.overview import report
from impasto.storage.model_folder import read_description
from impasto.web import orders
from impasto.web.board import Card
from impasto.web.routes.answers import get, go_to, nothing_new, post, rendered, texts_in
from impasto.web.site import Site
from impasto.web.uploads import file_name
from impasto.web.wording import in_our_words, without_folders

_PATIENCE_OF_A_REPORT = 120
_FORMATS = {
    "impasto": "impasto: loads wherever impasto runs",
    "onnx": "ONNX: runs without PyTorch",
    "bioimageio": "BioImage Model Zoo: for Fiji, ilastik and napari",
}


def _page(site: Site, query: QueryParams) -> Response:
    cards, version = site.board.look()
    if query.get("version") == version:
        return nothing_new()
    template = "cards" if "version" in query else "runs"
    return rendered(template, cards=cards, version=version, library=site.library)


def _preview(site: Site, query: QueryParams) -> Response:
    preview = site.board.card(query.get("run", "")).preview
    if preview is None or not preview.is_file() or not site.places.holds(preview):
        raise UserError("This run has no preview yet.")
    return FileResponse(preview, headers={"cache-control": "private, max-age=3600"})


def _report(site: Site, query: QueryParams) -> Response:
    """A new report. The stored one is never served, as it may be from anyone."""
    name = query.get("run", "")
    page = report(overview(site.library.run(name), name), _PATIENCE_OF_A_REPORT)
    # It has a policy of its own, which allows its one script and no request.
    return HTMLResponse(page, headers={"content-security-policy": "frame-ancestors 'none'"})


def _card_for(site: Site, name: str, action: str) -> Card:
    card = site.board.card(name)
    if action not in card.actions:
        raise UserError(f"{site.library.title(name)} is {card.state} now, so that is not possible.")
    return card


def _dialog(site: Site, query: QueryParams) -> Response:
    action = query.get("action", "")
    card = _card_for(site, query.get("run", ""), action)
    return rendered(
        "dialog",
        action=action,
        card=card,
        title=site.library.title(card.name),
        new_name=site.launcher.free_name(f"{card.path.name}-larger"),
        formats=_formats_of(card.path) if action == "export" else {},
    )


def _formats_of(run: Path) -> dict[str, str]:
    family = catalog.family_of("model", read_description(run / "model")["type"])
    return {name: _FORMATS.get(name, name) for name in ("impasto", *family.exporters)}


def _act(site: Site, form: FormData) -> Response:
    values = texts_in(form)
    action = values.get("action", "")
    card = _card_for(site, values.get("run", ""), action)
    device = site.library.device
    if action == "export":
        return _export(site, card, values.get("format", ""))
    if action == "extend":
        site.launcher.start(orders.extended(card.path, values, device))
    elif action == "grow":
        site.launcher.start(orders.grown(site.places, card.path, values, device), is_new=True)
    elif action == "resume":
        site.launcher.start(orders.resumed(card.path, {}, device))
    elif action == "mend":
        site.launcher.start(orders.resumed(card.path, card.remedy, device))
    else:
        assert card.job is not None
        if action == "stop":
            card.job.stop()
        elif action == "repeat":
            site.launcher.repeat(card.job)
        else:
            card.job.forget()
    return go_to("./") if action in ("extend", "grow") else nothing_new()


def _export(site: Site, card: Card, format: str) -> Response:
    library = site.library
    if format not in _formats_of(card.path):
        raise UserError("Choose one of the formats.")
    with site.scratch.one_at_a_time, overheard() as said:
        out = site.scratch.new_folder() / file_name(card.path.name)
        try:
            impasto.export(
                card.path,
                out=out,
                format=format,
                device=library.device,
                trust_code=library.trust_code,
            )
        except UserError as error:
            raise UserError(in_our_words(str(error), {"format": "Format"})) from error
        archive = Path(shutil.make_archive(str(out), "zip", out.parent, out.name))
        address = site.scratch.offered(archive)
    messages = [in_our_words(without_folders(text, [out.parent]), {}) for text in said]
    return rendered("exported", address=address, archive=archive, messages=messages)


ROUTES = [
    get("/", _page),
    get("/preview", _preview),
    get("/report", _report),
    get("/dialog", _dialog),
    post("/act", _act),
]
