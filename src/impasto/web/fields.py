"""The playground's forms, made from the options that each family declares for its commands."""

import importlib.util
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.model_options import has_command, options_of
from impasto.core.plugin import Option
from impasto.web.wording import in_our_words

Control = Literal[
    "text", "lines", "numbers", "number", "checkbox", "select", "several", "file", "files"
]

COMMANDS = {
    "sample": "New",
    "translate": "Apply",
    "reconstruct": "Reconstruct",
    "walk": "Walk",
    "inpaint": "Redo a part",
    "score": "Score",
}
"""The commands that the page can run, with their names there."""

MORE = "More options"
"""The heading of the folded options that their family's guide gives no other."""

_MOST_FRAMES = 240
_LABELS = {
    "image": "Start from pictures",
    "label": "Class",
    "n": "How many",
    "native": "Work at full size",
    "upscale": "Enlarge with",
    "fps": "Frames a second",
}
_ABOUT_FLAGS = re.compile(r"^With [\w ]+: | ?Repeat it( for several in turn)?\.")
_CONDITION_OF = {"label": "label", "prompt": "prompt", "negative_prompt": "prompt"}
# Each of these fields is switched off, in sight, while one of its rivals is filled in.
_RIVALS = {
    "n": ("style",),
    "seed": ("style",),
    "vary": ("style",),
    "resize": ("tile",),
    "chords": ("chords_from",),
}


@dataclass(frozen=True)
class Field:
    name: str
    label: str
    control: Control
    kind: Any = str
    value: Any = None
    """What it holds at first."""
    usual: float | None = None
    """Where its slider rests while it is empty, and the model decides."""
    hint: str = ""
    choices: Sequence[tuple[str, str]] = ()
    """Each with its text. A request names them by their numbers, which no browser alters."""
    span: tuple[float, float] | None = None
    fold: str | None = None
    """The heading under which it is folded away. None if it is in view."""
    is_song: bool = False
    """Whether it takes one MIDI file, with any annotations that belong to that."""
    rivals: Sequence[str] = ()
    needs: str | None = None
    """The field without which it has no meaning, and is out of sight."""

    @property
    def is_whole(self) -> bool:
        return self.kind is int


def commands_of(model: Model) -> list[str]:
    """The commands that the page can run with a model, its main one first."""
    family = model.family
    main = family.guide.use
    if main in family.commands and not has_command(main, model):
        raise UserError(f"A {type(model).__name__} has no method `{main}`, so it cannot play here.")
    names = [name for name in COMMANDS if name in family.options and has_command(name, model)]
    if "score" in family.options:
        names.append("score")
    return list(dict.fromkeys([main, *names]))


def paints_a_mask(model: Model, command: str) -> bool:
    return "mask" in model.family.flags(command)


def fields_for(model: Model, command: str, upscalers: Sequence[str] = ()) -> dict[str, Field]:
    """The form of a command: first the usual fields, and then those that are folded away."""
    options = _options(model, command)
    usual = _usual(model, command)
    folds = {name: heading for heading, names in model.family.guide.folds.items() for name in names}
    fields = {}
    for name in dict.fromkeys([*usual, *folds, *options]):
        if name in options and _is_offered(model, command, name, options[name]):
            field = _field(name, options[name], usual.get(name), model, command)
            fields[name] = field if name in usual else replace(field, fold=folds.get(name, MORE))
    if "upscale" in fields:
        choices = [(name, name) for name in upscalers]
        fields["upscale"] = replace(fields["upscale"], control="select", choices=choices)
        if not choices:
            del fields["upscale"]
    if command == "walk":
        fields["file_type"] = _file_type()

    has_style_file = "style" in fields and fields["style"].kind is Path
    labels = {name: field.label for name, field in fields.items()}
    for name, field in fields.items():
        rivals = [other for other in _RIVALS.get(name, ()) if other in fields]
        fields[name] = replace(
            field,
            hint=in_our_words(field.hint, labels),
            rivals=[other for other in rivals if other != "style" or has_style_file],
            needs="image" if name == "strength" and "image" in fields else None,
        )
    return fields


def unseen_options(model: Model, command: str) -> dict[str, Any]:
    """What the page always passes for its own sake, such as the sound that it plays."""
    options = _options(model, command)
    return {
        name: value
        for name, value in _usual(model, command).items()
        if name in options and name != "input" and options[name].about.offered != "everywhere"
    }


