"""Piano rolls as pictures."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from impasto.data.midi.marks import Marks
from impasto.data.midi.rolls import PART, PITCH, VELOCITY, Notes, exact_spans
from impasto.data.midi.spec import Part
from impasto.io.writing.fonts import default_font, font_for

_STEP, _PITCH, _LINE = 4, 3, 16
_INK = 40, 40, 40
_LANE = range(35, 52)
"""The keys of a drum kit's core. Any other is drawn in the row that lies a whole lane away."""
_BY_ROLE = {"melody": (230, 115, 25), "bass": (0, 140, 100), "drums": (60, 60, 60)}
_OTHERS = (33, 92, 191), (165, 70, 170), (200, 50, 70), (20, 160, 200), (140, 110, 20)


def _colours(parts: Sequence[Part]) -> NDArray[np.float64]:
    """A colour for each part, (K, 3). Beside a melody, a bass and drums, the busiest is blue."""
    by_role = dict(_BY_ROLE)
    colours = np.zeros((len(parts), 3))
    others = 0
    for number, part in sorted(enumerate(parts), key=lambda entry: -entry[1].share):
        if part.role in by_role:
            colours[number] = by_role.pop(part.role)
        else:
            darkenings, hue = divmod(others, len(_OTHERS))
            colours[number] = np.array(_OTHERS[hue]) * 0.6**darkenings
            others += 1
    return colours


def draw_roll(
    new: Notes,
    parts: Sequence[Part],
    pitches: range,
    lines: Sequence[int],
    kept: Notes | None,
    marks: Marks = Marks(),  # noqa: B008
) -> Tensor:
    """A picture (3, H, W) in [0, 1], with time to the right, `marks` above and drums below.

    Each part has a colour. Onsets and loud notes are darker, and notes that were `kept` pale.
    `lines` are the steps of the bar lines, with the end of the last bar.
    """
    has_drums = any(part.role == "drums" for part in parts)
    lane = len(_LANE) if has_drums else 0
    colours = _colours(parts)
    shades = np.where(np.isin(np.array(pitches) % 12, (1, 3, 6, 8, 10)), 240, 255)
    rows = np.append(np.full(lane, 228), shades).astype(np.uint8)
    picture = np.tile(rows[:, None, None], (1, lines[-1] * _STEP, 3))
    picture[:, np.array(lines[:-1]) * _STEP] = 190
    for notes, strength in ((kept, 0.35), (new, 1.0)):
        if notes is None:
            continue
        spans = np.rint(exact_spans(notes) * _STEP).astype(int).tolist()
        for (start, end), (pitch, part, velocity) in zip(
            spans, notes[:, [PITCH, PART, VELOCITY]].tolist(), strict=True
        ):
            if parts[part].role == "drums":
                row = (pitch - _LANE.start) % lane
                end = start + _STEP - 1
            elif pitch in pitches:
                row = lane + pitch - pitches.start
            else:
                continue
            ink = (255 - colours[part]) * strength * min(1, 0.3 + velocity / 150)
            picture[row, start:end] = 255 - 0.6 * ink
            picture[row, start : min(end, start + _STEP)] = 255 - ink
    picture = picture[::-1].repeat(_PITCH, 0)
    width = picture.shape[1]
    strips = []
    if len(parts) > 1 or marks.key:
        names = zip(parts, colours.astype(int).tolist(), strict=True) if len(parts) > 1 else ()
        legend = [(0, part.name[:16], tuple(colour)) for part, colour in names]
        strips.append(_strip(legend + [(0, f"in {marks.key}", _INK)] * bool(marks.key), width, 8))
    for labels in filter(None, (marks.sections, marks.chords)):
        strips.append(_strip([(step, text, _INK) for step, text in labels], width, 3))
    return torch.from_numpy(np.vstack([*strips, picture])).permute(2, 0, 1) / 255


def _strip(
    labels: Sequence[tuple[int, str, tuple[int, ...]]], width: int, gap: int
) -> NDArray[np.uint8]:
    """A line of coloured words, each at its step, or a `gap` after the one before."""
    strip = Image.new("RGB", (width, _LINE), "white")
    left = 0.0
    for step, text, colour in labels:
        font = font_for(text) or default_font()
        left = max(left, step * _STEP + 2)
        ImageDraw.Draw(strip).text((left, 0), text.replace("\n", " "), colour, font)
        left += font.getlength(text) + gap
    return np.asarray(strip)
