"""Turning what a musician asks for into conditioning fields and constraints on each step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError, suggestion
from impasto.core.specs import DataSpec
from impasto.data.midi.chords import Chords, flags, parse_progression, to_vectors
from impasto.data.midi.metre import Metre
from impasto.models.music.rhythm import parse_rhythm
from impasto.models.music.scales import STYLES, parse_scale, scales_of


@dataclass(frozen=True)
class Control:
    """Holds a roll to a scale and a rhythm, by editing each estimate of it (Zhu et al. 2025)."""

    allowed: Tensor | None = None
    """(T, P), true where a note may sound."""
    counts: Tensor | None = None
    """(T,): the notes that must begin at each step; -1 where any number may."""

    def window(self, steps: slice, device: torch.device) -> "Control":
        parts = (self.allowed, self.counts)
        return Control(*(None if part is None else part[steps].to(device) for part in parts))

    def edit(self, clean: Tensor, margin: float, free: Tensor) -> Tensor:
        """The least change to rolls (B, 2, T, P) that puts each cell `margin` on its side of 0.5.

        New onsets go only where `free` (B, T, P). Without a rhythm, each step keeps its number of
        onsets, so that a scale moves notes, and does not merely remove them.
        """
        if self.allowed is None and self.counts is None:
            return clean
        on, off = 0.5 + margin, 0.5 - margin
        onsets, sustains = clean.unbind(1)
        is_open = free if self.allowed is None else free & self.allowed
        own = ((onsets > 0.5) & free).sum(2, keepdim=True)
        ranks = onsets.masked_fill(~is_open, -torch.inf).argsort(2, descending=True).argsort(2)
        is_set = torch.zeros_like(own, dtype=torch.bool)
        if self.counts is not None:
            is_set = self.counts[:, None] >= 0
            own = torch.where(is_set, self.counts[:, None], own)
        chosen = (ranks < own) & is_open
        # What is on its side already, and is not prescribed, stays as it is.
        is_moved = is_set | ~is_open | (chosen != (onsets > 0.5))
        edited = torch.where(chosen, onsets.clamp(min=on), onsets.clamp(max=off))
        is_silenced = ~is_open | (chosen & is_moved)
        sustains = torch.where(is_silenced, sustains.clamp(max=off), sustains)
        return torch.stack([torch.where(is_moved, edited, onsets), sustains], 1)


@dataclass(frozen=True)
class Request:
    """What the music must follow. Chords, texture and rhythm loop, and a melody ends."""

    spec: DataSpec
    chords: str | Chords | None = None
    texture: Tensor | None = None
    melody: Tensor | None = None
    rhythm: str | None = None
    soft_rhythm: bool = False
    key: str | None = None
    scale: str | None = None
    style: str | None = None

    def __post_init__(self) -> None:
        assert self.spec.roll is not None
        given = self.spec.roll.given
        for name in ("chords", "texture", "melody"):
            is_for_scale = name == "chords" and self.scale == "chords"
            if getattr(self, name) is not None and name not in given and not is_for_scale:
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
        assert self.spec.roll is not None
        metre, lines = Metre.parse(self.spec.roll.metre), {}
        if isinstance(self.chords, str):
            lines["chords"] = torch.from_numpy(parse_progression(self.chords, metre))
        elif self.chords is not None:
            form = "text, or whole numbers (T, 3)"
            lines["chords"] = _checked(self.chords, "chords", form, (-1, 3))
        if self.rhythm is not None:
            lines["rhythm"] = torch.from_numpy(parse_rhythm(self.rhythm, int(metre.steps)))
        for name in ("texture", "melody"):
            if (roll := getattr(self, name)) is not None:
                lines[name] = checked_roll(roll, name, self.spec.width).transpose(0, 1)
        return lines

    def over(self, steps: int) -> tuple[dict[str, Tensor], Control]:
        """The conditioner's fields, with time as their first axis; and the control."""
        assert self.spec.roll is not None
        time, lines = torch.arange(steps), self.lines()
        fields = {name: line[time % len(line)] for name, line in lines.items()}
        if "melody" in fields:
            fields["melody"][len(lines["melody"]) :] = 0
        allowed = None
        if (scales := self._scales(fields.get("chords"), steps)) is not None:
            classes = (self.spec.roll.lowest + np.arange(self.spec.width)) % 12
            allowed = torch.from_numpy(flags(scales)[:, classes])
        control = Control(allowed, None if self.soft_rhythm else fields.get("rhythm"))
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
        return None if name is None else np.full(steps, parse_scale(name))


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
