"""Finding the parts, metres and timing of a corpus, and batches of them."""

import mido
import numpy as np
import pytest
from support.runs import assert_same_bits, stopped_at
from support.songs import triads, write_midi
from support.tiny import train_tiny

import impasto
from impasto.core.batches import data_order
from impasto.data.midi.batches import PartRolls
from impasto.data.midi.gathering import gather
from impasto.data.midi.recall import recalled_distance
from impasto.data.midi.rolls import exact_spans, from_planes, in_full, to_planes
from impasto.data.midi.settings import MidiSettings
from impasto.data.midi.song_files import list_songs, read_one

TUNE, CHORDS = triads([0, 5, 7, 0]).values()
LOW, BEAT = [(at, 40, 4) for at in range(0, 64, 4)], [(at, 36, 1) for at in range(0, 64, 4)]


def on(program, notes):
    return [(0, mido.Message("program_change", program=program)), *notes]


def parts_in(folder, *songs, **options):
    for number, tracks in enumerate(songs):
        write_midi(folder / f"{number}.mid", tracks)
    return {p["name"]: (p["role"], p["program"]) for p in impasto.check(folder, **options)["parts"]}


def test_the_users_own_names_are_the_parts(tmp_path, cli):
    song = {"Fiddle": on(40, TUNE), "Box": on(21, CHORDS), "Drums": BEAT}
    found = parts_in(tmp_path, song, song, {"FIDDLE ": on(40, TUNE), "Box": on(21, CHORDS)})
    assert found == {"Fiddle": ("melody", 40), "Box": ("harmony", 21), "Drums": ("drums", 0)}
    assert "Fiddle (violin; in 100% of the bars)" in cli("check", tmp_path).out


def test_without_usual_names_programs_and_ranges_tell(tmp_path):
    songs = (
        {"Track 1": on(73, TUNE), "Track 2": on(48, CHORDS), "Track 3": on(33, LOW), "Drums": BEAT},
        {"a": on(73, TUNE), "b": on(48, CHORDS), "c": on(42, LOW[:8])},
        {"Strings": on(48, CHORDS), "Contrabass": on(33, LOW)},
    )
    wanted = {"Melody": 73, "Harmony": 48, "Bass": 33, "Drums": 0}
    assert parts_in(tmp_path, *songs) == {k: (k.lower(), v) for k, v in wanted.items()}
    assert impasto.check(tmp_path)["usable"] == 3  # though one has no melody
    assert list(parts_in(tmp_path, parts="Bass,Melody")) == ["Melody", "Bass"]
    assert "data.parts=Bass,Drums learns" in impasto.check(tmp_path, parts="Bass")["notes"][-1]
    with pytest.raises(impasto.UserError, match="'Kazoo', which no song has"):
        impasto.check(tmp_path, parts="Kazoo")


@pytest.mark.parametrize(
    "song",
    [
        {"": TUNE + CHORDS},
        {"Piano right": TUNE, "Piano left": LOW},
        {"R.H.": TUNE, "L.H.": CHORDS},
        {"Piano": TUNE, "Piano ": LOW},
    ],
)
def test_a_solo_piano_stays_one_part(tmp_path, song):
    assert parts_in(tmp_path, song, song) == {"Piano": ("harmony", 0)}


def test_the_advice_on_drums_without_a_part_can_be_followed(tmp_path, capsys):
    for number in range(21):
        write_midi(tmp_path / "a" / f"{number}.mid", {"": on(19, CHORDS)})
    write_midi(tmp_path / "a" / "beat.mid", {"": on(19, CHORDS), "Drums": BEAT})
    settings = {"train.steps": 1, "data.holdout": 0}
    run = train_tiny("music", tmp_path / "a", tmp_path / "first", settings)
    assert "data.parts=Organ,Drums learns them" in capsys.readouterr().err
    assert list(parts_in(tmp_path / "a", parts="Organ,Drums")) == ["Organ", "Drums"]
    train_tiny("music", tmp_path / "a", tmp_path / "tuned", settings | {"train.init": run.path})
    assert "data.parts=Organ,Drums learns them" in capsys.readouterr().err
    settings |= {"train.init": run.path, "data.parts": "Organ,Drums"}
    grown = impasto.load(train_tiny("music", tmp_path / "a", tmp_path / "grown", settings))
    assert [part.name for part in grown.ensemble.parts] == ["Organ", "Drums"]


def test_the_range_widens_for_a_low_bass_and_rare_metres_are_left_out(tmp_path):
    write_midi(tmp_path / "a.mid", triads([0] * 200) | {"Bass": [(0, 28, 4), (16, 24, 4)]})
    write_midi(tmp_path / "b.mid", triads([0] * 20, bar=12), signatures=[(0, 6, 8)])
    write_midi(tmp_path / "c.mid", triads([0] * 4, bar=20), signatures=[(0, 5, 4)])
    report = impasto.check(tmp_path)
    assert (report["metre"], report["other_metres"]) == ("4/4+6/8", {"5/4": 4})
    assert report["pitches"] == [24, 96]


