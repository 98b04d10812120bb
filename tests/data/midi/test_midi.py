"""From files to songs and batches."""

import io
import json
import os
import pickle
import shutil
import zipfile

import mido
import numpy as np
import pretty_midi
import pytest
from hypothesis import given, strategies as st
from support.places import SHARED
from support.runs import assert_same_bits, stopped_at
from support.songs import ONE_ROLL, triads, write_midi
from support.tiny import TINY, train_tiny

import impasto
from impasto.core.batches import data_order
from impasto.data.midi import scores
from impasto.data.midi.batches import Rolls
from impasto.data.midi.chords import parse_progression
from impasto.data.midi.corpus import Corpus
from impasto.data.midi.gathering import gather
from impasto.data.midi.metre import Metre
from impasto.data.midi.pickles import load_pickle
from impasto.data.midi.pieces import Piece
from impasto.data.midi.rolls import in_full, to_notes, to_roll
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import list_songs, read_one
from impasto.data.midi.songs import read_song
from impasto.data.midi.spec import Part

COMMON = Metre(4, 4)


def song_of(path, **options):
    return read_one(path, **{"pedal": False, "melody": "auto"} | options)[1]


def pitched_song(content):
    return read_song(scores.parse(content).without_drums())


def notes_of(path, **options):
    return sorted(song_of(path, **options).notes[:, :3].tolist())


def corpus_of(folder, with_melody=False, **settings):
    return gather(
        list_songs([folder]), MidiSettings(**ONE_ROLL | settings), with_melody=with_melody
    )


@st.composite
def pieces(draw):
    """Notes of which no two on one key overlap."""
    notes, free = [], {}
    rows = st.tuples(st.sampled_from([0, 59, 60, 127]), st.integers(0, 9), st.integers(1, 20))
    for pitch, rest, length in draw(st.lists(rows, min_size=1, max_size=20)):
        notes.append([onset := free.get(pitch, 0) + rest, pitch, length])
        free[pitch] = onset + length
    return sorted(notes)


@given(pieces(), st.sampled_from([96, 100, 480, 32_767]), st.sampled_from([0, 1]))
def test_midi_to_roll_to_midi_keeps_the_notes(tmp_path_factory, notes, ticks, kind):
    path = tmp_path_factory.getbasetemp() / "round.mid"
    write_midi(path, {"Piano": notes}, ticks=ticks, kind=kind, tempos=[(0, 77), (5, 190)])
    song = song_of(path)
    back = to_notes(to_roll(song.notes, 0, song.steps, range(128)), 0)
    content = Piece(in_full(back), [Part(name="Piano", program=24)], COMMON, 1, range(128)).midi(60)
    (track,) = pretty_midi.PrettyMIDI(io.BytesIO(content)).instruments
    found = sorted([4 * n.start, n.pitch, 4 * (n.end - n.start)] for n in track.notes)
    assert np.allclose(found, notes)
    assert track.program == 24


def test_repeated_notes_and_a_held_one_stay_distinct(tmp_path):
    for notes in ([[step, 60, 1] for step in range(16)], [[0, 60, 16]]):
        roll = to_roll(
            song_of(write_midi(tmp_path / "a.mid", {"": notes})).notes, 0, 16, range(128)
        )
        assert to_notes(roll, 0).tolist() == notes


def test_the_pedal_holds_notes_until_it_rises_or_they_are_struck_again(tmp_path):
    down, up = (mido.Message("control_change", control=64, value=value) for value in (127, 0))
    notes = [[0, 60, 2], [2, 64, 2], [4, 60, 2], [6, 67, 6], [12, 62, 1], [14, 65, 1], [15, 69, 3]]
    path = write_midi(tmp_path / "a.mid", {"": [*notes, (1, down), (8, up), (14, down)]})
    assert notes_of(path) == notes
    assert [note[2] for note in notes_of(path, pedal=True)] == [4, 6, 4, 6, 1, 4, 3]


