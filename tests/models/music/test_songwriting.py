"""Chords in view and a songwriter's controls, which hold however little a model has learned."""

import re

import mido
import numpy as np
import pytest
from exact_band import band, write_band
from support.songs import tracks_of, write_midi
from support.tiny import train_tiny

import impasto
from impasto.data.midi.chords import parse_progression
from impasto.data.midi.keys import Key
from impasto.data.midi.metre import COMMON_TIME
from impasto.data.midi.rolls import LENGTH, ONSET, PART, PITCH

TINY = {"train.steps": 2, "data.pitches": [36, 83], "model.sampling.steps": 2}
TUNE_IN_G = [67, 69, 71, 74, 72, 71, 69, 66, 67, 71, 76, 74, 72, 69, 66, 67]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("songwriter")
    write_band(folder / "data/train", [60, 70, 80] * 3)
    write_band(folder / "data/test", [60, 70, 80], seed=1)
    return train_tiny("music", folder / "data", folder / "run", TINY).path


@pytest.fixture(scope="module")
def model(run):
    return impasto.load(run)


def meta(path, kind):
    """(tick, message) of the meta events of a kind."""
    tracks = mido.MidiFile(path).tracks
    timed = (zip(np.cumsum([m.time for m in own]).tolist(), own, strict=True) for own in tracks)
    return [(tick, m) for track in timed for tick, m in track if m.type == kind]


def printed_chords(text):
    return re.findall(r'--chords "([^"]+)"', text)


def test_composed_chords_are_printed_as_the_flag_takes_them(run, tmp_path, cli):
    def sample(name, *words):
        done = cli("sample", run, "--out", tmp_path / name, "-n", 1, "--bars", 4, *words)
        markers = [(tick, m.text) for tick, m in meta(tmp_path / name / "0000.mid", "marker")]
        return printed_chords(done.err), markers

    (text,), markers = sample("composed", "--key", "G")
    assert len(parse_progression(text, COMMON_TIME)) == 4 * 16
    assert sample("again", "--key", "G", "--chords", text) == ([text], markers)


@pytest.mark.parametrize(("key", "tonic"), [("G", 7), ("Em", 4)])
def test_composed_chords_close_on_the_tonic(model, key, tonic):
    for piece in model.compose(3, key=key, bars=2, track="Bass"):
        assert (parse_progression(piece.chords, COMMON_TIME)[-8:, 0] == tonic).all()


