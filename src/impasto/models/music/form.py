"""Forms such as AABA: where each section lies, and what a returning one keeps."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.models.music.form_text import Named, read_form

_USUAL_BARS = 8
_INSTRUMENTAL = "intro", "outro", "interlude", "instrumental", "solo", "break"
_LIFTS = {"verse": -2, "chorus": 2, "refrain": 2, "hook": 2}


class Section(NamedTuple):
    steps: range
    source: int | None = None
    """For one that returns: the step at which it first began."""
    name: str = ""

    @property
    def title(self) -> str:
        return self.name.title()

    @property
    def is_sung(self) -> bool:
        return not self.name.endswith(_INSTRUMENTAL)

    @property
    def lift(self) -> int:
        """The semitones by which its tune lies above the usual."""
        return _LIFTS.get(self.name, 0)


def parse_form(form: str, bars: int | None, bar: int) -> list[Section]:
    """The sections of a form, in steps. Those with no length share the `bars`, or have eight."""
    named = read_form(form)
    lengths: dict[str, int] = {}
    for section in named:
        if section.bars:
            lengths.setdefault(section.name, section.bars)
    named = [Named(name, length or lengths.get(name)) for name, length in named]
    each = _shared_length(named, bars)
    sections = []
    firsts: dict[Named, int] = {}
    start = 0
    for section in named:
        stop = start + (section.bars or each) * bar
        sections.append(Section(range(start, stop), firsts.get(section), section.name))
        firsts.setdefault(section, start)
        start = stop
    return sections


def _shared_length(named: list[Named], bars: int | None) -> int:
    """The bars of each section that has no length of its own."""
    if bars is None:
        return _USUAL_BARS
    fixed = sum(section.bars or 0 for section in named)
    sharing = sum(section.bars is None for section in named)
    each = max(1, (bars - fixed) // max(1, sharing))
    if fixed + each * sharing != bars:
        raise UserError(
            f"The {len(named)} sections of this form cannot share {bars} bars evenly. Give "
            f"--bars {fixed + each * sharing}; or leave it out, and give lengths, as in "
            '"Intro:4 Verse:16".'
        )
    return each


def laid_out(lines: Mapping[str, Tensor], sections: list[Section]) -> dict[str, Tensor]:
    """Chords, a rhythm or a texture, laid out over the steps of a form.

    They go to the new sections in turn, and return with them. Any that are too long for that are
    taken to be written out for the whole piece.
    """
    places: dict[int, Tensor] = {}
    fresh = 0
    for steps, source, _ in sections:
        if source is None:
            places[steps.start] = torch.arange(fresh, fresh + len(steps))
            fresh += len(steps)
        else:
            places[steps.start] = places[source]
    time = torch.cat(list(places.values()))
    return {
        name: line[time % len(line)] if len(line) <= fresh else line for name, line in lines.items()
    }


def returning_steps(
    section: Section, bar: int, lines: Mapping[str, Tensor], *, is_lead: bool
) -> int:
    """How many steps of a part come back as they were. The rest is made anew, to fit them.

    The melody comes back but for its last quarter, and the other parts for half of the way. Nothing
    does from the first bar on that has other chords, or another rhythm.
    """
    assert section.source is not None
    time = torch.arange(len(section.steps))
    bars = len(time) // bar
    half_bars = int((1.5 if is_lead else 1) * bars)
    for line in lines.values():
        now, then = (
            line[(start + time) % len(line)] for start in (section.steps[0], section.source)
        )
        is_same = (now == then).reshape(len(time) // bar, -1).all(1)
        bars = min(bars, int(is_same.cumprod(0).sum()))
    return min(half_bars * (bar // 2), bars * bar)