def test_a_pickup_is_filled_up_to_a_bar(tmp_path):
    tracks = {"": [(0, 55, 4), (4, 60, 16), (20, 62, 16)]}
    song = song_of(write_midi(tmp_path / "a.mid", tracks, signatures=[(0, 1, 4), (4, 4, 4)]))
    assert song.notes[:, 0].tolist() == [12, 16, 32]
    assert [(str(p), p.other) for p in song.passages(COMMON)] == [("bars 1-3", None)]


@pytest.mark.parametrize("pickup", [0, 2, 4, 12])
def test_a_pickup_without_a_signature_is_moved_or_left_as_the_user_says(tmp_path, pickup):
    tracks = triads([0, 5, 7, 0] * 3, start=pickup)
    tracks["Melody"] += [(0, 67, pickup)] * bool(pickup)
    path = write_midi(tmp_path / "a.mid", tracks)
    assert song_of(path, bar_lines="written").notes[1, 0] == pickup
    assert song_of(path, bar_lines="moved").notes[1, 0] == (16 if pickup else 0)
    assert impasto.check(tmp_path, bar_lines="moved")["usable"] == 1
    skipped = impasto.check(tmp_path)["skipped"]
    assert ["data.bar_lines=moved" in entry["reason"] for entry in skipped] == [True] * bool(pickup)
    if pickup:
        with pytest.raises(impasto.UserError, match=f"{pickup} sixteenths.*--bar-lines moved"):
            song_of(path)


@pytest.mark.parametrize(("metre", "bar"), [("4/4", 16), ("3/4", 12)])
@pytest.mark.parametrize("start", [0, 3, 8])
def test_a_song_that_marks_only_beats_gets_the_bars_of_its_long_notes(tmp_path, metre, bar, start):
    tracks = triads([0, 5, 7, 0] * 3, start=start, bar=bar)
    tracks["Beat"] = [(at, 84, 1) for at in range(start, 12 * bar, 4)]
    path = write_midi(tmp_path / "a.mid", tracks, signatures=[(0, 1, 4)])
    song = song_of(path)
    assert {str(each.metre) for each in song.bars} == {metre}
    assert song.notes[0, 0] == (bar if start else 0)
    report = impasto.check(tmp_path)
    assert report.table["bars"].startswith(f"{12 + bool(start)} in {metre},")
    assert any(f"a.mid ({metre})" in note for note in report["notes"])
    assert str(song_of(path, bar_lines="written").bars[0].metre) == "1/4"


def test_long_notes_off_the_beat_are_no_pickup_if_the_drums_keep_to_the_bar_line(tmp_path):
    tracks = triads([0, 5, 7, 0] * 3, start=2) | {"Drums": [(at, 36, 1) for at in range(0, 192, 4)]}
    tracks["Melody"] += [(0, 67, 2)]
    assert song_of(write_midi(tmp_path / "a.mid", tracks)).notes[0, 0] == 0


@pytest.mark.parametrize(("bar", "is_read"), [(16, True), (12, False)])
def test_a_song_in_strict_time_is_read_by_its_own_beat_if_its_bars_fit(tmp_path, bar, is_read):
    notes = triads([0, 5, 7] * 10, bar=bar)["Piano"] + [(at, 72, 1) for at in range(30 * bar)]
    notes += [(at, 40, bar) for at in range(0, 30 * bar, bar)]
    slower = [(3 + 1.17 * at, pitch, 1.17 * length) for at, pitch, length in notes]
    path = write_midi(tmp_path / "a.mid", {"": slower})
    assert impasto.check(tmp_path)["usable"] == is_read
    if is_read:
        assert notes_of(path) == sorted(map(list, notes))


