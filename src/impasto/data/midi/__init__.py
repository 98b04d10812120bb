"""The kind of data that has songs: MIDI files, their bars and chords, and piano rolls."""

from typing import Annotated, TypedDict

from impasto.core.plugin import Flag, Plugin


class CheckOptions(TypedDict, total=False):
    metre: Annotated[str, Flag("The time signatures to use, such as 4/4+3/4.")]
    bars: Annotated[int, Flag("The bars of an example; by default 4.")]
    parts: Annotated[str, Flag("The parts to learn, such as Melody,Bass; or one.")]
    bar_lines: Annotated[str, Flag("written or moved, for songs whose notes contradict theirs.")]


class MidiData(Plugin):
    title = "MIDI"
    classes = {"data": {"midi": ".kind:Songs"}, "spec": {"roll": ".spec:MidiSpec"}}
    options = {"check": CheckOptions}