def _options(model: Model, command: str) -> Mapping[str, Option]:
    return model.family.declared(command) if command == "score" else options_of(command, model)


def _usual(model: Model, command: str) -> dict[str, Any]:
    usual = model.family.guide.form(command, model)
    # What to make comes before how.
    first = {name: usual[name] for name in ("input", "prompt", "label") if name in usual}
    usual = first | usual
    if command == "sample":
        usual |= {name: usual.get(name) for name in ("image", "strength")}
    return usual


def _is_offered(model: Model, command: str, name: str, option: Option) -> bool:
    if name == "input":
        return True
    if option.about.offered != "everywhere" or option.about.reads:
        return False
    if name in _CONDITION_OF:
        return _CONDITION_OF[name] == model.asks_for()
    return model.family.guide.offers(command, name, model)


def _field(name: str, option: Option, value: Any, model: Model, command: str) -> Field:
    kind, about = option
    label = about.label or _LABELS.get(name) or name.replace("_", " ").capitalize()
    if name == "image" and command == "walk":
        label = "Pictures to pass through"
    hint = _ABOUT_FLAGS.sub("", about.help)
    if about.help.startswith("With "):
        hint = hint[:1].upper() + hint[1:]
    field = Field(name, label, "text", kind, value, hint=hint)
    if kind is Path and model.family.guide.takes_songs:
        return replace(field, control="files", is_song=True)
    if kind in (Path, list[Path]):
        takes_many = kind is not Path or (name == "input" and command != "inpaint")
        return replace(field, control="files" if takes_many else "file")
    if name == "label":
        classes = [(label, label) for label in model.spec.classes]
        return replace(field, control="select" if kind is str else "several", choices=classes)
    if about.choices:
        return replace(field, control="select", choices=[(text, text) for text in about.choices])
    if kind is bool:
        return replace(field, control="checkbox")
    if kind == list[str] and name == "prompt":
        return replace(field, control="lines", hint="One on each line.")
    if kind == list[int]:
        return replace(field, control="numbers", hint=f"{field.hint} Give several with commas.")
    if kind is float and about.span:
        # A default that is sent is a wish, which a model may have to refuse. So it is not sent.
        return replace(field, control="number", span=about.span, value=None, usual=value)
    if kind in (int, float):
        span = (2, _MOST_FRAMES) if name == "frames" else about.span
        return replace(field, control="number", span=span)
    return field


def _file_type() -> Field:
    choices = [(".gif", "GIF"), (".png", "A strip of pictures")]
    if importlib.util.find_spec("av"):
        choices.insert(0, (".mp4", "Video"))
    return Field("file_type", "Save as", "select", value=choices[0][0], choices=choices)


def parsed(field: Field, typed: Sequence[str]) -> Any:
    """What a request holds for a field, as its command takes it. None if it is left empty."""
    texts = [text.strip() for text in typed if text.strip()]
    if not texts:
        return None
    if field.control == "checkbox":
        return True
    if field.control in ("select", "several"):
        by_number = {str(number): value for number, (value, _) in enumerate(field.choices)}
        if not set(texts) <= by_number.keys():
            raise UserError(f"“{field.label}” has other choices now. Reload the page.")
        chosen = [by_number[text] for text in texts]
        return chosen if field.control == "several" else chosen[0]
    if field.control == "numbers":
        return [_number(field, word, int) for word in re.split(r"[\s,]+", texts[0]) if word]
    if field.control == "number":
        return _number(field, texts[0], field.kind)
    if field.kind == list[str]:
        return [line.strip() for line in texts[0].splitlines() if line.strip()]
    return texts[0]


def _number(field: Field, text: str, kind: type[int] | type[float]) -> float:
    try:
        number = kind(text)
        if not math.isfinite(number):
            raise ValueError(text)
    except (ValueError, OverflowError):
        wanted = "a number" if kind is float else "whole numbers"
        raise UserError(f"“{field.label}” takes {wanted}, not {text!r}.") from None
    if kind is int and field.span and number > field.span[1]:
        raise UserError(f"“{field.label}” goes up to {field.span[1]} on this page.")
    return number