def test_a_song_played_without_a_click_is_taken_only_if_the_user_says_so(tmp_path):
    onsets = np.random.default_rng(0).uniform(0.5, 3, 300).cumsum()
    write_midi(tmp_path / "a.mid", {"": [(at, 60, 0.4) for at in onsets]})
    assert "data.bar_lines=written" in impasto.check(tmp_path)["skipped"][0]["reason"]
    assert impasto.check(tmp_path, bar_lines="written")["usable"] == 1


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("1/4 4/4 3/4 1/4 4/4 3/4", "4/4 4/4 4/4 4/4 4/4"),
        ("3/4 2/4 1/4 3/4", "3/4 3/4 3/4"),
        ("1/8 6/8 5/8 1/8 5/8 1/8 6/8 5/8", "6/8 6/8 6/8 6/8 6/8 6/8"),
        ("4/4 15/16 1/16 4/4", "4/4 4/4 4/4"),
        ("4/4 2/4 1/8 3/8 4/4", "4/4 4/4 4/4"),
        ("3/4 1/4 4/4 4/4", "4/4 4/4 4/4"),
        ("4/4 3/4 1/4 3/4 3/4", "4/4 4/4 3/4 3/4"),
        ("6/4 3/4 3/4 3/4 3/4", "6/4 3/4 3/4 3/4 3/4"),
        ("4/4 3/4 4/4 2/4 4/4", "4/4 3/4 4/4 2/4 4/4"),
    ],
)
def test_the_pieces_of_a_split_bar_are_one_bar(tmp_path, written, read):
    metres = [Metre(*map(int, word.split("/"))) for word in written.split()]
    *starts, end = np.cumsum([0, *(int(metre.steps) for metre in metres)]).tolist()
    signatures = [(at, *metre) for at, metre in zip(starts, metres, strict=True)]
    notes = {"": [(at, 60, 1) for at in range(end)]}
    song = song_of(write_midi(tmp_path / "a.mid", notes, signatures=signatures))
    assert [str(bar.metre) for bar in song.bars] == read.split()
    assert all(bar.steps == bar.metre.steps for bar in song.bars)


def test_a_bar_that_a_repeat_sign_cuts_short_is_completed_by_the_pickup(tmp_path):
    signatures = [(0, 4, 4), (60, 1, 4), (64, 4, 4)]
    write_midi(tmp_path / "a.mid", triads([0] * 8), signatures=signatures)
    report = impasto.check(tmp_path)
    assert (report["examples"], report["other_metres"], report["notes"]) == (5, {}, [])


def sysex(text):
    return mido.Message("sysex", data=bytes.fromhex(text))


def bank(number):
    return mido.Message("control_change", channel=1, control=0, value=number)


GS_DRUMS, GS_RESET = sysex("41 10 42 12 40 12 15 02 17"), sysex("41 10 42 12 40 00 7f 00 41")
XG_ON = sysex("43 10 4c 00 00 7e 00")


@pytest.mark.parametrize(
    ("setup", "pitched"),
    [
        ([], [60, 61]),
        ([GS_DRUMS], [60]),
        ([GS_DRUMS, GS_RESET], [60, 61]),
        ([sysex("41 10 42 12 40 10 15 00 1b")], [60, 61, 69]),
        ([XG_ON, sysex("43 10 4c 08 01 07 02")], [60]),
        ([XG_ON, bank(127)], [60]),
        ([GS_RESET, bank(127)], [60, 61]),
        ([bank(120)], [60]),
    ],
)
def test_a_file_chooses_which_parts_are_drums(tmp_path, setup, pitched):
    from impasto.models.music.commands.editing import Changes, edited

    notes = [
        mido.Message(kind, channel=channel, note=60 + channel, time=120 * (kind == "note_off"))
        for channel in (0, 1, 9)
        for kind in ("note_on", "note_off")
    ]
    file = mido.MidiFile(tracks=[mido.MidiTrack(setup), mido.MidiTrack(notes)])
    file.save(path := tmp_path / "a.mid")
    assert [note[1:] for note in notes_of(path)] == [[pitch, 1] for pitch in pitched]
    everything = [track.notes for track in scores.parse(path.read_bytes()).pitched()]
    left = mido.MidiFile(file=io.BytesIO(edited(path.read_bytes(), Changes(everything))))
    assert {m.note for m in left if m.type == "note_on"} == {60, 61, 69} - set(pitched)


