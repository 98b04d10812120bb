"""Turning what a musician asks for into conditioning fields and constraints on each step."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from impasto.core.errors import UserError, suggestion
from impasto.core.settings import Settings
from impasto.data.midi.chords import Chords, flags, parse_progression, to_vectors
from impasto.data.midi.metre import Metre
from impasto.models.music.control import Control
from impasto.models.music.ensemble import Ensemble
from impasto.models.music.rhythm import parse_rhythm
from impasto.models.music.scales import STYLES, parse_scale, scales_of
from impasto.nn.limits import Repeats, Steps


class Sampling(Settings):
    """The settings by which a model of music draws."""

    sampler: Literal["multistep", "ddim", "ddpm"] = "multistep"
    """With `repeats`, or without parts, a window that keeps notes takes ddpm's steps instead."""
    steps: Steps = 20
    """Number of sampling steps."""
    times: tuple[NonNegativeInt, ...] = ()
    """With process=ddpm: the noise levels to visit, noisiest first, in place of even steps."""
    guidance: NonNegativeFloat = 1.0
    """Classifier-free guidance. 1 is none; more is truer to what is asked, and less varied."""
    rescale: Annotated[float, Field(ge=0, le=1)] = 0.0
    """The share of the guided output that is brought back to its unguided spread."""
    repeats: Repeats = 1
    """Passes per step where notes are kept. More fits the new ones to them better."""


@dataclass(frozen=True)
class Request:
    """What the music must follow. Chords, texture and rhythm loop, and a melody ends."""

    ensemble: Ensemble
    metre: Metre
    _: KW_ONLY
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
        conditions = self.ensemble.conditions
        can_follow = {
            "chords": "chords" in conditions or self.scale == "chords",
            "texture": "texture" in conditions,
            "melody": self.ensemble.takes_melody,
        }
        for name, is_possible in can_follow.items():
            if getattr(self, name) is not None and not is_possible:
                raise UserError(
                    f"This model was not trained to follow {name}, so it takes no --{name}. "
                    f"Leave it out, or train with condition={'+'.join([*conditions, name])}."
                )
        if self.soft_rhythm and (self.rhythm is None or "rhythm" not in conditions):
            raise UserError(
                "A soft rhythm needs --rhythm, and a model with rhythm in its condition. "
                "Leave --soft-rhythm out."
            )
        if sum(name is not None for name in (self.key, self.scale, self.style)) > 1:
            raise UserError("Give only one of --key, --scale and --style.")

    def lines(self) -> dict[str, Tensor]:
        """The chords, rhythm and rolls to follow, with time first, each at its own length."""
        if self.laid_out is not None:
            return dict(self.laid_out)
        lines = {}
        if isinstance(self.chords, str):
            lines["chords"] = torch.from_numpy(parse_progression(self.chords, self.metre))
        elif self.chords is not None:
            form = "text, or whole numbers (T, 3)"
            lines["chords"] = _checked(self.chords, "chords", form, (-1, 3))
        if self.rhythm is not None:
            lines["rhythm"] = torch.from_numpy(parse_rhythm(self.rhythm, int(self.metre.steps)))
        for name, roll in {"texture": self.texture, "melody": self.melody}.items():
            if roll is not None and name in self.ensemble.conditions:
                lines[name] = checked_roll(roll, name, len(self.ensemble.pitches)).transpose(0, 1)
        return lines

    def over(self, steps: int, drawn: Tensor) -> tuple[dict[str, Tensor], Control]:
        """The conditioner's fields for so many steps, with time first; and the control.

        `drawn` (K * P,) are the columns to fill. A rhythm is for drums only if they are alone.
        """
        ensemble = self.ensemble
        pitched = ensemble.columns(ensemble.pitched)
        is_for_drums = bool(drawn.any()) and not (drawn & pitched).any()
        lines = self.lines()
        fields = {name: line[torch.arange(steps) % len(line)] for name, line in lines.items()}
        if "melody" in fields:
            fields["melody"][len(lines["melody"]) :] = 0
        scales = self._scales(fields.get("chords"), steps)
        counts = None if self.soft_rhythm else fields.get("rhythm")
        allowed = None
        if is_for_drums:
            if self.soft_rhythm or self.key or self.scale or self.style:
                raise UserError("Drums have no key, and take no soft rhythm. Leave that out.")
            fields.pop("rhythm", None)
        elif scales is not None:
            classes = np.tile(ensemble.pitches, len(ensemble.parts)) % 12
            allowed = torch.from_numpy(flags(scales)[:, classes])
        columns = ~pitched if is_for_drums else pitched
        if "chords" in fields:
            fields["chords"] = torch.from_numpy(to_vectors(fields["chords"].numpy()))
        fields = {name: fields[name].float() for name in ensemble.conditions if name in fields}
        return fields, Control(allowed, counts, columns, len(ensemble.parts))

    def _scales(self, chords: Tensor | None, steps: int) -> Chords | None:
        """The pitch classes that each step allows, as bits; None if all are."""
        if self.scale == "chords":
            if chords is None:
                raise UserError("--scale chords follows the chords, but none are given. Add them.")
            return scales_of(chords.numpy())
        name = self.scale if self.key is None else self.key
        if self.style is not None:
            if self.style.lower() not in STYLES:
                raise UserError(
                    f"There is no style {self.style!r}.{suggestion(self.style, STYLES)} "
                    f"Choose {' or '.join(STYLES)}; or give a --scale."
                )
            name = STYLES[self.style.lower()]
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
    actual = getattr(value, "shape", type(value).__name__)
    raise UserError(f"Give the {name} as {form}, not {actual}.")
