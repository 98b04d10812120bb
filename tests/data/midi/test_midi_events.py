"""The reader of raw events, against files that mido writes."""

import io
from itertools import accumulate

import mido
import pytest
from hypothesis import given, strategies as st

from impasto.data.midi.events import END, read_tracks, write_tracks

HEADER = b"MThd\0\0\0\6\0\1\0\1\0\x60"
MESSAGES = [
    mido.Message("note_on", note=60),
    mido.Message("note_off", note=0, channel=3),
    mido.Message("pitchwheel", pitch=100),
    mido.Message("program_change", program=5),
    mido.Message("aftertouch", value=60),
    mido.Message("sysex", data=[0, 60, 64] * 50),
    mido.MetaMessage("lyrics", text="\0\x90<@é"),
]


def track_of(text):
    body = bytes.fromhex(text)
    (track,) = read_tracks(HEADER + b"MTrk" + len(body).to_bytes(4) + body)
    return [(tick, message.hex()) for tick, message in track]


@given(st.lists(st.tuples(st.sampled_from([0, 127, 128, 2**28 - 1]), st.sampled_from(MESSAGES))))
def test_events_are_read_as_they_were_written(events):
    file, stream = mido.MidiFile(), io.BytesIO()
    file.add_track().extend(message.copy(time=delay) for delay, message in events)
    file.save(file=stream)  # with running status
    (track,) = read_tracks(stream.getvalue())
    assert [tick for tick, _ in track[:-1]] == list(accumulate(delay for delay, _ in events))
    assert track[-1][1] == END
    again = mido.MidiFile(file=io.BytesIO(write_tracks([track], 96)))
    assert again.tracks[0][:-1] == file.tracks[0]


def test_running_status_outlasts_a_meta_event_and_a_byte_over_127():
    assert track_of("00 903c40  01 ff0100  01 3ec8  8100 4040  00 ff2f00  00 903c40") == [
        (0, "903c40"),
        (1, "ff0100"),
        (2, "903ec8"),
        (130, "904040"),
        (130, "ff2f00"),
    ]


@pytest.mark.parametrize("rest", ["00", "81", "00 3c", "00 c0", "00 ff0105 41"])
def test_a_track_that_ends_within_an_event_is_refused(rest):
    with pytest.raises(IndexError):
        track_of("00 903c40" + rest)
