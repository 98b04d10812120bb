"""What reading a song may drop, guess or reinterpret, in the words that the user is told."""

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
    NO_PART_FOR_DRUMS = (
        "Drums are left out of {}, as they have no part. To learn them, name Drums in data.parts."
    )
    ONLY_DRUMS = "Pitched notes are left out of {}. To learn them, name a part in data.parts."
    PERHAPS_DRUMS = (
        "Tracks that seem to be drums or sound effects are read as pitched notes: {}. To leave one "
        "out, put it on channel 10."
    )
    NO_NOTE_OFF = (
        "Notes without a note-off last until their key is struck again, or else for up to four "
        "quarters: {}. To choose their lengths, mend them in a sequencer."
    )
    BENT = (
        "Many notes are bent or retuned by half a semitone or more, and are read at their keys' "
        "pitches: {}. Write the sounding pitches as notes."
    )
    OFF_GRID = (
        "Songs seem freely played, so their bars mean little: {}. Quantise them in a sequencer."
    )
    LONG_NOTES = "Notes are cut at 512 sixteenths: {}. Strike them again, to keep the rest."
    UNUSED_ANNOTATIONS = (
        "The beat_midi.txt or chord_midi.txt beside these songs is not used: {}. Name the song "
        "that it belongs to after its folder."
    )
    UNFIT_ANNOTATIONS = (
        "Annotations do not span their songs: {}. Give times in seconds from the start of the "
        "song, or set data.annotations=false."
    )
    DROPPED_NOTES = (
        "Prepared notes that have no length, or lie outside the bars, are left out: {}. Train on "
        "the MIDI files to keep them."
    )
    INFERRED_ROOTS = (
        "FGG's chords have no roots, so those are inferred: {}. Train on the MIDI files to have "
        "them recognised with their bass."
    )
    UNUSED_SETTINGS = (
        "data.pedal and data.melody do not act on prepared songs: {}. Train on the MIDI files, or "
        "leave those settings out."
    )

    def about(self, files: Sequence[str]) -> str:
        return self.value.format(listed(files, 3))


Remarks = dict[Remark, str]
"""Those on one song, each with a detail to follow the file's name, or an empty text."""


def with_detail(path: object, detail: str) -> str:
    return f"{path} ({detail})" if detail else str(path)
