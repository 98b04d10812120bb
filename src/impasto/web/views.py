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
    """Indented lines keep their columns, as one of them may point at a word in another."""
    lines, parts = str(error).split("\n"), []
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


def results(found: Results, name: str, step: int | None) -> Html:
    said = [
        tag("p", text, class_="warning" if text.startswith("Warning") else "note")
        for text in dict.fromkeys(found.said)
    ]
    figures = [
        tag(
            "figure",
            tag(
                "a", tag("img", src=_address(path), alt=text), href=_address(path), target="_blank"
            ),
            tag("audio", src=_address(found.sounds[text]), controls="")
            if text in found.sounds
            else None,
            tag("figcaption", text),
        )
        for path, text in found.pictures
    ]
    is_wide = len(figures) == 1 or bool(found.sounds)
    file = found.download
    link = tag(
        "a", f"Download {file.suffix}", href=_address(file), download=file.name, class_="button"
    )
    grid = tag("div", figures, class_="results single" if is_wide else "results")
    return tag("div", weights(name, step), said, link, grid, class_="impasto")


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
