"""The metres and the pitches that a corpus calls for."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from impasto.data.midi.metre import COMMON_TIME, Metre
from impasto.data.midi.parts import notes_by_part
from impasto.data.midi.rolls import PART, PITCH
from impasto.data.midi.settings import USUAL_PITCHES, MidiSettings
from impasto.data.midi.songs import Song
from impasto.data.midi.spec import ONE_ROLL, Part

_RAREST_METRE = 0.02
"""The share of all bars below which a metre has too few examples to be learned."""
_PIANO = 21, 108
_MOST_LOST = 0.02


def decided(settings: MidiSettings, songs: Sequence[Song], parts: Sequence[Part]) -> MidiSettings:
    """The settings with no `auto` left in their metre and their pitches."""
    changes: dict[str, object] = {}
    if settings.metre == "auto":
        metres = _metres(songs, settings.bars)
        changes["metre"] = "+".join(map(str, metres if parts else metres[:1]))
    if settings.pitches == "auto":
        changes["pitches"] = _pitches(songs, parts)
    return settings.model_copy(update=changes)


def _metres(songs: Sequence[Song], bars: int) -> list[Metre]:
    """The metres that last for a window at a time and are not rare, the commonest first."""
    written = Counter(bar.metre for song in songs for bar in song.bars)
    possible = [m for m, _ in written.most_common() if m.upper <= 16 and m.lower in (2, 4, 8)]
    names = (str(metre) for metre in (COMMON_TIME, *possible) if metre != Metre(2, 4))
    candidates = Metre.parse_all("+".join(names))
    counts: Counter[Metre] = Counter()
    for song in songs:
        for passage in song.passages(*candidates):
            if not passage.other and len(passage.bars) >= bars:
                counts[passage.metre] += len(passage.bars)
    usual = [m for m, count in counts.most_common() if count >= _RAREST_METRE * counts.total()]
    return [metre for metre in usual if metre.steps <= bars * usual[0].steps] or [COMMON_TIME]


def _pitches(songs: Sequence[Song], parts: Sequence[Part]) -> tuple[int, int]:
    """The usual range, widened on a piano's keys until no part loses many notes at either end."""
    low, high = USUAL_PITCHES
    if not songs:
        return low, high
    notes = np.vstack([notes_by_part(song, parts or [ONE_ROLL]) for song in songs])
    notes = notes[(notes[:, PITCH] >= _PIANO[0]) & (notes[:, PITCH] <= _PIANO[1])]
    for part in np.unique(notes[:, PART]):
        pitches = notes[notes[:, PART] == part, PITCH]
        ends = np.quantile(pitches, [_MOST_LOST, 1 - _MOST_LOST], method="nearest")
        low, high = min(low, int(ends[0])), max(high, int(ends[1]))
    return low, high
