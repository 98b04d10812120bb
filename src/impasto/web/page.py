"""The page's two tabs, in Gradio."""

from pathlib import Path
from typing import Any

import gradio as gr

from impasto.core.errors import ImpastoError
from impasto.core.model import Model
from impasto.core.plugin import Flag
from impasto.runs.pages.markup import Html, tag
from impasto.runs.pages.overview import side_by_side
from impasto.web.library import Library
from impasto.web.playground import controls_for, declared_controls, play

_SECONDS_BETWEEN_LOOKS = 4
_SHOWN_AT_FIRST = 3
STYLE = """
.gradio-container { width: 100%; max-width: 1360px !important; margin: auto; }
.gradio-container .html-container { padding: 0; }
#brand h1 { margin: 0; font-size: 30px; font-weight: 700; color: #d9572b; }
#brand p { margin: 0; opacity: 0.65; }
#result img { width: 100%; max-height: 560px; }
#result .image-frame { width: 100%; }
#results img, #result img { image-rendering: pixelated; object-fit: contain; }
#results .caption-label { max-width: 90%; font-size: 11px; }
.html-container.pending, .html-container .pending { opacity: 1 !important; }
"""


def theme() -> Any:
    """Build the theme, with the system's fonts, since Gradio's own come from another site."""
    fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}
    own = gr.themes.Default(primary_hue="orange", neutral_hue="stone", radius_size="lg", **fonts)  # type: ignore[arg-type]
    return own.set(body_background_fill="#faf8f5", button_primary_background_fill="#d9572b")


def build(library: Library, scratch: Path) -> Any:
    with gr.Blocks(
        title="impasto", fill_width=True, analytics_enabled=False, delete_cache=(600, 3600)
    ) as page:
        brand = tag("h1", "impasto") + tag("p", f"Train, compare and play: {library.root.name}/")
        gr.HTML(brand, elem_id="brand", padding=False)
        with gr.Tab("Runs"):
            _runs(page, library)
        with gr.Tab("Playground") as tab:
            _playground(tab, library, scratch)
    return page


def _problem(error: Exception) -> Html:
    text = tag("p", str(error), class_="warning", style="white-space:pre-wrap")
    return tag("div", text, class_="impasto")


def _runs(page: Any, library: Library) -> None:
    chosen = gr.Dropdown([], multiselect=True, label="Runs to compare", allow_custom_value=True)
    view, known = gr.HTML(padding=False, elem_id="runs"), gr.State([])

    def look(names: list[str] | None) -> Html:
        try:
            return side_by_side(library.overviews(names or []))
        except (ImpastoError, OSError) as error:
            return _problem(error)

    def relist(names: list[str] | None, before: list[str]) -> tuple[Any, Any]:
        """A run that has appeared joins those that are shown."""
        now = list(library.runs())
        if set(now) == set(before):
            return gr.skip(), gr.skip()
        new = [name for name in now if name not in before][:_SHOWN_AT_FIRST]
        return gr.update(choices=now, value=[n for n in names or [] if n in now] + new), now

    timer, quiet = gr.Timer(_SECONDS_BETWEEN_LOOKS), {"show_progress": "hidden"}
    gr.on([page.load, timer.tick], relist, [chosen, known], [chosen, known], **quiet)
    gr.on(
        [page.load, timer.tick, chosen.change],
        look,
        chosen,
        view,
        trigger_mode="always_last",
        **quiet,
    )


def _fields() -> dict[str, Any]:
    """A hidden field for the input picture, and one for each option that a family shows."""
    picture = gr.Image(
        label="Picture",
        type="filepath",
        image_mode=None,
        sources=["upload"],
        height=240,
        visible=False,
    )
    # Text comes first and numbers last.
    controls = sorted(declared_controls().items(), key=lambda item: item[1][0] in (int, float))
    return {"input": picture} | {name: _field(name, *control) for name, control in controls}


def _field(name: str, kind: Any, about: Flag) -> Any:
    common: dict[str, Any] = {"label": about.label, "visible": False}
    if name == "label":
        return gr.Dropdown([], allow_custom_value=True, **common)
    if kind is Path:
        return gr.File(height=120, **common)
    if kind is bool:
        return gr.Checkbox(**common)
    if about.span:
        return gr.Slider(*about.span, step=1 if kind is int else 0.1, **common)
    if kind in (int, float):
        return gr.Number(precision=0 if kind is int else None, **common)
    return gr.Textbox(info=about.help if kind is str else None, **common)


def _first_values(model: Model) -> dict[str, dict[str, Any]]:
    """The updates that show a model's fields. An upload stays from one model to the next."""
    updates = {k: {} if v is None else {"value": v} for k, v in controls_for(model).items()}
    if "label" in updates:
        updates["label"]["choices"] = [("All in turn", ""), *((c, c) for c in model.spec.classes)]
    return updates


def _playground(tab: Any, library: Library, scratch: Path) -> None:
    with gr.Row():
        with gr.Column(scale=1):
            name = gr.Dropdown([], label="Model", allow_custom_value=True)
            fields = _fields()
            go = gr.Button("Generate", variant="primary")
        with gr.Column(scale=2):
            gallery = gr.Gallery(
                label="Results",
                columns=6,
                height="auto",
                interactive=False,
                buttons=["download", "fullscreen"],
                elem_id="results",
            )
            single = gr.Image(
                label="Result",
                interactive=False,
                buttons=["fullscreen"],
                elem_id="result",
                visible=False,
            )
            sound = gr.Audio(label="Sound", interactive=False, buttons=["download"], visible=False)
            download = gr.DownloadButton("Download", visible=False)
            message = gr.HTML(padding=False, elem_id="message")

    def relist(current: str | None) -> Any:
        names = list(library.models())
        return gr.update(
            choices=names, value=current if current in names else next(iter(names), None)
        )

    def fit(chosen: str | None) -> dict[Any, Any]:
        cleared: dict[Any, Any] = {
            part: gr.update(visible=False) for part in (single, sound, download)
        }
        cleared[gallery] = gr.update(value=None, visible=True)
        try:
            shown = _first_values(library.model(chosen))
        except ImpastoError as error:
            return (
                cleared
                | {message: _problem(error)}
                | {f: gr.update(visible=False) for f in fields.values()}
            )
        updates = {
            f: gr.update(visible=key in shown, **shown.get(key, {})) for key, f in fields.items()
        }
        return cleared | updates | {message: ""}

    def generate(values: dict[Any, Any]) -> dict[Any, Any]:
        try:
            model = library.model(values[name])
            results = play(model, {key: values[field] for key, field in fields.items()}, scratch)
        except ImpastoError as error:
            return {message: _problem(error)}
        pictures = [(str(path), caption) for path, caption in results.pictures]
        is_one = len(pictures) == 1
        return {
            message: "",
            gallery: gr.update(value=pictures, visible=not is_one),
            single: gr.update(value=pictures[0][0] if is_one else None, visible=is_one),
            sound: gr.update(
                value=results.sound and str(results.sound), visible=bool(results.sound)
            ),
            download: gr.update(
                value=str(results.download),
                label=f"Download {results.download.suffix}",
                visible=True,
            ),
        }

    outputs = [message, gallery, single, sound, download]
    tab.select(relist, name, name, show_progress="hidden")
    name.change(fit, name, [*outputs, *fields.values()], show_progress="hidden")
    triggers = [go.click, *(f.submit for f in fields.values() if isinstance(f, gr.Textbox))]
    gr.on(triggers, generate, {name, *fields.values()}, outputs, show_progress_on=[gallery, single])
