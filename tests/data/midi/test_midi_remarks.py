"""MIDI files as sequencers leave them: each is read right, or skipped with a reason."""

import shutil

import mido
import numpy as np
import pytest
from support.songs import ONE_ROLL, triads, write_midi
from support.tiny import train_tiny

import impasto
from impasto.data.midi import scores
from impasto.data.midi.batches import Rolls
from impasto.data.midi.chords import NO_CHORD, parse_chord
from impasto.data.midi.events import read_tracks
from impasto.data.midi.gathering import gather
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import list_songs, read_one
from impasto.models.music.commands.editing import Changes, edited
from impasto.storage.atomic import read_tensors, write_tensors


def on(step, pitch=60, channel=0):
    return step, mido.Message("note_on", note=pitch, channel=channel)


def off(step, pitch=60, channel=0):
    return step, mido.Message("note_off", note=pitch, channel=channel)


def control(step, number, value, channel=0):
    return step, mido.Message("control_change", control=number, value=value, channel=channel)


def program(number, channel=0, step=0):
    return step, mido.Message("program_change", program=number, channel=channel)


def port(number, step=0):
    return step, mido.MetaMessage("midi_port", port=number)


def device(name):
    return 0, mido.MetaMessage("device_name", name=name)


def sysex(text, step=0):
    return step, mido.Message("sysex", data=bytes.fromhex(text))


def named(name, encoding="utf-8"):
    return 0, mido.MetaMessage("track_name", name=name.encode(encoding).decode("latin-1"))


def played(pitch=60, channel=0, steps=range(0, 64, 8)):
    return [
        event for at in steps for event in (on(at, pitch, channel), off(at + 4, pitch, channel))
    ]


def write(path, *tracks):
    """Tracks of (sixteenth, message). Events of one time keep their order."""
    file = mido.MidiFile(ticks_per_beat=4)
    for events in tracks:
        track, now = file.add_track(), 0
        for step, message in sorted(events, key=lambda event: event[0]):
            track.append(message.copy(time=step - now))
            now = step
    path.parent.mkdir(exist_ok=True)
    file.save(path)
    return path


def notes_of(path, pedal=False):
    return sorted(read_one(path, pedal=pedal, melody="auto")[1].notes[:, :3].tolist())


def told(folder, with_melody=False, **settings):
    """All that `check` and `train` say."""
    settings = MidiSettings(**ONE_ROLL | settings)
    _, found = gather(list_songs([folder]), settings, with_melody=with_melody)
    lines = [*found.notes(), *(f"{path}: {why}" for path, why in found.skipped)]
    return "\n".join(lines).replace(f"{folder}/", "")


@pytest.mark.parametrize(
    ("events", "spans", "is_guess"),
    [
        ([on(0), on(8), off(12), on(16), off(20)], [(0, 8), (8, 4), (16, 4)], True),
        (
            [on(0), off(2), on(4), on(8), on(9), off(10), off(12)],
            [(0, 2), (4, 4), (8, 2), (9, 3)],
            True,
        ),
        ([on(0), on(4), off(4), on(8), off(9)], [(0, 4), (4, 4), (8, 1)], True),
        ([on(0), control(6, 7, 100)], [(0, 6)], True),
        ([on(0), control(99, 7, 100)], [(0, 16)], True),
        ([on(0), control(20, 123, 0), on(24), off(25)], [(0, 20), (24, 1)], False),
        ([on(0), on(2), off(4), off(8)], [(0, 4), (2, 6)], False),
        ([off(0), on(0), on(4), off(8)], [(0, 1), (4, 4)], False),
        ([on(0), off(0), off(1), on(4), off(8)], [(0, 1), (4, 4)], False),
    ],
)
def test_each_strike_is_a_note_and_none_takes_anothers_end(
    tmp_path, capsys, events, spans, is_guess
):
    assert notes_of(write(tmp_path / "a.mid", events)) == [[at, 60, n] for at, n in spans]
    assert ("without a note-off" in capsys.readouterr().err) == is_guess
    assert (f"a.mid (1 of {len(spans)} notes)" in told(tmp_path)) == is_guess


