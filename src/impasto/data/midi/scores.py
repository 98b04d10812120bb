"""Reading and writing MIDI files, through symusic."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from impasto.core.errors import UserError, suggestion
from impasto.core.extras import require
from impasto.data.midi.drums import on_their_channel
from impasto.data.midi.metre import STEPS_PER_QUARTER, Metre
from impasto.data.midi.rolls import Notes

SUFFIXES = (".mid", ".midi", ".kar", ".rmi")
INSTRUMENTS = {
    "piano": 1,
    "electric piano": 5,
    "harpsichord": 7,
    "celesta": 9,
    "glockenspiel": 10,
    "music box": 11,
    "vibraphone": 12,
    "marimba": 13,
    "organ": 20,
    "accordion": 22,
    "harmonica": 23,
    "guitar": 25,
    "steel guitar": 26,
    "electric guitar": 28,
    "bass": 33,
    "violin": 41,
    "viola": 42,
    "cello": 43,
    "harp": 47,
    "strings": 49,
    "choir": 53,
    "trumpet": 57,
    "trombone": 58,
    "horn": 61,
    "saxophone": 66,
    "oboe": 69,
    "bassoon": 71,
    "clarinet": 72,
    "flute": 74,
    "synth": 81,
    "pad": 89,
    "sitar": 105,
    "banjo": 106,
}
Score = Any
Times = NDArray[Any]

MAX_BYTES = 2**23
VELOCITY = 80
_TICKS_PER_QUARTER, _PEDAL = 480, 64


class Unusable(Exception):
    """A file that cannot be used. The message is the reason, in a few words."""


def symusic() -> Any:
    return require("symusic", extra="music", purpose="MIDI")


def unwrapped(content: bytes) -> bytes:
    """The MIDI file inside the RIFF chunk of a Windows .rmi file; any other file as it is."""
    if content.startswith(b"RIFF") and (start := content.find(b"MThd", 0, 64)) > 0:
        return content[start : start + int.from_bytes(content[start - 4 : start], "little")]
    return content


def parse(content: bytes) -> Score:
    """A data byte over 127, which some programs write, is taken as 127."""
    if not content:
        raise Unusable("the file is empty")
    content = unwrapped(content)
    if not content.startswith(b"MThd") or len(content) < 14:
        raise Unusable("not a MIDI file, or damaged at its start")
    if content[9] == 2:
        raise Unusable("it is of type 2, which holds separate patterns; save it as type 0 or 1")
    if content[12] & 0x80 or content[12:14] == b"\0\0":
        raise Unusable("its time is not counted in beats (SMPTE); save it with a tempo")
    reader = symusic().Score
    try:
        return reader.from_midi(on_their_channel(content), sanitize_data=True)
    except (RuntimeError, ValueError, OverflowError, IndexError) as error:
        raise Unusable(f"damaged or cut off ({str(error).partition(': iostream')[0]})") from error


def pitched(score: Score) -> list[Any]:
    """The tracks that have notes, and are no drums."""
    return [track for track in score.tracks if len(track.notes) and not track.is_drum]


def timed_notes(track: Any, *, pedal: bool) -> tuple[Times, Times, Times]:
    """Starts, pitches and ends, in ticks.

    With `pedal`, a key that is let go under it sounds until the pedal rises or is struck again.
    """
    notes = track.notes.numpy()
    starts, pitches = notes["time"].astype(np.int64), notes["pitch"].astype(np.int64)
    ends = starts + notes["duration"]
    controls = track.controls.numpy()
    if not pedal or not (is_pedal := controls["number"] == _PEDAL).any():
        return starts, pitches, ends
    times, is_down = controls["time"][is_pedal], controls["value"][is_pedal] >= 64
    latest = np.searchsorted(times, ends) - 1
    rises = np.append(times[~is_down], ends.max())
    lifted = rises[np.searchsorted(rises[:-1], ends)]
    order = np.lexsort((starts, pitches))
    again = order[1:][np.diff(pitches[order]) == 0], order[:-1][np.diff(pitches[order]) == 0]
    lifted[again[1]] = np.minimum(lifted[again[1]], starts[again[0]])
    return (
        starts,
        pitches,
        np.where((latest >= 0) & is_down[latest], np.maximum(ends, lifted), ends),
    )


def tempo_map(score: Score) -> tuple[Callable[[Times], Times], Callable[[Times], Times]]:
    """Two functions: from ticks to seconds, and back."""
    tempos = score.tempos.numpy()
    ticks = np.append(0, tempos["time"]).astype(float)
    paces = np.append(500_000, np.maximum(1, tempos["mspq"])) / 1e6 / score.ticks_per_quarter
    ticks = np.append(ticks, ticks[-1] + score.ticks_per_quarter)
    seconds = np.append(0, np.cumsum(np.diff(ticks) * paces))
    return (lambda x: interpolate(x, ticks, seconds)), (lambda x: interpolate(x, seconds, ticks))


def interpolate(x: Times, known: Times, values: Times) -> Times:
    """Piecewise linear interpolation, which extrapolates beyond the first and the last point."""
    known, first = np.unique(known, return_index=True)
    slopes = np.diff(values[first]) / np.diff(known)
    line = np.clip(np.searchsorted(known, x, "right") - 1, 0, len(slopes) - 1)
    return values[first][line] + slopes[line] * (x - known[line])


def program_of(instrument: str | int) -> int:
    """The MIDI program, from 0, for an instrument's name or its General MIDI number from 1."""
    name = " ".join(re.split(r"[\s_-]+", str(instrument).strip().lower()))
    number = int(name) if re.fullmatch(r"[0-9]{1,3}", name) else INSTRUMENTS.get(name, 0)
    if not 1 <= number <= 128:
        raise UserError(
            f"There is no instrument {instrument!r}.{suggestion(name, INSTRUMENTS)} Give a General "
            f"MIDI number from 1 to 128, or one of: {', '.join(INSTRUMENTS)}."
        )
    return number - 1


def new_score(tracks: Mapping[str, Notes], metre: Metre, tempo: float, program: int) -> Score:
    library = symusic()
    score = library.Score(_TICKS_PER_QUARTER)
    score.tempos.append(library.Tempo(0, qpm=tempo))
    score.time_signatures.append(library.TimeSignature(0, *metre))
    per_step = _TICKS_PER_QUARTER // STEPS_PER_QUARTER
    for name, notes in tracks.items():
        track = library.Track(name, program)
        for onset, pitch, length in notes[:, :3].tolist():
            track.notes.append(library.Note(onset * per_step, length * per_step, pitch, VELOCITY))
        score.tracks.append(track)
    return score
