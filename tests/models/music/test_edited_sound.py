"""What an edit sounds like: new notes can be heard, in tune, and on an instrument that has them."""

import mido
import numpy as np
import pytest
import torch
from exact_band import BAR, PROGRAMS, band, events_of
from support.songs import tracks_of, write_midi

import impasto
from impasto.data.midi import scores
from impasto.data.midi.instruments import range_of
from impasto.models.music.commands import voices
from impasto.models.music.parts_denoiser import PartsDenoiser

GM_RESET = mido.Message("sysex", data=[0x7E, 0x7F, 9, 1])
DEFAULTS = {"program": 0, 7: 100, 11: 127, 64: 0, "wheel": 0}


def control(number, value):
    return mido.Message("control_change", control=number, value=value)


def master(value):
    return mido.Message("sysex", data=[0x7F, 0x7F, 4, 1, 0, value])


def song(folder, tracks, elsewhere=(), place=0, **options):
    """`elsewhere` is a track of (step, message). A channel's message goes to all four."""
    file = mido.MidiFile(write_midi(folder / "in.mid", tracks, **options))
    track, now = mido.MidiTrack(), 0
    for step, message in sorted(elsewhere, key=lambda event: event[0]):
        for channel in (0, 1, 2, 9) if hasattr(message, "channel") else (None,):
            changes = {} if channel is None else {"channel": channel}
            track.append(message.copy(time=round(120 * step) - now, **changes))
            now = round(120 * step)
    if track:
        file.tracks.insert(place, track)
    file.save(folder / "in.mid")
    return folder / "in.mid"


def heard(path):
    """Each note with the state in which a synthesizer strikes it."""
    states, notes, tick = [dict(DEFAULTS) for _ in range(16)], [], 0
    shared = {"master": 127, "tempo": 500_000}
    for message in mido.merge_tracks(mido.MidiFile(path).tracks):
        tick += message.time
        if message.type == "note_on" and message.velocity:
            about = {"tick": tick, "channel": message.channel, "key": message.note}
            notes.append(states[message.channel] | shared | about)
        elif message.type == "control_change":
            states[message.channel][message.control] = message.value
        elif message.type == "program_change":
            states[message.channel]["program"] = message.program
        elif message.type == "pitchwheel":
            states[message.channel]["wheel"] = message.pitch
        elif message.type == "set_tempo":
            shared["tempo"] = message.tempo
        elif message.type == "sysex" and message.data == GM_RESET.data:
            states = [dict(DEFAULTS) for _ in range(16)]
        elif message.type == "sysex":
            shared["master"] = message.data[-1]
    return notes


def edit(model, source, **options):
    (path,) = impasto.inpaint(model, source, out=source.parent / "out", overwrite=True, **options)
    return path


def fade(make, top, start=56, stop=64):
    return [(at, make(int(v))) for at, v in np.linspace((start, top), (stop, 0), 9)]


ENDINGS = {
    "volume": fade(lambda value: control(7, value), 100),
    "expression": fade(lambda value: control(11, value), 127),
    "master volume": fade(master, 127),
    "a fade beyond the last bar": fade(lambda value: control(7, value), 100, 60, 84),
    "a fade of half the song": fade(lambda value: control(7, value), 100, 24, 56),
    "a late mute": [(70, control(7, 0)), (70, control(11, 0))],
    "a dive": [(62, mido.Message("pitchwheel", pitch=-8192))],
    "the pedal": [(48, control(64, 127))],
    "a reset": [(64, GM_RESET)],
    "another program": [(63, mido.Message("program_change", program=127))],
    "slowing": [
        (0, mido.MetaMessage("set_tempo")),
        (58, mido.MetaMessage("set_tempo", tempo=10**6)),
    ],
}


@pytest.mark.parametrize(
    ("ending", "place"), [*((name, 0) for name in ENDINGS), ("volume", 9), ("a reset", 9)]
)
@pytest.mark.slow(but=["*volume-0", "a dive-*", "the pedal-*", "a reset-0", "slowing-*"])
def test_a_song_goes_on_as_it_was_before_its_ending(exact_band, tmp_path, ending, place):
    source = song(tmp_path, band([0, 5, 7, 0]), ENDINGS[ending], place)
    before, after = heard(source), heard(edit(exact_band, source, mode="continue", bars=2))
    assert after[: len(before)] == before
    new, opening = after[len(before) :], {note["channel"]: note for note in reversed(before)}
    assert {note["channel"] for note in new} == {0, 1, 2, 9}
    for note in new:
        assert note | {"tick": 0, "key": 0} == opening[note["channel"]] | {"key": 0}


