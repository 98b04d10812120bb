"""What reading a song may leave out or reinterpret, in the words that the user is told."""

from collections.abc import Sequence
from enum import Enum

from impasto.core.errors import listed


class Remark(Enum):
    """Each message has a place for the files' names, and ends with a way out."""

    DRUMS = "Drums are left out of {}. If such a part is pitched, move it off channel 10."
    DRUMS_BY_NAME = (
        "Tracks that are named as drums are left out, though not on channel 10: {}. If one is "
        "pitched, rename it."
    )
    READ_AS_DRUMS = (
        "Tracks that are named as drums are read as such, though not on channel 10: {}. If one is "
        "pitched, rename it."
    )
    EFFECTS = (
        "Sound effects and other unpitched instruments are left out: {}. To learn one, give it a "
        "pitched instrument, or put it on channel 10."
    )
    OWN_PULSE = (
        "Bars follow the steady beat of the notes, which is not that of the written tempo: {}."
    )
    COUNTED_BARS = (
        "Songs in 1/4 mark no bars, so their bar lines are put where the long notes begin: {}. To "
        "place them yourself, give the songs their time signatures."
    )
    NO_NOTE_OFF = (
        "Notes without a note-off last until their key is struck again, or else for up to four "
        "quarters: {}. To choose their lengths, mend them in a sequencer."
    )
    UNUSED_ANNOTATIONS = (
        "The beat_midi.txt or chord_midi.txt beside these songs is not used: {}. Name the song "
        "that it belongs to after its folder."
    )
    DROPPED_NOTES = (
        "Prepared notes that have no length, or lie outside the bars, are left out: {}. Train on "
        "the MIDI files to keep them."
    )
    INFERRED_ROOTS = (
        "FGG's chords have no roots, so those are inferred: {}. Train on the MIDI files to have "
        "them recognised with their bass."
    )

    def about(self, files: Sequence[str]) -> str:
        return self.value.format(listed(files, 3))


Remarks = dict[Remark, str]
"""The remarks on one song, each with a detail to follow the file's name, or an empty text."""


def with_detail(path: object, detail: str) -> str:
    return f"{path} ({detail})" if detail else str(path)
