"""The page, in Gradio, with its tabs of runs and of their comparison."""

import hashlib
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr

from impasto.core.errors import ImpastoError
from impasto.core.notices import quoted
from impasto.reports.comparison import compared
from impasto.reports.pages.markup import Html, tag
from impasto.reports.pages.overview import side_by_side
from impasto.web import forms, views
from impasto.web.library import Library

_SECONDS_BETWEEN_LOOKS = 4
_SHOWN_AT_FIRST = 3
_QUIET: Any = {"show_progress": "hidden"}


def theme() -> Any:
    """Build the theme, with the system's fonts, since Gradio's own come from another site."""
    fonts = {"font": ["system-ui", "sans-serif"], "font_mono": ["ui-monospace", "monospace"]}
    base = gr.themes.Default(primary_hue="orange", neutral_hue="stone", radius_size="lg", **fonts)  # type: ignore[arg-type]
    return base.set(body_background_fill="#faf8f5", button_primary_background_fill="#d9572b")


def asset(name: str) -> str:
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def build(library: Library, scratch: Path) -> Any:
    with gr.Blocks(
        title="impasto", fill_width=True, analytics_enabled=False, delete_cache=(600, 3600)
    ) as page:
        brand = tag("h1", "impasto") + tag("p", f"Train, compare and play: {library.root.name}/")
        gr.HTML(brand, elem_id="brand", padding=False)
        timer = gr.Timer(_SECONDS_BETWEEN_LOOKS)
        with gr.Tab("Runs"):
            _runs(page, timer, library)
        with gr.Tab("Compare") as tab:
            table = gr.HTML(padding=False, elem_id="comparison")
            tab.select(lambda: _comparison(library), None, table, **_QUIET)
        with gr.Tab("Playground") as tab:
            forms.playground(tab, timer, library, scratch, _remembered(library, "model", None))
        page.load(None, js=asset("painting.js").partition("\n")[2])
    return page


def _remembered(library: Library, name: str, at_first: Any) -> Any:
    """A choice that the browser keeps for this folder. It is no secret."""
    key = hashlib.sha256(ascii(library.root).encode()).hexdigest()[:16]
    return gr.BrowserState(at_first, storage_key=f"impasto-{name}-{key}", secret=key)


def _comparison(library: Library) -> Html:
    if not library.runs():
        return forms.nothing_yet(library)
    try:
        command = tag("code", f"impasto compare {quoted(library.root.name)} --csv")
        table = compared(library.root, follows_links=False).html()
    except ImpastoError as error:
        return views.problem(error)
    return Html(table + views.note("Each score's mean and spread over seeds. As a file: ", command))


def _runs(page: Any, timer: Any, library: Library) -> None:
    chosen = gr.Dropdown([], multiselect=True, label="Runs to show", allow_custom_value=True)
    view = gr.HTML(padding=False, elem_id="runs")
    known = gr.State(None)
    memory = _remembered(library, "runs", {"chosen": [], "known": []})

    def look(names: list[str] | None) -> Html:
        if overviews := library.overviews(names or []):
            return side_by_side(overviews, lambda name: f"/report?run={quote(name, safe='')}")
        return views.note("Choose a run above.") if library.runs() else forms.nothing_yet(library)

    def joined(names: list[str], before: list[str]) -> tuple[Any, list[str]]:
        """A run that has appeared joins those that are shown."""
        now = list(library.runs())
        new = [name for name in now if name not in before][:_SHOWN_AT_FIRST]
        return gr.update(choices=now, value=[n for n in names if n in now] + new), now

    def relist(names: list[str] | None, before: list[str] | None) -> tuple[Any, Any]:
        if before is None or set(library.runs()) == set(before):
            return gr.skip(), gr.skip()
        return joined(names or [], before)

    def remember(names: list[str] | None, listed: list[str] | None) -> Any:
        return gr.skip() if listed is None else {"chosen": names or [], "known": listed}

    recall = page.load(
        lambda kept: joined(kept["chosen"], kept["known"]), memory, [chosen, known], **_QUIET
    )
    recall.then(look, chosen, view, **_QUIET)
    timer.tick(relist, [chosen, known], [chosen, known], **_QUIET)
    gr.on([timer.tick, chosen.change], look, chosen, view, trigger_mode="always_last", **_QUIET)
    chosen.change(remember, [chosen, known], memory, trigger_mode="always_last", **_QUIET)