def test_a_note_off_may_lie_on_another_track(tmp_path):
    assert notes_of(write(tmp_path / "a.mid", [on(0)], [off(5)])) == [[0, 60, 5]]


def test_the_pedal_acts_on_its_channel_whatever_the_track_or_the_program(tmp_path):
    pedal = [control(1, 64, 127), control(12, 64, 0)]
    hands = [on(0, 48), off(2, 48)], [program(4), on(0, 72), off(2, 72)]
    others = [on(0, 80, 1), off(2, 80, 1)], [port(1), on(0, 81), off(2, 81)]
    path = write(tmp_path / "a.mid", pedal, *hands, *others)
    assert [note[2] for note in notes_of(path, pedal=True)] == [12, 12, 2, 2]


@pytest.mark.parametrize(
    ("tracks", "voices"),
    [
        ([[program(73), program(33, 1)], played(), played(40, 1)], [(73, 8), (33, 8)]),
        ([played(), [program(73)]], [(73, 8)]),
        ([[program(73), program(40, step=16)], played()], [(40, 6), (73, 2)]),
        ([[program(5), *played()], [program(40, step=16)]], [(5, 2), (40, 6)]),
        ([[program(73), *played()], [program(33), *played(40)]], [(73, 8), (33, 8)]),
        ([[port(1), program(73)], played(), [port(1), *played()]], [(0, 8), (73, 8)]),
        (
            [[device("A"), program(5)], [device("B"), program(73)], [device("A"), *played()]],
            [(5, 8)],
        ),
        ([[program(5), port(0), port(1, 15), *played()], [port(1), program(9)]], [(5, 2), (9, 6)]),
        ([[program(73), sysex("7e 7f 09 01", 15)], played()], [(0, 6), (73, 2)]),
        ([[program(73), *played()], [named("Drums"), *played(42)]], [(73, 8), ("drums", 8)]),
        ([[program(12, 1)], [named("Percussion"), *played(60, 1)]], [(12, 8)]),
        ([[port(1), control(0, 0, 120)], played(), [port(1), *played()]], [(0, 8), ("drums", 8)]),
        ([played(), [port(2), *played(42, 9)]], [(0, 8), ("drums", 8)]),
        (
            [[sysex("43 10 4c 00 00 7e 00"), control(0, 0, 64, 1)], played(), played(60, 1)],
            [(0, 8)],
        ),
    ],
)
def test_a_sound_is_chosen_for_a_channel_of_a_port_from_that_time_on(tmp_path, tracks, voices):
    score = scores.parse(write(tmp_path / "a.mid", *tracks).read_bytes())
    assert [("drums" if t.is_drums else t.program, len(t.notes)) for t in score.tracks] == voices


@pytest.mark.parametrize(
    ("start", "is_read", "words"),
    [
        ([named("Drums")], False, "though not on channel 10: a.mid (Drums)"),
        ([named("02_Hi-Hat open"), program(16)], False, "a.mid (02_Hi-Hat open)"),
        ([named("ドラム", "cp932")], False, "a.mid (ドラム)"),
        ([named("Drum loop")], False, "a.mid (Drum loop)"),
        ([program(118)], False, "unpitched instruments are left out: a.mid (program 119)"),
        ([named("Percussion"), program(12)], True, ""),
        ([named("Steel Drums")], True, ""),
        ([named("Little Drummer Boy")], True, ""),
        ([named("Bass")], True, ""),
    ],
)
def test_drums_are_known_by_their_name(tmp_path, start, is_read, words):
    path = write(tmp_path / "a.mid", played(60, 1), [*start, *played(42)])
    assert {note[1] for note in notes_of(path)} == ({42, 60} if is_read else {60})
    assert words in (said := told(tmp_path))
    assert bool(said) == bool(words)


