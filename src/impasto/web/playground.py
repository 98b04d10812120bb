"""What the playground offers for a model, and what it does with the answers. It knows no Gradio."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from impasto.commands.sample import sample
from impasto.commands.tokenize import reconstruct
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.models.music.model import Music
from impasto.models.translation.commands import translate
from impasto.models.translation.model import Translating
from impasto.models.translation.styles import StyleTranslator
from impasto.nn.tokenizer import Tokenizer

MOST_RESULTS, MOST_BARS = 32, 64
_KEPT = 20


class Results(NamedTuple):
    pictures: list[tuple[Path, str]]
    """Each with its caption."""
    sound: Path | None
    download: Path


def controls_for(model: Model) -> set[str]:
    """The names of the fields that apply."""
    if isinstance(model, Music):
        given = model.conditioner.given
        more = {"chords"} & set(given) | ({"melody"} if "melody" in given else set())
        return {"bars", "tempo", "key", "seed", *more}
    if isinstance(model, Tokenizer):
        return {"picture", "resize"}
    if isinstance(model, Translating):
        styles = {"seed", "count"} if isinstance(model, StyleTranslator) else set()
        return {"picture", "resize", *styles, *["reverse"] * model.is_two_way}
    if not hasattr(model, "sample"):
        raise UserError(f"A {type(model).__name__} has no method `sample`, so it cannot play here.")
    asked = [name] if (name := model.asks_for()) else []
    settings = getattr(model.config, "conditioner", None)
    return {"count", "seed", *asked, *["guidance"] * bool(getattr(settings, "dropout", 0))}


def play(model: Model, fields: Mapping[str, Any], scratch: Path) -> Results:
    """It calls what the commands call, into a new folder under `scratch`."""
    options = {key: fields[key] for key in controls_for(model) if fields[key] not in (None, "")}
    for key, most in {"count": MOST_RESULTS, "bars": MOST_BARS, "seed": 2**53}.items():
        if key in options:
            options[key] = min(most, int(options[key]))
    for old in sorted(scratch.glob("play-*"), key=lambda path: path.stat().st_mtime)[:-_KEPT]:
        shutil.rmtree(old, ignore_errors=True)
    out, count = (
        Path(tempfile.mkdtemp(prefix="play-", dir=scratch), "impasto"),
        options.pop("count", 1),
    )

    if isinstance(model, Music):
        (piece,) = sample(model, out=out, n=1, wav=True, **options)
        shown = [(piece.with_suffix(".png"), options.get("chords", "piano roll"))]
        return Results(shown, piece.with_suffix(".wav"), piece)
    if isinstance(model, Tokenizer | Translating):
        if (source := options.pop("picture", None)) is None:
            raise UserError("Drop in a picture first.")
        if isinstance(model, Tokenizer):
            paths = reconstruct(model, source, out=out, **options)
        else:
            paths = translate(model, source, out=out, n=count, **options)
        captions = [path.name for path in paths]
    else:
        paths = sample(model, out=out, n=count, **options)
        asked = options.get("prompt") or options.get("label")
        names = (
            [asked] if asked else model.prompts.texts(None) if model.prompts else model.spec.classes
        )
        names = names if model.asks_for() else []
        captions = [names[n % len(names)] if names else path.stem for n, path in enumerate(paths)]
    download = paths[0] if len(paths) == 1 else Path(shutil.make_archive(str(out), "zip", out))
    return Results(list(zip(paths, captions, strict=True)), None, download)