def test_other_metres_are_reported_and_never_bent(cli, tmp_path):
    tracks = {"": [(step, 60, 2) for step in range(0, 64 + 24 + 72, 4)]}
    changes = [(0, 2, 2), (64, 3, 4), (88, 2, 4)]
    write_midi(tmp_path / "data" / "mixed.mid", tracks, signatures=changes)
    write_midi(tmp_path / "data" / "jig.mid", triads([0, 5, 7, 0], bar=12), signatures=[(0, 6, 8)])
    assert corpus_of(tmp_path / "data")[0].train.tolist() == [0, 88]
    report = json.loads(cli("check", tmp_path / "data", "--json", "--metre", "4/4").out)
    assert (report["usable"], report["bars"]) == (1, 8)
    assert report["other_metres"] == {"6/8": 4, "3/4": 2, "2/4": 1}
    told = cli("check", tmp_path / "data", "--metre", "4/4").out
    for text in ("jig.mid: bars 1-4 in 6/8, not 4/4", "bars 5-6 in 3/4", "8 bars of 2/4 are taken"):
        assert text in told
    assert impasto.check(tmp_path / "data", metre="3/4", bars=2)["bars"] == 2
    run = train_tiny("music", tmp_path / "data", tmp_path / "run", {"data.metre": "6/8"})
    (path,) = impasto.sample(run, out=tmp_path / "out", n=1, chords="[C G] F C")
    (sign,) = pretty_midi.PrettyMIDI(str(path)).time_signature_changes
    assert (sign.numerator, sign.denominator) == (6, 8)


def test_each_unusable_file_is_named_with_its_reason(tmp_path, capsys):
    folder, tracks = tmp_path / "data", triads([0, 5, 7, 0])
    good = write_midi(folder / "GOOD.MID", tracks | {"Drums": [(1, 50, 1)]}).read_bytes()
    write_midi(folder / "drums.mid", {"Drums": tracks["Piano"]})
    write_midi(folder / "patterns.mid", tracks, kind=2)
    write_midi(folder / "short.mid", triads([0]))
    write_midi(folder / "endless.mid", {"": [(2**24, 60, 1)]}, ticks=4)
    write_midi(folder / "low.mid", {"": [(step, 5, 1) for step in range(64)]})
    contents = {
        "loud": good.replace(b"\x90\x3c\x46", b"\x90\x3c\xc8"),
        "wrapped": b"RIFF\0\0\0\0RMIDdata" + len(good).to_bytes(4, "little") + good,
        "cut": good[:-30],
        "empty": b"",
        "text": b"<html>" * 9,
        "frames": good[:12] + b"\xe7\x28" + good[14:],
    }
    assert contents["loud"] != good
    for name, content in contents.items():
        (folder / f"{name}.mid").write_bytes(content)
    assert (
        notes_of(folder / "loud.mid")
        == notes_of(folder / "wrapped.mid")
        == notes_of(folder / "GOOD.MID")
    )
    assert len(notes_of(folder / "GOOD.MID")) == 28
    reasons = {"cut": "cut off", "drums": "only drums", "empty": "empty", "endless": "longer than"}
    reasons |= {"frames": "SMPTE", "low": "too few notes", "patterns": "type 2"}
    reasons |= {"short": "too short", "text": "not a MIDI"}
    report = impasto.check(folder, parts="none")
    assert report["usable"] == 3
    train_tiny("music", folder, tmp_path / "run", {"train.steps": 1, "data.parts": "none"})
    told = capsys.readouterr().err
    for entry, (name, reason) in zip(report["skipped"], reasons.items(), strict=True):
        assert entry["path"].endswith(f"{name}.mid")
        assert reason in entry["reason"]
        assert f"{name}.mid" in told


