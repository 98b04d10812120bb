"""What the networks of a model with parts learn of a band that plays by rule."""

import numpy as np
import pytest
from exact_band import BAR, band, write_band
from support.songs import tracks_of, write_midi
from support.tiny import train_tiny

import impasto
from impasto.data.midi.rolls import LAG, ONSET, PART, PITCH, VELOCITY

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learned")
    write_band(folder / "data", np.linspace(35, 100, 24).astype(int).tolist())
    settings = {"train.steps": 500, "data.pitches": [36, 71], "model.sampling.steps": 6}
    settings |= {"model.network": {"width": 24, "blocks": 2}, "optimizers.performer.lr": 0.01}
    return impasto.load(train_tiny("music", folder / "data", folder / "run", settings))


@pytest.mark.parametrize(("metre", "bar"), [("4/4", 16), ("3/4", 12)])
def test_each_part_keeps_to_its_own_notes_and_to_the_metre(model, metre, bar):
    notes = np.vstack([p.notes for p in model.compose(8, metre=metre, bars=4, chords="D G")])
    tune, piano, bass, drums = (notes[notes[:, PART] == n] for n in range(4))
    assert (bass[:, PITCH] == np.array([38, 43])[bass[:, ONSET] // bar % 2]).mean() > 0.7
    assert (drums[:, PITCH] == 42).mean() > 0.9
    assert (tune[:, PITCH] >= 60).mean() > 0.95
    assert (piano[:, ONSET] % (bar // 2) == 0).mean() > 0.8


def test_a_piece_has_one_loudness_and_one_feel_and_pieces_differ(model):
    levels, swings = [], []
    for piece in model.compose(16, chords="C F", bars=4):
        tune, piano, _, drums = (piece.notes[piece.notes[:, PART] == n] for n in range(4))
        levels.append(
            (tune[:, VELOCITY].mean(), piano[:, VELOCITY].mean(), piano[:, VELOCITY].std())
        )
        late = drums[drums[:, ONSET] % 4 == 3]
        swings += (late[:, LAG] == -2).tolist()
        assert (drums[drums[:, ONSET] % 4 == 0, LAG] == 0).mean() > 0.8
    tunes, pianos, spreads = np.array(levels).T
    assert (tunes - pianos).mean() == pytest.approx(20, abs=10)
    assert pianos.std() > 1.5 * spreads.mean()
    assert len(swings) > 20
    assert np.mean(swings) > 0.9  # two thirds into the beat, and not three quarters


@pytest.mark.parametrize("level", [40, 95])
def test_a_new_part_fits_the_others_in_notes_and_loudness(model, tmp_path, level):
    tracks = band(roots := [0, 5, 7, 2], level)
    del tracks["Bass"]
    source = write_midi(tmp_path / "in.mid", tracks)
    takes = impasto.inpaint(model, source, out=tmp_path / "out", track="bass", n=4)
    bass = [note for path in takes for note in tracks_of(path)["Bass"]]
    assert np.mean([pitch == 36 + roots[at // BAR] for at, pitch, *_ in bass]) > 0.7
    assert np.mean([velocity for *_, velocity in bass]) == pytest.approx(level, abs=15)