def test_what_is_left_out_is_told_by_its_files_name(tmp_path):
    write(tmp_path / "band.mid", played(), played(42, 9))
    write(tmp_path / "low.mid", played(), played(20))
    write(tmp_path / "beat.mid", [named("Drums"), *played()])
    write_midi(tmp_path / "waltz.mid", triads([0] * 4, bar=12), signatures=[(0, 3, 4)])
    whole = write(tmp_path / "cut.mid", played(), played(64)).read_bytes()
    (tmp_path / "cut.mid").write_bytes(whole[: whole.rindex(b"MTrk")])
    (tmp_path / "headless.mid").write_bytes(whole.replace(b"\0\x90<@", b"\x80\0<@", 1))
    for name in ("band.mxl", "hymn.mxl"):
        (tmp_path / name).write_bytes(b"PK")
    said = told(tmp_path)
    for words in (
        "Drums are left out of band.mid.",
        "are left out: in low.mid.",
        "beat.mid: it has only drums; if Drums is pitched, rename",
        "4 in 3/4. They are in waltz.mid.",
        "cut.mid: damaged or cut off",
        "headless.mid: damaged (an event has no status byte)",
        "hymn.mxl: it is sheet music",
    ):
        assert words in said
    assert "band.mxl" not in said


def bend(step, amount):
    return step, mido.Message("pitchwheel", pitch=amount)


def parameter(number, value):
    return [control(0, 101, 0), control(0, 100, number), control(0, 6, value)]


@pytest.mark.parametrize(
    ("events", "pitches"),
    [
        ([bend(0, 8191), bend(30, 0)], [62] * 4 + [60] * 4),
        ([bend(0, 1000)], [60] * 8),
        ([bend(0, -8192), bend(1, 0)], [60] * 8),
        ([*parameter(0, 12), bend(0, -4096)], [54] * 8),
        ([bend(0, 4096), control(14, 121, 0)], [61] * 2 + [60] * 6),
        (parameter(2, 62), [58] * 8),
        ([*parameter(2, 64), control(0, 99, 1), control(0, 6, 20)], [60] * 8),
        ([sysex("7f 7f 04 04 00 41")], [61] * 8),
    ],
)
def test_a_note_has_the_pitch_at_which_it_mostly_sounds(tmp_path, events, pitches):
    assert [note[1] for note in notes_of(write(tmp_path / "a.mid", events, played()))] == pitches
    assert not told(tmp_path)


def test_a_drone_sounds_in_every_window(tmp_path):
    write(tmp_path / "a.mid", played(steps=range(0, 640, 8)), [on(0, 40), off(640, 40)])
    corpus, found = gather(list_songs([tmp_path]), MidiSettings(**ONE_ROLL), with_melody=False)
    roll = Rolls(corpus, corpus.train[-1:], found.settings, False).batch(np.zeros(1, int))["roll"]
    assert roll[0, :, :, 40 - 33].sum() == 64


@pytest.mark.parametrize(
    ("name", "encoding", "typed"),
    [
        ("ピアノ", "cp932", "ピアノ"),
        ("ﾒﾛﾃﾞｨ", "cp932", "メロディ"),
        ("Flûte à bec", "latin-1", "FLU\u0302TE à bec"),
        ("主旋律\0", "gbk", "主旋律"),
        ("Голос", "utf-8", "голос"),
    ],
)
def test_a_tracks_name_matches_in_its_own_encoding(tmp_path, name, encoding, typed):
    path = write(tmp_path / "a.mid", played(48), [named(name, encoding), *played(72)])
    assert read_one(path, pedal=False, melody=typed)[1].melody == [1]


@pytest.mark.parametrize(
    ("name", "encoding"),
    [("Don\u2019t stop", "cp1252"), ("Bässe", "cp1252"), ("ﾒﾛﾃﾞｨ", "cp932"), ("Голос", "cp1251")],
)
def test_a_tracks_name_is_shown_in_its_likeliest_encoding(tmp_path, name, encoding):
    path = write(tmp_path / "a.mid", [named(name, encoding), *played()])
    assert scores.parse(path.read_bytes()).tracks[0].name == name


@pytest.mark.parametrize("with_melody", [False, True])
def test_where_no_name_matches_the_names_are_listed(tmp_path, with_melody):
    tracks = [named("ピアノ", "cp932"), *played(48)], [named("Flûte", "latin-1"), *played(72)]
    write(tmp_path / "a.mid", *tracks)
    assert "(tracks: 1 ピアノ, 2 Flûte)" in told(tmp_path, with_melody, melody="oboe")