def test_every_file_of_the_test_suite_is_read_or_skipped_for_a_true_reason():
    if not (archive := SHARED / "data" / "formats" / "midi_files.zip").exists():
        pytest.skip("the development data is not beside this checkout")
    with zipfile.ZipFile(archive) as files:
        contents = {name: files.read(name) for name in files.namelist() if name.endswith(".mid")}
    for name, content in contents.items():
        if "non-midi-track" in name:  # which mido refuses
            assert len(pitched_song(content).notes) == 8
            continue
        file = mido.MidiFile(file=io.BytesIO(content))
        struck = [m for track in file.tracks for m in track if m.type == "note_on" and m.velocity]
        pitches, programs, banks = [], {}, {}
        for message in mido.merge_tracks(file.tracks):
            if message.type == "program_change":
                programs[message.channel] = message.program
            elif message.is_cc(0):
                banks[message.channel] = message.value
            elif message.type == "note_on" and message.velocity and message.channel != 9:
                is_effect = "xg" in name and banks.get(message.channel) == 64
                if programs.get(message.channel, 0) < 115 and not is_effect:
                    pitches.append(message.note)
        pitches.sort()
        # These say in their own text which of their notes are drums.
        if "drum-part-change" in name:
            assert pitched_song(content).notes[0, 0] > 0
        if "all-gm2-sounds" in name:  # nine kits, with four notes each
            assert len(pitched_song(content).notes) == len(pitches) - 9 * 4
            continue
        if "coarse-tuning" in name:  # one key, retuned to each note of a scale
            pitches = [60, 62, 64, 65, 67, 69, 71, 72]
        elif "pitch-bend" in name or "fine-tuning" in name:
            assert len(pitched_song(content).notes) == len(pitches)
            continue
        if "doggy-78" in name or "doggy-7e" in name:
            pitches = []
        if file.type == 2 or not pitches:
            reason = (
                "type 2" if file.type == 2 else "only (drums|unpitched)" if struck else "no notes"
            )
            with pytest.raises(scores.Unusable, match=reason):
                pitched_song(content)
        else:
            assert sorted(pitched_song(content).notes[:, 1]) == pitches, name
    report = impasto.check(archive, bars=1)
    assert report["usable"] + len(report["skipped"]) == len(contents) == 49


def test_chords_are_recognised_at_any_tempo(tmp_path):
    voicings = [(48, 64, 67, 72), (47, 62, 67, 74), (45, 60, 64, 67), (50, 62, 66, 69, 72)]
    spans = zip((0, 16, 32, 40), (16, 16, 8, 8), voicings, strict=True)
    piano = [(at, pitch, length) for at, length, own in spans for pitch in own]
    passing = [(step, 76 + step % 3, 1) for step in range(48)]
    path = write_midi(tmp_path / "a.mid", {"Piano": piano, "": passing}, tempos=[(0, 70), (9, 200)])
    assert np.array_equal(song_of(path).chords(), parse_progression("C G/B [Am7 D7]", COMMON))


def test_the_melody_is_found_by_name_or_by_setting(tmp_path):
    tracks = {"Backing vocals": [(0, 50, 1)], "Flute": [(0, 90, 1)], "LEAD": [(0, 70, 1)]}
    path = write_midi(tmp_path / "a.mid", tracks)
    for melody, pitches in {
        "auto": [70],
        "flute": [90],
        "1": [50],
        "highest": [90],
        "x": [],
    }.items():
        assert song_of(path, melody=melody).part(melody=True)[:, 1].tolist() == pitches
    with pytest.raises(impasto.UserError, match="finds no melody"):
        train_tiny(
            "music+attention",
            tmp_path,
            tmp_path / "run",
            {"data.melody": "x", "data.parts": "none"},
        )


def test_annotations_give_the_bars_and_the_chords(tmp_path):
    folder = tmp_path / "data" / "007"
    path = write_midi(
        folder / "007.mid", triads([0] * 4, start=5), signatures=[(0, 1, 4)], tempos=[(0, 60)]
    )
    write_midi(folder / "versions" / "007-v1.mid", triads([0] * 4))
    beats = (f"{0.25 + n} {n % 2}.0 {float(n % 4 == 1)}\r\n" for n in range(18))
    (folder / "beat_midi.txt").write_text("".join(beats))
    (folder / "chord_midi.txt").write_text(
        "0.25\t1.25\tN\n1.25\t3.25\tF#:min7\n3.25\t99\tBb:maj/3\n"
    )
    song = song_of(path)
    assert song.part(melody=True)[:, 0].tolist() == [0, 16, 32, 48]
    assert np.array_equal(song.chords(), parse_progression("[F#m7 Bb/D] % % %", COMMON))
    assert "earlier version" in impasto.check(tmp_path / "data")["skipped"][0]["reason"]
    _, tally = corpus_of(tmp_path / "data", annotations=False, bar_lines="written")
    assert tally.other_metres == {"1/4": 18}
    for text in ("0 1 Q:maj", ""):
        (folder / "chord_midi.txt").write_text(f"# Exported\n{text}")
        assert f"has {text!r}" in impasto.check(tmp_path / "data")["skipped"][0]["reason"]


