"""The `data` section of the settings, for MIDI files."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from impasto.core.settings import Settings
from impasto.data.midi.metre import Metre


def _parse_metre(value: Any) -> str:
    return str(Metre.parse(value))


Pitch = Annotated[int, Field(ge=0, le=127)]


class MidiSettings(Settings):
    metre: Annotated[str, BeforeValidator(_parse_metre)] = "4/4"
    """The time signature to train on. Bars in another are reported, and left out."""
    bars: Annotated[int, Field(ge=1, le=32)] = 4
    """Bars that the model sees at once. Longer music is made in overlapping windows."""
    pitches: tuple[Pitch, Pitch] = (33, 96)
    """The lowest and the highest MIDI pitch. Other notes are reported, and left out."""
    transpose: Annotated[int, Field(ge=0, le=24)] = 6
    """Move each example by up to this many semitones, as far as its notes stay in the range."""
    pedal: bool = False
    """Let the sustain pedal lengthen notes. Otherwise a note lasts while its key is down."""
    melody: Annotated[str, BeforeValidator(str)] = "auto"
    """The melody's track: its name; its number, from 1; highest; or auto, which goes by names."""
    annotations: bool = True
    """Take bars and chords from a beat_midi.txt and a chord_midi.txt beside a song."""
    holdout: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    """Share of the songs kept for validation, where there is no val/ or test/ folder."""

    def model_post_init(self, context: object) -> None:
        if self.pitches[1] - self.pitches[0] < 11:
            raise ValueError("data.pitches must span an octave or more, as [LOWEST,HIGHEST]")
