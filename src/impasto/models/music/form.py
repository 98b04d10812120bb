"""Forms such as AABA: where each section lies, and what a returning one keeps."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.models.music.ensemble import Ensemble

_USUAL_BARS = 8


class Section(NamedTuple):
    steps: range
    source: int | None = None
    """For one that returns: the step at which it first began."""


def parse_form(form: str, bars: int | None, bar: int) -> list[Section]:
    """A letter for each section. They share the `bars` evenly, or have eight each."""
    letters = re.sub(r"[\s,'′’-]", "", str(form)).upper()  # noqa: RUF001
    if not re.fullmatch(r"[A-Z]+", letters):
        raise UserError(f"Cannot read {form!r} as a form. Give a letter a section, as in AABA.")
    each, left = divmod(_USUAL_BARS * len(letters) if bars is None else bars, len(letters))
    if left or each < 1:
        raise UserError(
            f"The {len(letters)} sections of {letters} cannot share {bars} bars evenly. Give "
            f"--bars {max(1, each) * len(letters)}, or another multiple of {len(letters)}."
        )
    size = each * bar
    firsts = (letters.index(letter) for letter in letters)
    return [
        Section(range(n * size, (n + 1) * size), first * size if first < n else None)
        for n, first in enumerate(firsts)
    ]


def laid_out(lines: Mapping[str, Tensor], sections: list[Section]) -> dict[str, Tensor]:
    """Chords and the like for each step.

    They go to the new sections in turn, and return with them. Any that are too long for that are
    taken to be written out for the whole piece.
    """
    places: dict[int, Tensor] = {}
    fresh = 0
    for steps, source in sections:
        if source is None:
            places[steps.start] = torch.arange(fresh, fresh := fresh + len(steps))
        else:
            places[steps.start] = places[source]
    time = torch.cat(list(places.values()))
    return {
        name: line[time % len(line)] if len(line) <= fresh else line for name, line in lines.items()
    }


def returning(
    section: Section, ensemble: Ensemble, bar: int, lines: Mapping[str, Tensor]
) -> Tensor:
    """(T, K * P): the cells that come back as they were. The rest is drawn anew, to fit them.

    The melody comes back but for its last quarter, and the other parts for half of the way. Nothing
    does from the first bar on that has other chords, or another rhythm.
    """
    assert section.source is not None
    time = torch.arange(len(section.steps))
    bars = len(time) // bar
    for line in lines.values():
        now, then = (
            line[(start + time) % len(line)] for start in (section.steps[0], section.source)
        )
        is_same = (now == then).reshape(len(time) // bar, -1).all(1)
        bars = min(bars, int(is_same.cumprod(0).sum()))
    share = torch.where(ensemble.columns([ensemble.lead]), 0.75, 0.5)
    half_bars = (share * 2 * len(time) / bar).floor()
    return time[:, None] < (half_bars * (bar // 2)).clamp(max=bars * bar)