def test_a_song_whose_notes_die_away_goes_on_at_its_usual_strength(exact_band, tmp_path):
    piano = band([0, 5, 7] * 2)["Piano"][1:]
    fading = [(at, pitch, length, min(75, 2 * (90 - at))) for at, pitch, length, _ in piano]
    path = edit(exact_band, song(tmp_path, {"Piano": fading}), mode="continue", bars=2)
    assert {velocity for at, *_, velocity in tracks_of(path)["Piano"] if at >= 6 * BAR} == {75}


def test_a_song_that_ends_in_a_quiet_passage_goes_on_quietly(exact_band, tmp_path):
    piano = band([0, 5, 7] * 6)["Piano"][1:]
    levels = [(at, pitch, length, 95 if at < 160 else 40) for at, pitch, length, _ in piano]
    path = edit(exact_band, song(tmp_path, {"Piano": levels}), mode="continue", bars=2)
    assert {velocity for at, *_, velocity in tracks_of(path)["Piano"] if at >= 18 * BAR} == {40}


@pytest.mark.parametrize("options", [{"bars": 2}, {"bars": 2, "track": "Piano,Drums"}])
def test_redone_bars_are_neither_muted_nor_bent_and_the_others_stay(exact_band, tmp_path, options):
    wheel = [mido.Message("pitchwheel", pitch=pitch) for pitch in (3000, 1500)]
    events = [(16, control(11, 0)), (16, wheel[0]), (32, wheel[1]), (48, control(11, 90))]
    source = song(tmp_path, band([0, 5, 7, 0]), events, place=9)
    before, after = heard(source), heard(edit(exact_band, source, **options))
    new = [note for note in after if note["tick"] // BAR == 1 and note["channel"] == 1]
    assert {(note[11], note["wheel"]) for note in new} == {(127, 0)}
    assert [n for n in after if n["tick"] % (3 * BAR) < BAR] == [
        n for n in before if n["tick"] % (3 * BAR) < BAR
    ]
    later = [n for n in after if n["tick"] // BAR == 2 and n["tick"] % BAR]
    assert {(note[11], note["wheel"]) for note in later} == {(0, 1500)}


def test_a_whole_part_that_is_redone_still_fades_out(exact_band, tmp_path):
    source = song(tmp_path, band([0, 5, 7, 0]), fade(lambda value: control(7, value), 100, 32, 48))
    path = edit(exact_band, source, track="Bass")
    assert events_of(path)[0] == events_of(source)[0]
    assert {n[7] for n in heard(path) if n["tick"] >= 3 * BAR} == {0}


def test_new_tracks_are_heard_on_their_instruments_after_a_reset_and_a_mute(exact_band, tmp_path):
    tune = [(at + 16, *rest) for at, *rest in band([0, 5])["Melody"]]
    source = song(tmp_path, {"Melody": tune}, [(4, GM_RESET), (8, control(7, 0))])
    new = [n for n in heard(edit(exact_band, source, mode="accompany")) if n["channel"]]
    assert {(n["channel"] == 9, n["program"], n[7]) for n in new} == {
        (False, PROGRAMS["Piano"], 100),
        (False, PROGRAMS["Bass"], 100),
        (True, 0, 100),
    }


def test_new_notes_allow_for_the_tuning_of_their_channel(exact_band, tmp_path):
    tracks = band([0, 5])
    tracks["Bass"] = [(0, control(101, 0)), (0, control(100, 2)), (0, control(6, 62))] + [
        (at, rest[0] + 2, *rest[1:]) if len(rest) > 1 else (at, *rest)
        for at, *rest in tracks["Bass"]
    ]
    path = edit(exact_band, song(tmp_path, tracks), track="Bass", chords="D E")
    assert {pitch for _, pitch, *_ in tracks_of(path)["Bass"]} == {38 + 2, 40 + 2}


def test_a_part_is_not_played_by_the_instrument_that_took_its_channel(exact_band, tmp_path):
    tracks = band([0, 5, 7, 0])
    tracks["Low"] = [note for note in tracks.pop("Bass") if note[0] < 32]
    tracks["Low"] += [(32, mido.Message("program_change", program=48)), (32, 55, 32), (32, 59, 32)]
    path = edit(exact_band, song(tmp_path, tracks), track="Bass", bars="1-4")
    assert {n["program"] for n in heard(path) if n["key"] < 48 and n["channel"] != 9} == {33}


def test_a_file_without_a_free_channel_is_refused(exact_band, tmp_path):
    piano = band([0, 5])["Piano"]
    source = song(tmp_path, {f"Keys {number}": piano for number in range(16)})
    with pytest.raises(impasto.UserError, match="every MIDI channel"):
        edit(exact_band, source, track="Bass")


def test_a_hymn_goes_on_in_whole_bars(exact_band, tmp_path):
    tracks = {"Piano": [(at, 48, 4) for at in range(0, 48, 4)]}
    source = song(tmp_path, tracks, signatures=[(0, 1, 4), (4, 4, 4), (36, 3, 4)])
    path = edit(exact_band, source, mode="continue", bars=2)
    signs = [(t // 120, m.numerator) for t, m in events_of(path)[0] if m.type == "time_signature"]
    assert signs[-2:] == [(48, 1), (52, 4)]
    assert tracks_of(path)["Piano"][12][0] == 52 * 120


def test_a_stray_bar_is_filled_too_and_a_passage_in_another_metre_is_refused(exact_band, tmp_path):
    tune = {"Melody": [(at, 70, 4) for at in range(0, 128, 4)]}
    source = song(tmp_path, tune, signatures=[(0, 4, 4), (32, 2, 4), (40, 4, 4)])
    bass = tracks_of(edit(exact_band, source, track="Bass", chords="C D E F"))["Bass"]
    assert [pitch - 36 for _, pitch, *_ in bass[:14]] == [0] * 4 + [2] * 4 + [4] * 2 + [5] * 4
    source = song(tmp_path, tune, signatures=[(0, 4, 4), (32, 5, 4), (92, 4, 4)])
    with pytest.raises(impasto.UserError, match=r"bars 3-5 are in another .* --bars 1-2,6-8"):
        edit(exact_band, source, track="Bass")


@pytest.mark.parametrize(
    ("instrument", "lowest", "highest"),
    [("bass", 28, 55), ("piccolo", 74, 108)],
)
@pytest.mark.parametrize("mode", ["accompany", "melody", "add", "continue", "redo", "sample"])
@pytest.mark.slow(but=["sample-*", "accompany-bass-*", "redo-piccolo-*"])
def test_new_notes_lie_in_the_range_of_their_instrument(
    exact_band, tmp_path, mode, instrument, lowest, highest
):
    options = {"instrument": instrument, "chords": "D", "bars": 2}
    source = song(tmp_path, {"Piano": band([0, 5])["Piano"]})
    if mode == "sample":
        (path,) = impasto.sample(exact_band, out=tmp_path / "out", n=1, **options)
    else:
        path = edit(exact_band, source, mode=mode, **options)
    keys = [n["key"] for n in heard(path) if n["program"] != 4 and n["channel"] != 9]
    assert lowest <= min(keys) <= max(keys) <= highest
    assert {key % 12 for key in keys} <= {2, 6, 9}


def test_a_bass_accompanies_alone_and_leaves_the_tune_as_it_is(exact_band, tmp_path):
    source = song(tmp_path, {"Melody": band([0, 5])["Melody"]})
    found = tracks_of(edit(exact_band, source, mode="accompany", instrument="bass", chords="C F"))
    assert list(found) == ["Melody", "Accompaniment"]
    assert [pitch for _, pitch, *_ in found["Accompaniment"]] == [36] * 4 + [41] * 4
    (path,) = impasto.sample(
        exact_band, out=tmp_path / "new", n=1, melody=source, instrument="bass"
    )
    assert tracks_of(path)["Melody"] == tracks_of(source)["Melody"]


def test_every_instrument_has_each_note_of_the_scale():
    assert min(len(range_of(program)) for program in range(128)) >= 12


def test_a_part_that_is_asked_for_plays_even_if_the_model_would_rest(
    exact_band, tmp_path, monkeypatch
):
    monkeypatch.setattr(PartsDenoiser, "clean", lambda self, _, x, *rest: torch.full_like(x, 0.01))
    source = song(tmp_path, {"Piano": band([0, 5, 7])["Piano"]})
    found = tracks_of(edit(exact_band, source, track="Bass,Drums", key="F#"))
    for name in ("Bass", "Drums"):
        assert {at // BAR for at, *_ in found[name]} == {0, 1, 2}
    assert {pitch % 12 for _, pitch, *_ in found["Bass"]} <= {6, 8, 10, 11, 1, 3, 5}


def test_the_built_in_voices_follow_a_channels_volume(tmp_path):
    source = song(tmp_path, {"": [(0, 60, 4), (8, 60, 4)]}, [(6, control(7, 0))])
    sound = np.frombuffer(voices.played(scores.parse(source.read_bytes())), "<i2")
    assert sound[: voices.RATE].any()
    assert not sound[voices.RATE :].any()