def test_annotations_that_are_not_used_or_do_not_fit_are_named(tmp_path):
    write_midi(tmp_path / "a.mid", triads([0] * 4))
    for line, words in {
        "0 8 C": "",
        "0 99 C": "",
        "0 4000 C\n4000 8000 G": "a.mid: its chord_midi.txt does not span it",
        "0 8 C\n8 0 G": "data.annotations=false",
        "0 C": "a.mid: its chord_midi.txt has '0 C', which is not START END CHORD",
    }.items():
        (tmp_path / "chord_midi.txt").write_text(line)
        assert words in (said := told(tmp_path))
        assert bool(said) == bool(words)
    write_midi(tmp_path / "b.mid", triads([0] * 4))
    assert "is not used: a.mid, b.mid" in told(tmp_path)
    assert not told(tmp_path, annotations=False)


@pytest.mark.parametrize(
    "text", ['"0.5"\t"4.5"\t"C7(9,13)"', "0,5;4,5;C7(9,13)", "0.5,4.5,C7(9,13)"]
)
def test_annotations_are_read_as_a_spreadsheet_saves_them(tmp_path, text):
    path = write_midi(tmp_path / "a" / "a.mid", triads([0] * 4))
    path.with_name("chord_midi.txt").write_text(text)
    chords = read_one(path, pedal=False, melody="auto")[1].chords()
    assert chords.tolist() == [[*NO_CHORD]] * 4 + [[*parse_chord("C13")]] * 32 + [[*NO_CHORD]] * 28


def test_what_prepared_songs_lose_or_cannot_take_is_named(tmp_path):
    notes = [[step, 60, length, 80, 0] for step in range(0, 64, 16) for length in (0, 4)]
    np.savez(tmp_path / "a.npz", notes=notes, db_pos=[0, 16, 32, 48], chord=np.zeros((16, 14)))
    assert "are left out: a.npz (4 of 8 notes)" in told(tmp_path)
    assert "a.npz: it is prepared data, which takes neither" in told(tmp_path, pedal=True)


def test_removing_notes_leaves_the_others_as_they_were_read(tmp_path):
    piano = [on(0), *played(steps=[8, 16, 24])]
    path = write(tmp_path / "a.mid", [named("Drums"), *played(steps=[8])], piano)
    content = path.read_bytes()
    left = edited(content, Changes(removed=[scores.parse(content).tracks[0].notes[1:2]]))
    assert read_tracks(left)[0] == read_tracks(content)[0]
    path.write_bytes(left)
    assert notes_of(path) == [[0, 60, 8], [16, 60, 4], [24, 60, 4]]


def test_a_run_of_an_earlier_reader_resumes_on_its_own_notes_with_its_files_moved(songs, tmp_path):
    data = shutil.copytree(songs, tmp_path / "old")
    run = train_tiny("music", data, tmp_path / "run", {"train.steps": 1, "data.parts": "none"})
    path = run.path / "songs.safetensors"
    tensors = {name: tensor.clone() for name, tensor in read_tensors(path)[0].items()}
    tensors["notes"][5, 1] = 49  # as a reader that knew no bends would have it
    write_tensors(path, tensors, {"format_version": 1})
    stored = path.read_bytes()
    (data / "test").mkdir()
    (data / "train").mkdir()
    for number, file in enumerate(sorted(data.glob("*.mid"))):
        file.rename(data / ("test" if number < 4 else "train") / file.name)
    moved = data.rename(tmp_path / "new")
    assert impasto.resume(run, data=moved, settings={"train.steps": 2}).step == 2
    assert path.read_bytes() == stored
    others = write_midi(tmp_path / "others" / "a.mid", triads([0, 2, 4] * 20)).parent
    with pytest.raises(impasto.UserError, match="other music"):
        impasto.resume(run, data=others, settings={"train.steps": 3})


def test_check_shows_the_first_of_many_passages_and_returns_all(tmp_path, cli):
    for number in range(12):
        signatures = [(0, 4, 4), (128, 5, 4)]
        write_midi(tmp_path / f"{number}.mid", triads([number] * 10), signatures=signatures)
    assert len(impasto.check(tmp_path, metre="4/4")["passages"]) == 12
    out = cli("check", tmp_path, "--metre", "4/4").out
    assert out.count("in 5/4, not 4/4") == 10
    assert "and 2 more of the passages" in out