def test_transposing_moves_notes_and_chords_together_and_never_wraps(tmp_path):
    write_midi(tmp_path / "a.mid", triads([0] * 4))
    settings = {"pitches": (46, 71)}
    corpus, _ = corpus_of(tmp_path, **settings)
    data = Rolls(corpus, corpus.train, MidiSettings(**ONE_ROLL | settings), with_melody=True)
    batch, plain = data.batch(*data_order(0, 1, range(99))), data.batch(np.zeros(1, int))
    shifts = batch["melody"][:, 0, 0].argmax(1) - 14
    assert set(shifts.tolist()) == set(range(-2, 7))
    for row, shift in enumerate(shifts.tolist()):
        assert batch["roll"][row].equal(plain["roll"][0].roll(shift, 2))
        assert batch["chords"][row].equal(
            plain["chords"][0].view(-1, 3, 12).roll(shift, 2).flatten(1)
        )


def test_songs_are_held_out_whole(songs):
    corpus, found = corpus_of(songs, holdout=0.3)
    assert found.splits["val"] > 0
    assert not set(corpus.train // 96) & set(corpus.held_out // 96)


def test_a_table_gives_the_splits(tmp_path):
    splits = ["train", "train", "validation", "test"]
    rows = [f"{split},2004/{number}.midi" for number, split in enumerate(splits)]
    for number in range(4):
        write_midi(tmp_path / "2004" / f"{number}.midi", triads([number] * 4))
    (tmp_path / "maestro.csv").write_text("\n".join(["split,midi_filename", *rows]))
    assert corpus_of(tmp_path)[1].splits == {"train": 2, "val": 1, "test": 1}


def test_only_a_usable_song_is_held_out(tmp_path):
    for number in range(40):
        write_midi(tmp_path / f"{number}.mid", triads([0] * (4 if number < 8 else 1)))
    assert corpus_of(tmp_path, holdout=1e-6)[1].splits == {"train": 7, "val": 1}


def test_test_songs_decide_nothing_and_training_songs_are_never_scored(tmp_path):
    data = tmp_path / "data"
    for number, roots in enumerate(np.random.default_rng(0).integers(0, 12, (3, 6))):
        write_midi(data / "train" / f"{number}.mid", triads(roots))
    waltz = triads([1] * 40, bar=12) | {"Drums": [(at, 36, 1) for at in range(0, 480, 4)]}
    write_midi(data / "test" / "waltz.mid", waltz, signatures=[(0, 3, 4)])
    run = train_tiny("music", data, tmp_path / "run", {"train.steps": 1})
    roll = impasto.load(run).spec.roll
    assert (roll.metre, roll.other_metres, len(roll.parts)) == ("4/4", (), 2)
    corpus = Corpus.load(run.path / "songs.safetensors")
    assert (len(corpus.held_out), len(corpus.notes)) == (0, 3 * 6 * 7)

    copy = shutil.copytree(data / "train", tmp_path / "copy")
    (copy / "0.mid").rename(copy / "renamed.mid")
    with pytest.raises(impasto.UserError, match="Nothing in this data was held out"):
        impasto.evaluate(run, copy)
    write_midi(copy / "new.mid", triads([1, 4, 5]))
    assert impasto.evaluate(run, copy)["methods"]["cells_on"]["samples"] == 2


def test_a_run_resumes_without_its_files_and_refuses_others(songs, tmp_path):
    data = write_midi(tmp_path / "data" / "a.mid", triads([0, 2, 4])).parent
    straight = train_tiny("music", data, tmp_path / "straight")
    with stopped_at(3):
        train_tiny("music", data, tmp_path / "run")
    (data / "a.mid").unlink()
    with pytest.raises(impasto.UserError, match="other music"):
        impasto.resume(tmp_path / "run", data=songs)
    assert_same_bits(straight, impasto.resume(tmp_path / "run"))


def test_music_and_images_are_not_mistaken_for_each_other(songs, shapes, tmp_path):
    with pytest.raises(impasto.UserError, match=r"10 \.mid\..*with the recipe `music`"):
        impasto.train("gan", songs, out=tmp_path)
    with pytest.raises(impasto.UserError, match="no MIDI files"):
        impasto.train("music", shapes, out=tmp_path)
    with pytest.raises(impasto.UserError, match=r"no setting data\.size"):
        impasto.train("music", songs, out=tmp_path, settings=TINY["music"] | {"data.size": 8})


@pytest.mark.parametrize("has_tracks", [True, False])
def test_polyffusions_songs_and_split_are_read(tmp_path, has_tracks):
    tracks = [[[*note, 80, 0] for note in notes] for notes in triads([0, 0, 7, 7]).values()]
    notes = np.array([np.array(tracks[0]), [], tracks[1]], object)
    chords = [[0, 1, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 4]] * 8 + [[-1, *[0] * 12, -1]] * 8
    for name in "ab":
        np.savez(
            tmp_path / f"{name}.npz",
            notes=notes if has_tracks else np.array(tracks[0] + tracks[1]),
            start_table=np.array([{0: 0}], object),
            db_pos=[0, 16, 32, 48],
            db_pos_filter=[True] * 4,
            chord=chords,
        )
    (tmp_path / "split.pickle").write_bytes(pickle.dumps((["a.npz"], ["b.npz"])))
    corpus, _ = corpus_of(tmp_path)
    assert (corpus.train.tolist(), corpus.held_out.tolist()) == ([0], [64])
    assert sorted(corpus.notes[:28, :3].tolist()) == sorted(n[:3] for own in tracks for n in own)
    assert corpus.notes[:, 3].sum() == 8 * has_tracks
    assert np.array_equal(corpus.chords[:64], parse_progression("C/E % N N", COMMON))


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_fggs_slices_are_read(tmp_path, protocol):
    tune, piano = (to_roll(np.array(n), 0, 64, range(33, 97)) for n in triads([7] * 4).values())
    planes = np.concatenate([piano, np.zeros((2, 64, 64)), -np.ones((2, 64, 64)), tune])
    planes[4:6, :, [pitch - 33 for pitch in (50, 55, 59, 62, 67, 71)]] = -2
    for split, count in {"train": 2, "test": 1}.items():
        content = pickle.dumps(np.stack([planes] * count), protocol)
        (tmp_path / f"{split}_slices_separate_melody_accompaniment.pkl").write_bytes(content)
    corpus, found = corpus_of(tmp_path, with_melody=True)
    assert (len(corpus.train), len(corpus.held_out), found.splits["test"]) == (2, 0, 1)
    batch = Rolls(corpus, corpus.train, MidiSettings(**ONE_ROLL), True).batch(np.zeros(1, int))
    assert np.array_equal(batch["roll"][0], piano)
    assert np.array_equal(batch["melody"][0], tune)
    assert np.array_equal(corpus.chords[:16], parse_progression("G", COMMON))


class Making:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_pickle_is_never_run(tmp_path):
    np.savez(tmp_path / "a.npz", notes=np.array([Making(tmp_path / "made")]), db_pos=[], chord=[])
    (tmp_path / "train_slices_combine.pkl").write_bytes(pickle.dumps(Making(tmp_path / "made")))
    reasons = [entry["reason"] for entry in impasto.check(tmp_path)["skipped"]]
    assert ["mkdir, which is never run" in reason for reason in reasons] == [True, True]
    assert not (tmp_path / "made").exists()
    swapped = np.asfortranarray(np.arange(6, dtype=">i2").reshape(2, 3))
    array, number = load_pickle(io.BytesIO(pickle.dumps([swapped, np.float32(2)])))
    assert (array.tolist(), number) == (swapped.tolist(), 2)


def test_real_songs_sound_their_written_chords(shared_data):
    corpus, found = corpus_of(shared_data("pop909") / "test", holdout=0)
    assert (found.splits["train"], found.counts["melodies"], found.remarks) == (20, 20, {})
    onset, pitch = corpus.notes[:, :2].T
    assert (corpus.chords[onset, 1] >> pitch % 12 & 1).mean() > 0.8
