"""The playground's results and messages, as HTML."""

from itertools import groupby
from pathlib import Path
from urllib.parse import quote

from impasto.reports.pages.markup import Html, tag
from impasto.web.playground import Results

_CANVAS_SIDE = 512


def _address(path: Path) -> str:
    return f"/gradio_api/file={quote(path.as_posix())}"


def problem(error: object) -> Html:
    """Show an error. Its indented lines keep their columns, as one may point at another."""
    lines = str(error).split("\n")
    parts = []
    for is_quoted, block in groupby(lines, lambda line: line.startswith("  ")):
        parts.append(tag("pre" if is_quoted else "p", "\n".join(block)))
    return tag("div", tag("div", parts, class_="problem", role="alert"), class_="impasto")


def note(*content: object) -> Html:
    return tag("div", tag("p", content, class_="note"), class_="impasto")


def weights(name: str, step: int | None) -> Html:
    if step == 0:
        text = f"{name} has the weights of step 0, so it has learned nothing in this run yet."
        return tag("div", tag("p", text, class_="warning"), class_="impasto")
    return note(name if step is None else f"{name}, with the weights of step {step:,}")


def results(made: Results, name: str, step: int | None) -> Html:
    messages = [
        tag("p", text, class_="warning" if text.startswith("Warning") else "note")
        for text in dict.fromkeys(made.messages)
    ]
    figures = [_figure(path, text, made.sounds.get(text)) for path, text in made.pictures]
    is_wide = len(figures) == 1 or bool(made.sounds)
    file = made.download
    link = tag(
        "a", f"Download {file.suffix}", href=_address(file), download=file.name, class_="button"
    )
    grid = tag("div", figures, class_="results single" if is_wide else "results")
    return tag("div", weights(name, step), messages, link, grid, class_="impasto")


def _figure(picture: Path, caption: str, sound: Path | None) -> Html:
    image = tag("img", src=_address(picture), alt=caption)
    link = tag("a", image, href=_address(picture), target="_blank")
    player = None if sound is None else tag("audio", src=_address(sound), controls="")
    return tag("figure", link, player, tag("figcaption", caption))


def upload(view: Path, size: tuple[int, int], *, paints: bool) -> Html:
    """An uploaded picture; under a canvas, if a mask is to be painted on it."""
    shown = tag("img", src=_address(view), alt="Your picture")
    if not paints:
        return tag("div", tag("div", shown, class_="easel"), class_="impasto")
    width, height = (max(1, round(side * _CANVAS_SIDE / max(size))) for side in size)
    easel = tag("div", shown, tag("canvas", id="mask", width=width, height=height), class_="easel")
    brush = tag("input", type="range", id="brush", min=4, max=160, value=48)
    tools = tag("label", "Brush ", brush), tag("button", "Clear the mask", id="wipe", type="button")
    hint = tag("p", "Paint over what is to be redone.", class_="note")
    return tag("div", hint, easel, tag("div", tools, class_="tools"), class_="impasto")
