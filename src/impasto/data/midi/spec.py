"""The form of piano rolls and their parts, as a model keeps it."""

import unicodedata
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt

from impasto.core.settings import Settings
from impasto.core.specs import DataSpec

MOST_PARTS = 8

Role = Literal["melody", "harmony", "bass", "drums"]
MidiByte = Annotated[int, Field(ge=0, le=127)]


def folded(name: str) -> str:
    """A name without the differences of case, of accents' encoding and of half-width kana."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


class Part(Settings):
    """One voice of an arrangement, which has a track of its own."""

    name: str
    role: Role = "harmony"
    program: MidiByte = 0
    """Its commonest instrument, from 0."""
    pitch: MidiByte = 60
    """The median of its notes."""
    share: Annotated[float, Field(ge=0, le=1)] = 1.0
    """Of all bars, those in which it plays."""
    is_line: bool = False
    """It all but never strikes two notes at once."""
    density: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """Its notes a quarter, in the bars in which it plays. 0 if that is not known."""


ONE_ROLL = Part(name="Music")
"""Stands for all pitched notes, where no parts are learned."""


class RollSpec(Settings):
    """Piano rolls, whose height is time in sixteenths, and whose width is pitch."""

    metre: str
    lowest: NonNegativeInt
    given: tuple[Literal["chords", "rhythm", "texture", "melody"], ...] = ()
    """What the model is conditioned on. With a melody, it draws only the rest."""
    pedal: bool = False
    """`data.pedal`, with which any MIDI file is read for the model."""
    melody: str = "auto"
    """`data.melody`, which finds the melody in such a file."""
    parts: Annotated[tuple[Part, ...], Field(max_length=MOST_PARTS)] = ()
    """Their rolls lie side by side, any drums last. With none, all notes share one roll."""
    other_metres: Annotated[tuple[str, ...], Field(max_length=47)] = ()

    @property
    def metres(self) -> tuple[str, ...]:
        return self.metre, *self.other_metres

    @property
    def accompanies(self) -> bool:
        """Whether the model needs a melody as a condition, and draws only the rest."""
        return "melody" in self.given


class MidiSpec(DataSpec):
    """Batches have `roll` (B, 2, T, P), `chords` (B, T, 36) and perhaps `melody`.

    With K parts, `roll` is (B, 2, T, K * P).
    """

    roll: RollSpec

    @property
    def kind(self) -> str:
        return "midi"

    @property
    def pitches(self) -> range:
        """The MIDI pitches of one part's columns."""
        return range(self.roll.lowest, self.roll.lowest + self.width)
