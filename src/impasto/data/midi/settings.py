"""The `data` section of the settings, for MIDI files."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from impasto.core.settings import Settings
from impasto.data.midi.bars import BarLines
from impasto.data.midi.metre import Metre
from impasto.data.midi.spec import MOST_PARTS, MidiByte, folded

USUAL_PITCHES = 33, 96


def _parse_metre(value: Any) -> str:
    text = "+".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return text if text == "auto" else "+".join(map(str, Metre.parse_all(text)))


def _parse_parts(value: Any) -> Any:
    if value is None:
        return "none"
    if value in ("auto", "one", "none"):
        return value
    words = value if isinstance(value, list | tuple) else str(value).replace("+", ",").split(",")
    names = [str(word).strip() for word in words]
    are_distinct = len(set(map(folded, names))) == len(names)
    if not (are_distinct and all(names) and 1 <= len(names) <= MOST_PARTS):
        raise ValueError(f"give auto, one, none, or up to {MOST_PARTS} names, as in [Lead,Bass]")
    return tuple(names)


class MidiSettings(Settings):
    parts: Annotated[
        Literal["auto", "one", "none"] | tuple[str, ...], BeforeValidator(_parse_parts)
    ] = "auto"
    """auto finds them; or give their names, as in [Melody,Bass,Drums]. one joins all pitched
    tracks. So does none, which also leaves out loudness, triplets and swing."""
    metre: Annotated[str, BeforeValidator(_parse_metre)] = "auto"
    """The time signatures to train on, as in 4/4+3/4; or auto, for all that are not rare. Bars in
    another are reported, and left out."""
    bars: Annotated[int, Field(ge=1, le=32)] = 4
    """Bars that the model sees at once. Longer music is made in overlapping windows."""
    pitches: tuple[MidiByte, MidiByte] | Literal["auto"] = "auto"
    """The lowest and the highest MIDI pitch. auto is [33,96], or wider if a part needs it. Other
    notes are reported, and left out."""
    transpose: Annotated[int, Field(ge=0, le=24)] = 6
    """Move each example by up to this many semitones, as far as its notes stay in the range."""
    pedal: bool = False
    """Let the sustain pedal lengthen notes. Otherwise a note lasts while its key is down."""
    melody: Annotated[str, BeforeValidator(str)] = "auto"
    """The melody's track: its name; its number, from 1; highest; or auto, which goes by names."""
    annotations: bool = True
    """Take bars and chords from a beat_midi.txt and a chord_midi.txt beside a song."""
    bar_lines: BarLines = "auto"
    """auto skips a song whose notes contradict its bar lines. written takes those as they are, and
    moved puts them after a pickup that has no time signature of its own."""
    holdout: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    """Share of the songs kept for validation, where there is no val/ folder."""

    def model_post_init(self, context: object) -> None:
        if len(self.keys) < 12:
            raise ValueError("data.pitches must span an octave or more, as [LOWEST,HIGHEST]")
        if self.parts == "none" and len(self.metres) > 1:
            raise ValueError("several metres need parts: set data.parts=auto, or give one metre")
        if len(self.metres) > 1 and max(metre.steps for metre in self.metres) > self.steps:
            raise ValueError("a bar of one of these metres fills over a window: raise data.bars")

    @property
    def metres(self) -> list[Metre]:
        """The metres; `bars` are of the first. Before any song is read, auto is 4/4."""
        return Metre.parse_all(self.metre.replace("auto", "4/4"))

    @property
    def keys(self) -> range:
        low, high = USUAL_PITCHES if self.pitches == "auto" else self.pitches
        return range(low, high + 1)

    @property
    def steps(self) -> int:
        """The sixteenths in a window."""
        return self.bars * int(self.metres[0].steps)
