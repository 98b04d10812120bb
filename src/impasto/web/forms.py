"""The playground's tab: a form for each model and command, built from the command's own flags."""

from pathlib import Path
from typing import Any

import gradio as gr

from impasto.core.errors import ImpastoError
from impasto.core.model import Model
from impasto.core.notices import quoted
from impasto.reports.pages.markup import Html, tag
from impasto.web import views
from impasto.web.library import Library
from impasto.web.playground import Field, commands_of, fields_for, paints_a_mask, play, upload_view

_QUIET: Any = {"show_progress": "hidden"}
_WITH_THE_MASK = "(_, ...all) => [document.getElementById('mask')?.toDataURL() ?? '', ...all]"
_INTO_VIEW = """() => setTimeout(() => {
  const answer = document.getElementById('results'), top = answer.getBoundingClientRect().top;
  if (top < 0 || top > innerHeight / 2) answer.scrollIntoView();
}, 100)"""


def nothing_yet(library: Library) -> Html:
    command = f"impasto train diffusion PHOTOS --out {quoted(library.root / 'first')}"
    demo = f"impasto demo --out {quoted(library.root / 'demo')}"
    words = "There is no run here yet. Start one with ", " or, on data in the package, with "
    return views.note(words[0], tag("code", command), words[1], tag("code", demo))


def playground(tab: Any, timer: Any, library: Library, scratch: Path, memory: Any) -> None:
    listed = gr.State(None)
    job = gr.State(None)
    with gr.Row(elem_id="play"):
        with gr.Column(scale=1, min_width=300):
            name = gr.Dropdown([], label="Model", allow_custom_value=True)
            command = gr.Radio([], label="Command", visible=False, interactive=True)
            form = gr.Column()
        with gr.Column(scale=2, elem_id="answer"):
            answer = gr.HTML(padding=False, elem_id="results")
    # A result waits here until it is known to be of the model that is still chosen.
    made = gr.State((None, ""))

    def relist(current: str | None, before: list[str] | None, kept: str | None) -> tuple[Any, ...]:
        newest_first = list(library.models())
        names = sorted(newest_first)
        if names == before:
            return gr.skip(), gr.skip(), gr.skip()
        value = next((model for model in (current, kept, *newest_first) if model in names), None)
        message = gr.skip() if names else nothing_yet(library)
        return gr.update(choices=names, value=value), names, message

    def opened(chosen: str | None) -> tuple[Any, ...]:
        try:
            commands = commands_of(library.model(chosen))
            about = views.weights(chosen or "", library.step(chosen or ""))
        except ImpastoError as error:
            message = views.problem(error) if chosen else gr.skip()
            return message, None, gr.update(visible=False), None
        choices = [(word.title(), word) for word in commands]
        offered = gr.update(choices=choices, value=commands[0], visible=len(commands) > 1)
        return about, chosen, offered, (chosen, commands[0])

    def relist_if_opened(current: str | None, before: list[str] | None) -> tuple[Any, ...]:
        """No model is loaded until the tab has been opened."""
        if before is None:
            return gr.skip(), gr.skip(), gr.skip()
        return relist(current, before, None)

    tab.select(relist, [name, listed, memory], [name, listed, answer], **_QUIET)
    timer.tick(relist_if_opened, [name, listed], [name, listed, answer], **_QUIET)
    name.change(opened, name, [answer, memory, command, job], trigger_mode="always_last", **_QUIET)
    command.input(lambda *both: both, [name, command], job, trigger_mode="always_last", **_QUIET)
    made.change(
        lambda result, now: result[1] if result[0] == now else gr.skip(),
        [made, name],
        answer,
        **_QUIET,
    ).then(None, js=_INTO_VIEW)

    def draw(wanted: tuple[str, str] | None) -> None:
        if wanted is not None:
            with gr.Column(elem_id=f"form-{wanted[0].encode().hex()}-{wanted[1]}"):
                _form(library, *wanted, scratch, made)

    with form:
        gr.render(inputs=job, triggers=[job.change], show_progress="hidden")(draw)


def _form(library: Library, name: str, command: str, scratch: Path, made: Any) -> None:
    model = library.model(name)
    fields = fields_for(model, command)
    parts = dict[str, Any]()
    for key, field in fields.items():
        if not field.is_folded:
            parts[key] = _part(key, field, model, library)
        if key == "input" and field.about.label == "Picture":
            _show_uploads(parts[key], paints=paints_a_mask(model, command))
    go = gr.Button("Generate", variant="primary")
    mask = gr.Textbox(visible=False)
    if folded := {key: field for key, field in fields.items() if field.is_folded}:
        with gr.Accordion("More options", open=False):
            parts |= {key: _part(key, field, model, library) for key, field in folded.items()}

    def generate(painted: str, *typed: Any) -> Any:
        yield name, views.note(f"Working, with {name} ...")
        values = dict(zip(parts, typed, strict=True)) | {"mask": painted}
        try:
            if values.get("upscale"):
                values["upscale"] = library.model(values["upscale"])
            step = library.step(name)
            results = play(library.model(name), command, values, scratch)
            yield name, views.results(results, name, step)
        except ImpastoError as error:
            yield name, views.problem(error)

    lines = (p for p in parts.values() if isinstance(p, gr.Textbox) and p.max_lines == 1)
    triggers = [go.click, *(part.submit for part in lines)]
    gr.on(triggers, generate, [mask, *parts.values()], made, js=_WITH_THE_MASK, **_QUIET)


def _show_uploads(file: Any, *, paints: bool) -> None:
    def shown(path: str | None) -> str:
        try:
            return views.upload(*upload_view(Path(path)), paints=paints) if path else ""
        except ImpastoError as error:
            return views.problem(error)

    file.change(shown, file, gr.HTML(padding=False), **_QUIET)


def _part(name: str, field: Field, model: Model, library: Library) -> Any:
    """Build a field's control. Files go unchecked to the command, which explains a bad one."""
    kind, about, value, is_folded = field
    label = about.label or name.replace("_", " ").capitalize()
    common: dict[str, Any] = {"label": label, "interactive": True}
    if kind in (Path, list[Path]):
        return gr.File(height=130, file_count="single" if kind is Path else "multiple", **common)
    if name == "label":
        return gr.Dropdown(
            list(model.spec.classes), value=None, multiselect=kind is not str, **common
        )
    if kind == list[str] and name == "prompt":
        return gr.Textbox(value, lines=2, max_lines=8, info="One on each line.", **common)
    hint = about.help.replace("Repeat it.", "Give several with commas.")
    common["info"] = hint if is_folded or not about.span else None
    if name == "upscale":
        return gr.Dropdown([("None", ""), *((m, m) for m in library.models())], value="", **common)
    if about.choices:
        return gr.Dropdown(list(about.choices), value=value, **common)
    if kind is bool:
        return gr.Checkbox(bool(value), **common)
    if about.span and value is not None:
        return gr.Slider(*about.span, value=value, step=1 if kind is int else 0.1, **common)
    # A numeric field could not be left empty, which asks for the command's default.
    return gr.Textbox("" if value is None else str(value), max_lines=1, **common)
