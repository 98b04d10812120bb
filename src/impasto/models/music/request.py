"""Turning what a musician asks for into conditioning fields and constraints on each step."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt
from torch import Tensor

from impasto.core.errors import UserError, suggestion
from impasto.core.settings import Settings
from impasto.data.midi.chords import Chords, flags, to_vectors
from impasto.data.midi.keys import KEYS, Key
from impasto.data.midi.metre import Metre
from impasto.data.midi.numerals import has_numerals, parse_with_numerals
from impasto.models.music import by_part
from impasto.models.music.control import Control
from impasto.models.music.ensemble import Ensemble
from impasto.models.music.rhythm import parse_rhythm
from impasto.models.music.scales import STYLES, key_of_scale, parse_scale, scales_of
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
    density: str | float | None = None
    register: str | None = None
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
            lines["chords"] = torch.from_numpy(
                parse_with_numerals(self.chords, self.metre, self.named_key)
            )
        elif self.chords is not None:
            form = "text, or whole numbers (T, 3)"
            lines["chords"] = _checked(self.chords, "chords", form, (-1, 3))
        if self.rhythm is not None:
            lines["rhythm"] = torch.from_numpy(parse_rhythm(self.rhythm, int(self.metre.steps)))
        for name, roll in {"texture": self.texture, "melody": self.melody}.items():
            if roll is not None and name in self.ensemble.conditions:
                lines[name] = checked_roll(roll, name, len(self.ensemble.pitches)).transpose(0, 1)
        return lines

    def over(self, time: Tensor, drawn: Tensor) -> tuple[dict[str, Tensor], Control]:
        """The conditioner's fields at the steps `time`, with time first; and the control.

        `drawn` (K * P,) are the columns to fill. A rhythm is for drums only if they are alone.
        """
        ensemble, steps = self.ensemble, len(time)
        pitched = ensemble.columns(ensemble.pitched)
        is_for_drums = bool(drawn.any()) and not (drawn & pitched).any()
        lines = self.lines()
        fields = {name: line[time % len(line)] for name, line in lines.items()}
        if "melody" in fields:
            fields["melody"][time >= len(lines["melody"])] = 0
        scales = self.scales(fields["chords"].numpy() if "chords" in fields else None, steps)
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

    def scales(self, chords: Chords | None, steps: int) -> Chords | None:
        """The pitch classes that each step allows, as bits; None if all are."""
        if self.scale == "chords":
            if chords is None:
                raise UserError("--scale chords follows the chords, but none are given. Add them.")
            return scales_of(chords)
        classes = self.classes if self._scale_name is None else parse_scale(self._scale_name)
        if classes is None:
            return None
        if chords is not None and isinstance(self.chords, str) and has_numerals(self.chords):
            return classes | chords[:, 1]  # as V in minor has its leading note
        return np.full(steps, classes)

    @property
    def _scale_name(self) -> str | None:
        if self.style is None:
            return self.key if self.scale in (None, "chords") else self.scale
        if self.style.lower() not in STYLES:
            raise UserError(
                f"There is no style {self.style!r}.{suggestion(self.style, STYLES)} "
                f"Choose {' or '.join(STYLES)}; or give a --scale."
            )
        return STYLES[self.style.lower()]

    @property
    def named_key(self) -> Key | None:
        return None if self._scale_name is None else key_of_scale(self._scale_name)

    def signature(self, key: Key) -> Key:
        """The key to write: a mode has the signature of the scale that holds its notes."""
        classes = 0 if self._scale_name is None else parse_scale(self._scale_name)
        alike = (own for own in (key, *KEYS) if own.is_minor == key.is_minor)
        return next((own for own in alike if not classes & ~own.classes), key)

    @cached_property
    def densities(self) -> dict[int, float]:
        """The notes a quarter that are asked of some parts."""
        return by_part.densities(self.ensemble, self.density)

    @cached_property
    def registers(self) -> dict[int, range]:
        return by_part.registers(self.ensemble, self.register)

    def within_registers(self, redo: Tensor) -> Tensor:
        """The cells (T, K * P) to draw, less those outside their part's register."""
        ensemble, redo = self.ensemble, redo.clone()
        for flag, parts in ("register", [*self.registers]), ("density", [*self.densities]):
            if parts and not (redo & ensemble.columns(parts)).any():
                raise UserError(
                    f"--{flag} is for no part that is written here. Leave it out, or name the "
                    f"part, as in --{flag} {ensemble.parts[ensemble.main].name}=..."
                )
        for number, register in self.registers.items():
            redo[:, ensemble.place(number)] &= torch.from_numpy(np.isin(ensemble.pitches, register))
        return redo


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
