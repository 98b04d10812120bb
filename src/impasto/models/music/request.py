"""Turning what a musician asks for into conditioning fields and constraints on each step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError, suggestion
from impasto.data.midi.chords import Chords, flags, parse_progression, to_vectors
from impasto.data.midi.metre import Metre
from impasto.data.midi.spec import MidiSpec
from impasto.models.music.control import Control
from impasto.models.music.ensemble import Ensemble
from impasto.models.music.rhythm import parse_rhythm
from impasto.models.music.scales import STYLES, parse_scale, scales_of


@dataclass(frozen=True)
class Request:
    """What the music must follow. Chords, texture and rhythm loop, and a melody ends."""

    spec: MidiSpec
    metre: Metre
    chords: str | Chords | None = None
    texture: Tensor | None = None
    melody: Tensor | None = None
    rhythm: str | None = None
    soft_rhythm: bool = False
    key: str | None = None
    scale: str | None = None
    style: str | None = None
    classes: int | None = None
    """The pitch classes to keep to, as bits, unless a key, a scale or a style is named."""
    laid_out: Mapping[str, Tensor] | None = None
    """What stands in for the `lines`, once those have been put in their places."""

    def __post_init__(self) -> None:
        given = self.spec.roll.given
        for name in ("chords", "texture", "melody"):
            is_for_scale = name == "chords" and self.scale == "chords"
            is_a_part = name == "melody" and bool(self.spec.roll.parts)
            if getattr(self, name) is not None and not (name in given or is_for_scale or is_a_part):
                raise UserError(
                    f"This model was not trained to follow {name}, so it takes no --{name}. "
                    f"Leave it out, or train with condition={'+'.join([*given, name])}."
                )
        if self.soft_rhythm and (self.rhythm is None or "rhythm" not in given):
            raise UserError(
                "A soft rhythm needs --rhythm, and a model with rhythm in its condition. "
                "Leave --soft-rhythm out."
            )
        if sum(name is not None for name in (self.key, self.scale, self.style)) > 1:
            raise UserError("Give only one of --key, --scale and --style.")

    def lines(self) -> dict[str, Tensor]:
        """All that is given, with time as its first axis, each at its own length."""
        if self.laid_out is not None:
            return dict(self.laid_out)
        metre, lines = self.metre, {}
        if isinstance(self.chords, str):
            lines["chords"] = torch.from_numpy(parse_progression(self.chords, metre))
        elif self.chords is not None:
            form = "text, or whole numbers (T, 3)"
            lines["chords"] = _checked(self.chords, "chords", form, (-1, 3))
        if self.rhythm is not None:
            lines["rhythm"] = torch.from_numpy(parse_rhythm(self.rhythm, int(metre.steps)))
        for name in ("texture", "melody"):
            if (roll := getattr(self, name)) is not None and name in self.spec.roll.given:
                lines[name] = checked_roll(roll, name, self.spec.width).transpose(0, 1)
        return lines

    def over(self, steps: int, drawn: Tensor) -> tuple[dict[str, Tensor], Control]:
        """The conditioner's fields, with time as their first axis; and the control.

        `drawn` (K * P,) are the columns to fill. A rhythm is for drums only if they are alone.
        """
        time, lines, ensemble = torch.arange(steps), self.lines(), Ensemble(self.spec)
        pitched = ensemble.columns(ensemble.pitched)
        is_for_drums = bool(drawn.any()) and not (drawn & pitched).any()
        fields = {name: line[time % len(line)] for name, line in lines.items()}
        if "melody" in fields:
            fields["melody"][len(lines["melody"]) :] = 0
        allowed = None
        if (scales := self._scales(fields.get("chords"), steps)) is not None and not is_for_drums:
            classes = np.tile(ensemble.pitches, len(ensemble.parts)) % 12
            allowed = torch.from_numpy(flags(scales)[:, classes])
        if is_for_drums and (self.soft_rhythm or self.key or self.scale or self.style):
            raise UserError("Drums have no key, and take no soft rhythm. Leave that out.")
        counts = None if self.soft_rhythm else fields.get("rhythm")
        control = Control(allowed, counts, pitched != is_for_drums, len(ensemble.parts))
        if is_for_drums:
            fields.pop("rhythm", None)
        if "chords" in fields:
            fields["chords"] = torch.from_numpy(to_vectors(fields["chords"].numpy()))
        given = self.spec.roll.given
        return {name: fields[name].float() for name in given if name in fields}, control

    def _scales(self, chords: Tensor | None, steps: int) -> Chords | None:
        if self.scale == "chords":
            if chords is None:
                raise UserError("--scale chords follows the chords, but none are given. Add them.")
            return scales_of(chords.numpy())
        if self.style is not None and self.style.lower() not in STYLES:
            raise UserError(
                f"There is no style {self.style!r}.{suggestion(self.style, STYLES)} "
                f"Choose {' or '.join(STYLES)}; or give a --scale."
            )
        names = self.key, self.scale, self.style and STYLES[self.style.lower()]
        name = next((name for name in names if name is not None), None)
        classes = self.classes if name is None else parse_scale(name)
        return None if classes is None else np.full(steps, classes)


def checked_roll(roll: Any, name: str, pitches: int) -> Tensor:
    form = f"a roll (2, T, {pitches}) of 0 and 1"
    return _checked(roll, name, form, (2, -1, pitches), binary=True) > 0


def _checked(
    value: Any, name: str, form: str, shape: tuple[int, ...], *, binary: bool = False
) -> Tensor:
    if isinstance(value, Tensor | np.ndarray) and value.ndim == len(shape) and 0 not in value.shape:
        tensor = torch.as_tensor(value).cpu()
        fits = all(wanted in (-1, size) for wanted, size in zip(shape, tensor.shape, strict=True))
        if fits and (not binary or ((tensor == 0) | (tensor == 1)).all()):
            return tensor.long()
    found = getattr(value, "shape", type(value).__name__)
    raise UserError(f"Give the {name} as {form}, not {found}.")
