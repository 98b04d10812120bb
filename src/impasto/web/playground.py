"""The playground without Gradio: the controls for a model, and the command behind Generate."""

import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import impasto
from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.plugin import Flag
from impasto.data.pixels.views import save_view

_KEPT = 20


class Results(NamedTuple):
    pictures: list[tuple[Path, str]]
    """Each with its caption."""
    sound: Path | None
    download: Path


def declared_controls() -> dict[str, tuple[Any, Flag]]:
    """Every option that some family shows on the page, with its type."""
    controls: dict[str, tuple[Any, Flag]] = {}
    for family in catalog.families():
        for name, (kind, about) in family.flags(family.use).items():
            if about.label:
                controls.setdefault(name, (kind, about))
    return controls


def controls_for(model: Model) -> dict[str, Any]:
    """The fields that apply to a model, each with its first value."""
    if not hasattr(model, use := model.family.use):
        raise UserError(f"A {type(model).__name__} has no method `{use}`, so it cannot play here.")
    return model.family.controls(model)


def play(model: Model, fields: Mapping[str, Any], scratch: Path) -> Results:
    """Run the model's main command, into a new folder under `scratch`."""
    family, shown = model.family, controls_for(model)
    options = {key: fields[key] for key in shown if fields.get(key) not in (None, "")}
    for key, (kind, about) in declared_controls().items():
        if kind is int and key in options:  # a request need not keep to the slider
            options[key] = min(int(options[key]), int(about.span[1]) if about.span else 2**53)
    if "input" in shown and "input" not in options:
        raise UserError("Drop in a picture first.")
    for old in sorted(scratch.glob("play-*"), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
        shutil.rmtree(old, ignore_errors=True)
    out = Path(tempfile.mkdtemp(prefix="play-", dir=scratch), "impasto")
    paths = getattr(impasto, family.use)(model, out=out, **{**options, **family.playground})
    names = _captions(model, options)
    pictures = [
        (_viewable(path), names[n % len(names)] if names else path.stem)
        for n, path in enumerate(paths)
    ]
    sound = next(out.glob("*.wav"), None)
    download = paths[0] if len(paths) == 1 else Path(shutil.make_archive(str(out), "zip", out))
    return Results([entry for entry in pictures if entry[0].exists()], sound, download)


def _viewable(path: Path) -> Path:
    """A picture of a result. Measured values are stretched, in a file that is not downloaded."""
    view = path.parents[1] / f"{path.stem}-view.png"
    return view if save_view(path, view) else path.with_suffix(".png")


def _captions(model: Model, options: Mapping[str, Any]) -> Sequence[str]:
    """What the results were asked for, in turn."""
    if not (hasattr(model, "sample") and (asked := model.asks_for())):
        return ()
    if asked in options:
        return [options[asked]]
    return model.prompts.texts(None) if model.prompts else model.spec.classes