def test_a_file_has_its_key_its_sections_and_its_chords(model, tmp_path):
    wishes = {"chords": "I vi [IV V7] I", "key": "Eb", "form": "Intro:1 Verse:2 Outro:1"}
    (path,) = impasto.sample(model, out=tmp_path, n=1, **wishes)
    bar = 4 * mido.MidiFile(path).ticks_per_beat
    assert [m.key for _, m in meta(path, "key_signature")] == ["Eb"]
    assert {(tick / bar, m.text) for tick, m in meta(path, "marker")} == {
        *[(0, "[Intro]"), (1, "[Verse]"), (3, "[Outro]")],
        *[(0, "Eb"), (1, "Cm"), (2, "Ab"), (2.5, "Bb7"), (3, "Eb")],
    }
    assert {at // bar for at, *_ in tracks_of(path)["Melody"]} == {1, 2}


def test_a_lone_tune_gets_chords_of_its_key_and_parts_that_leave_it_room(model, tmp_path, capsys):
    tune = [(4 * beat, pitch, 4) for beat, pitch in enumerate(TUNE_IN_G)]
    source = write_midi(tmp_path / "tune.mid", {"Melody": tune})
    takes = impasto.inpaint(model, source, out=tmp_path / "out", mode="accompany", n=2)
    texts = printed_chords(capsys.readouterr().err)
    assert texts
    for text in texts:
        chords = parse_progression(text, COMMON_TIME)
        assert not (chords[:, 1] & ~Key(7).classes).any()
        assert chords[-1, 0] == 7
    for path in takes:
        assert [m.key for _, m in meta(path, "key_signature")] == ["G"]
        added = [note for name in ("Piano", "Bass") for note in tracks_of(path)[name]]
        assert all(Key(7).classes >> pitch % 12 & 1 for _, pitch, *_ in added)
        assert all(pitch < TUNE_IN_G[round(at / 120) // 4] - 2 for at, pitch, *_ in added)


def test_each_part_keeps_to_its_register(model):
    for piece in model.compose(2, chords="C F", bars=4, register="Melody=tenor,Piano=C4-C5"):
        tune, piano = (piece.notes[piece.notes[:, PART] == n, PITCH] for n in range(2))
        assert {*tune} <= {*range(48, 70)}
        assert {*piano} <= {*range(60, 73)}
        assert len(tune)
        assert len(piano)


def test_a_tune_lies_where_those_of_the_corpus_do(model):
    heights = model.composer.centres.nonzero().flatten().tolist()
    assert len(heights) > 1
    assert {*heights} <= {*range(60, 72)}


def test_density_sets_how_many_notes_a_part_has(model):
    def count(density):
        pieces = model.compose(2, chords="C F", bars=4, track="Piano", density=density, steps=6)
        return sum(len(piece.notes) for piece in pieces)

    assert count(0.5) * 2 < count(3)


def test_a_section_returns_with_its_chords_and_most_of_its_tune(model):
    (piece,) = model.compose(1, form="A:4 B:1 A:4 B:1", track="Melody", key="C")
    chords = parse_progression(piece.chords, COMMON_TIME)
    assert np.array_equal(chords[: 4 * 16], chords[5 * 16 : 9 * 16])
    first, again = (
        {(at - start, pitch) for at, pitch in piece.notes[:, :2].tolist() if 0 <= at - start < 48}
        for start in (0, 5 * 16)
    )
    assert first
    assert first == again


def test_a_piece_holds_its_last_chord_and_a_loop_plays_on(model):
    def late_notes(**wishes):
        (piece,) = model.compose(1, chords="C F G C", track="Piano,Drums", **wishes)
        assert (piece.notes[:, ONSET] + piece.notes[:, LENGTH]).max() <= 64
        return (piece.notes[:, ONSET] >= 56).sum()

    assert late_notes() == 0
    assert late_notes(loop=True) > 0


def test_eval_measures_tunes_beside_those_of_the_songs(run):
    result = impasto.evaluate(run, run.parent / "data", n=2, metrics=["tune_rhythm_repeats"])
    # Each of the band's bars has one note, on its first beat.
    assert result["methods"]["tune_rhythm_repeats"]["of_real_music"] == pytest.approx(5 / 6)
    assert 0 <= result["metrics"]["tune_rhythm_repeats"] < 5 / 6


def test_a_model_of_accompaniments_can_gain_a_tune(tmp_path):
    for number, roots in enumerate([[0, 5, 7, 0, 2, 7], [2, 7, 0, 5, 0, 7]] * 2):
        tracks = band(roots)
        write_midi(tmp_path / f"band/{number}.mid", tracks)
        del tracks["Melody"]
        write_midi(tmp_path / f"backing/{number}.mid", tracks)
    settings = TINY | {"data.parts": ["Piano", "Bass"]}
    backing = train_tiny("music", tmp_path / "backing", tmp_path / "first", settings).path
    assert not impasto.load(backing).composer.writes_tunes
    more = {"data.parts": ["Melody", "Piano", "Bass"], "train.init": str(backing), "train.steps": 2}
    grown = impasto.load(
        impasto.train("music", tmp_path / "band", out=tmp_path / "more", settings=more)
    )
    assert grown.composer.writes_tunes
    assert len(tracks_of(impasto.sample(grown, out=tmp_path / "out", n=1, steps=2)[0])["Melody"])


@pytest.mark.slow
@pytest.mark.parametrize(("moves", "steps"), [((1, -1), (0.8, 1)), ((2, -2, 3, -3), (0, 0.2))])
def test_a_tune_moves_repeats_and_ends_as_its_corpus_does(tmp_path, moves, steps):
    pick, scale = np.random.default_rng(0), [60, 62, 64, 65, 67, 69, 71, 72, 74, 76]
    for number in range(24):
        rhythm, degree, tune = sorted({0, *pick.choice(range(2, 16, 2), 4).tolist()}), 4, []
        for at in [16 * bar + at for bar in range(7) for at in rhythm]:
            degree += pick.choice([move for move in moves if 0 <= degree + move < len(scale)])
            tune.append((at, scale[degree], 2))
        tracks = band([0, 5, 7, 0] * 2) | {"Melody": [*tune, (7 * 16, 60, 16)]}
        write_midi(tmp_path / f"data/{number}.mid", tracks)
    settings = TINY | {"train.steps": 800, "optimizers.composer.lr": 0.01}
    model = impasto.load(train_tiny("music", tmp_path / "data", tmp_path / "run", settings))
    tunes = [own.notes for own in model.compose(8, chords="C F G C", bars=8, track="Melody")]
    sizes = abs(np.concatenate([np.diff(tune[:-1, PITCH]) for tune in tunes]))
    assert steps[0] <= np.isin(sizes, (1, 2)).mean() <= steps[1]
    rhythms = [
        {tuple(own[own[:, ONSET] // 16 == n, ONSET] % 16) for n in range(7)} for own in tunes
    ]
    assert np.mean(list(map(len, rhythms))) < 2
    assert np.mean([tune[-1, LENGTH] >= 8 for tune in tunes]) > 0.8
