"""The options that `sample` and `inpaint` take for a model of music."""

from pathlib import Path
from typing import Annotated

from typer import Option

Chords = Annotated[
    str | None, Option(help='Music: a chord for each bar, or several in brackets: "C [G/B Am7] F".')
]
ChordsFrom = Annotated[Path | None, Option(help="Music: a MIDI file whose chords to follow.")]
Texture = Annotated[Path | None, Option(help="Music: a MIDI file whose texture to follow.")]
MelodyTrack = Annotated[
    str | None, Option(help="Music: the melody's track, as a number, a name or highest.")
]
Key = Annotated[str | None, Option(help="Music: keep the notes in a key, such as Eb or Am.")]
Scale = Annotated[
    str | None,
    Option(help='Music: or in a scale, such as "D dorian"; chords is each chord\'s own.'),
]
Style = Annotated[str | None, Option(help="Music: or in a style, dorian or chinese.")]
Rhythm = Annotated[
    str | None, Option(help="Music: notes to begin at each sixteenth, such as 3..1..2.3...1...")
]
SoftRhythm = Annotated[
    bool, Option("--soft-rhythm", help="Music: the rhythm is a wish, not a rule.")
]
Rescale = Annotated[float | None, Option(help="Music: from 0 to 1, it tames strong guidance.")]
Instrument = Annotated[str | None, Option(help="Music: a name, or a General MIDI number from 1.")]
Wav = Annotated[bool, Option("--wav", help="Music: also write the sound, in a simple voice.")]
Soundfont = Annotated[Path | None, Option(help="Music: write the sound with FluidSynth and this.")]
