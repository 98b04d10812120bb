"""The kind of data that has songs: MIDI files, their bars and chords, and piano rolls."""

from typing import Annotated, TypedDict

from impasto.core.plugin import Flag, Plugin


class CheckOptions(TypedDict, total=False):
    metre: Annotated[str, Flag("The time signature to use; by default 4/4.")]
    bars: Annotated[int, Flag("The bars of an example; by default 4.")]


class MidiData(Plugin):
    title = "MIDI"
    classes = {"data": {"midi": ".kind:Songs"}}
    options = {"check": CheckOptions}
