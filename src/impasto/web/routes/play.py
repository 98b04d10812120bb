"""The page Playground. Each model and command is a page of its own, so no value carries over."""

import tempfile
from collections import defaultdict
from pathlib import Path

from starlette.datastructures import FormData, QueryParams
from starlette.responses import FileResponse, Response

from impasto.core.errors import ImpastoError, UserError
from impasto.web.fields import COMMANDS, commands_of, fields_for, paints_a_mask
from impasto.web.pictures import as_webp, view_of
from impasto.web.playground import LARGEST_VIEW, Upload, play, saved
from impasto.web.routes.answers import get, post, rendered
from impasto.web.site import Site
from impasto.web.wording import in_our_words

_SHOWN_IN_THE_PAGE = ".png", ".gif", ".mp4", ".wav"


def _page(site: Site, query: QueryParams) -> Response:
    library = site.library
    models = list(library.models())
    name = query.get("model") or next(iter(models), None)
    page = {"library": library, "models": sorted(models), "name": name}
    if name is None:
        return rendered("play", **page, problem=None, fields=None)
    try:
        model = library.model(name)
        commands = commands_of(model)
    except ImpastoError as error:
        return rendered("play", **page, problem=in_our_words(str(error), {}), fields=None)
    command = query["command"] if query.get("command") in commands else commands[0]
    return rendered(
        "play",
        **page,
        problem=None,
        step=library.step(name),
        commands={word: COMMANDS.get(word, word.capitalize()) for word in commands},
        command=command,
        fields=list(fields_for(model, command, library.upscalers()).values()),
        paints=paints_a_mask(model, command),
    )


def _parts(form: FormData) -> tuple[dict[str, list[str]], dict[str, list[Upload]]]:
    typed, uploads = defaultdict(list), defaultdict(list)
    for key, value in form.multi_items():
        if isinstance(value, str):
            typed[key].append(value)
        elif value.filename:
            uploads[key].append(Upload(value.filename, value.file))
    return typed, uploads


def _generate(site: Site, form: FormData) -> Response:
    typed, uploads = _parts(form)
    name, command = (str(form.get(key, "")) for key in ("_model", "_command"))
    with site.scratch.one_at_a_time:
        step = site.library.step(name)
        made = play(site.library, name, command, typed, uploads, site.scratch.new_folder())
        title = site.library.title(name)
        return rendered("results", made=made, title=title, step=step, offered=site.scratch.offered)


def _view(site: Site, form: FormData) -> Response:
    """A picture of a file that is chosen in the form. The file is not kept."""
    with tempfile.TemporaryDirectory(dir=site.scratch.folder) as folder:
        for file in saved(_parts(form)[1]["file"][:1], Path(folder)):
            return Response(as_webp(view_of(file, LARGEST_VIEW)), media_type="image/webp")
    raise UserError("Choose a file.")


def _result(site: Site, query: QueryParams) -> Response:
    file = site.scratch.file(query.get("key", ""))
    if file is None or not file.is_file():
        raise UserError("This result is no longer kept. Make it again.")
    how = "inline" if file.suffix in _SHOWN_IN_THE_PAGE else "attachment"
    return FileResponse(file, filename=file.name, content_disposition_type=how)


ROUTES = [
    get("/play", _page),
    post("/generate", _generate),
    post("/view", _view),
    get("/result", _result),
]