def test_the_range_widens_without_parts_too(tmp_path):
    write_midi(tmp_path / "a.mid", {"": CHORDS + [(at, 28, 4) for at in range(0, 64, 4)]})
    report = impasto.check(tmp_path, parts="none")
    assert (report["pitches"], report["notes"]) == ([28, 96], [])


@pytest.mark.parametrize(
    "beat", [(0, 4 / 3, 8 / 3), (0, 8 / 3), (0, 2 / 3, 4 / 3, 2), (0, 0.5, 1, 1.5), (0, 7 / 3)]
)
@pytest.mark.parametrize("late", [0, 0.1])
def test_triplets_and_swing_survive_the_roll(tmp_path, beat, late):
    starts = [4 * n + at for n in range(8) for at in beat]
    ends = [*starts[1:], 32]
    notes = [
        (a + late, 60 + n % 5, b - a, 30 + n)
        for n, (a, b) in enumerate(zip(starts, ends, strict=True))
    ]
    song = read_one(write_midi(tmp_path / "a.mid", {"": notes}), pedal=False, melody="auto")[1]
    back = from_planes(to_planes(song.notes, 0, 48, range(128), 1), range(128))
    back = back[back[:, 4].argsort()]
    assert back[:, [1, 4]].tolist() == [[pitch, velocity] for _, pitch, _, velocity in notes]
    assert exact_spans(back)[:, 0] == pytest.approx(starts)
    if min(np.diff(starts)) > 1:
        assert exact_spans(back)[:, 1] == pytest.approx(ends)


def test_an_uneven_player_gets_no_lags(tmp_path):
    jitter = np.random.default_rng(0).uniform(0, 0.2, 64)
    path = write_midi(tmp_path / "a.mid", {"": [(n + j, 60, 0.5) for n, j in enumerate(jitter)]})
    assert not read_one(path, pedal=False, melody="auto")[1].notes[:, 5].any()


def test_recall_finds_the_repeat_and_never_looks_ahead():
    pitches = np.random.default_rng(0).integers(40, 80, (7, 4))[[0, 1, 2, 3, 4, 5, 1, 2, 6]].ravel()
    notes = in_full(np.c_[4 * np.arange(36), pitches, np.ones(36)])
    assert recalled_distance(notes, 128, 0, 16, 32, 16) == 5 * 16
    assert recalled_distance(notes[:32], 128, 0, 16, 32, 16) == 5 * 16
    assert recalled_distance(notes, 128, 64, 16, 32, 16) <= 64
    assert recalled_distance(notes, 16, 0, 16, 32, 32) == 0


def test_transposing_moves_the_pitched_parts_and_the_recalled_roll_but_no_drums(tmp_path):
    tracks = triads([0, 5, 7] * 4) | {"Drums": [(at, 36, 1) for at in range(0, 192, 4)]}
    write_midi(tmp_path / "a.mid", tracks)
    corpus, found = gather(list_songs([tmp_path]), MidiSettings(), with_melody=False)
    data = PartRolls(corpus, corpus.train[-1:], found.settings, found.parts)
    batch, plain = data.batch(*data_order(0, 1, range(20))), data.batch(np.zeros(1, int))
    assert plain["recalled"].equal(plain["roll"])
    shifts = batch["shift"].int().tolist()
    assert len(set(shifts)) > 5
    for row, shift in enumerate(shifts):
        for key in ("roll", "touch", "recalled"):
            assert batch[key][row, ..., :128].equal(plain[key][0, ..., :128].roll(shift, 2))
            assert batch[key][row, ..., 128:].equal(plain[key][0, ..., 128:])


@pytest.mark.slow
def test_a_run_with_decided_settings_resumes_by_its_own_command_and_from_a_new_place(tmp_path):
    write_midi(tmp_path / "a" / "a.mid", triads([0, 2, 4]) | {"Drums": BEAT})
    write_midi(tmp_path / "a" / "b.mid", triads([0] * 4, bar=12), signatures=[(0, 3, 4)])
    settings = dict.fromkeys(["data.parts", "data.metre", "data.pitches"], "auto")
    straight = train_tiny("music", tmp_path / "a", tmp_path / "straight", settings)
    with stopped_at(3):
        train_tiny("music", tmp_path / "a", tmp_path / "run", settings)
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert_same_bits(straight, train_tiny("music", moved, tmp_path / "run", settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"condition": "melody"}, "takes a melody anyway.*data.parts=none"),
        ({"model.output": "plain"}, "Parts need.*data.parts=none"),
        ({"model.conditioner.form": "fgg"}, "Parts need.*data.parts=none"),
        ({"data.parts": "none", "data.metre": "4/4+3/4"}, "need parts"),
        ({"data.parts": ["a", "A"]}, "up to 8 names"),
    ],
)
def test_settings_that_parts_cannot_have_are_refused(songs, tmp_path, settings, message):
    with pytest.raises(impasto.UserError, match=message):
        train_tiny("music", songs, tmp_path, settings)
