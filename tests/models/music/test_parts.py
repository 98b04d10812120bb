"""Models with parts, on exact stand-ins: one part given the others, continuation and form."""

import shutil
import wave

import mido
import numpy as np
import pretty_midi
import pytest
import torch
from exact_band import BAR, PROGRAMS, band, events_of, write_band
from PIL import Image
from support.songs import tracks_of, write_midi
from support.tiny import train_tiny

import impasto
from impasto.core.condition import Condition
from impasto.data.midi.rolls import ONSET, PART, PITCH
from impasto.models.music.commands import audio
from impasto.models.music.control import as_line
from impasto.models.music.growing import with_more_parts


@pytest.fixture
def run(untrained_band, exact_band):
    return untrained_band


@pytest.fixture
def model(exact_band):
    return exact_band


def redone(model, tracks, folder, **options):
    source = write_midi(folder / "in.mid", tracks, tempos=[(0, 90)])
    (path,) = impasto.inpaint(model, source, out=folder / "out", overwrite=True, **options)
    return source, path


def test_each_part_gets_a_track_an_instrument_and_its_own_notes(run, cli, tmp_path):
    words = "-n", 1, "--chords", "D G", "--bars", 4, "--tempo", 90, "--instrument", "bass=cello"
    assert cli("sample", run, "--out", tmp_path, *words).status == 0
    file, found = pretty_midi.PrettyMIDI(str(path := tmp_path / "0000.mid")), tracks_of(path)
    assert {t.name: t.program for t in file.instruments} == PROGRAMS | {"Bass": 42, "Drums": 0}
    assert [t.name for t in file.instruments if t.is_drum] == ["Drums"]
    assert file.get_tempo_changes()[1] == pytest.approx([90], abs=0.01)
    assert all(p == (38, 43)[at // BAR % 2] for at, p, *_ in found["Bass"])
    assert all(pitch == 42 for _, pitch, *_ in found["Drums"])
    assert min(pitch for _, pitch, *_ in found["Melody"]) >= 60
    with Image.open(path.with_suffix(".png")) as picture:
        red, green, blue = np.asarray(picture, int)[16:, :, :3].transpose(2, 0, 1)
    assert all((one > other + 60).any() for one, other in ((red, blue), (blue, red), (green, red)))


def test_it_takes_its_metre_when_sampling(model, tmp_path):
    (path,) = impasto.sample(model, out=tmp_path, n=1, metre="3/4", bars=6, chords="C F G")
    (sign,) = pretty_midi.PrettyMIDI(str(path)).time_signature_changes
    assert (sign.numerator, sign.denominator) == (3, 4)
    for metre, bar in (("3/4", 12), ("4/4", 16)):
        notes = np.vstack([p.notes for p in model.compose(4, metre=metre, bars=6, chords="C F G")])
        assert (notes[notes[:, PART] == 1, ONSET] % (bar // 4) == 0).all()


@pytest.mark.parametrize("level", [40, 95])
def test_one_part_is_added_to_fit_the_others_in_notes_and_loudness(model, tmp_path, level):
    tracks = band(roots := [0, 5, 7, 2], level)
    del tracks["Bass"]
    source, path = redone(model, tracks, tmp_path, track="bass")
    *kept, new = events_of(path)
    assert kept == events_of(source)
    assert {m.program for _, m in new if m.type == "program_change"} == {33}
    bass = tracks_of(path)["Bass"]
    assert all(pitch == 36 + roots[at // BAR] for at, pitch, *_ in bass)
    assert np.mean([velocity for *_, velocity in bass]) == pytest.approx(level, abs=15)


@pytest.mark.parametrize(("name", "place"), [("Bass", 3), ("Drums", 4), ("Low end", 3)])
def test_one_part_is_redone_on_its_own_track_and_all_else_stays(model, tmp_path, name, place):
    tracks = band([0, 5, 7, 2], names={"Bass": "Low end"})
    tracks["Low end"] += [(20, mido.Message("pitchwheel", pitch=9)), (1, 41, 2, 127)]
    tracks["Drums"] += [(1, 60, 1, 127)]
    source, path = redone(model, tracks, tmp_path, track=name)
    before, after = events_of(source), events_of(path)
    old, new = before.pop(place), after.pop(place)
    assert after == before
    others = [[e for e in own if not e[1].type.startswith("note")] for own in (old, new)]
    assert others[0] == others[1]
    struck = [m for _, m in new if m.type == "note_on"]
    assert len(struck) > 8
    assert {m.channel for m in struck} == {9 if name == "Drums" else 2}
    assert not any(m.velocity == 127 and tick == 120 for tick, m in new if m.type == "note_on")


def test_redone_bars_go_back_to_the_tracks_that_they_came_from(model, tmp_path):
    tracks = band([0, 5, 7, 2], names={"Melody": "Lead", "Piano": "Strings"})
    tracks["Organ"] = tracks["Strings"][1:]
    source, path = redone(model, tracks, tmp_path, bars="2-3", chords="Eb Ab")
    before, after = tracks_of(source), tracks_of(path)
    assert list(after) == list(before)
    assert after.pop("Drums") == before.pop("Drums")
    for name, notes in after.items():
        new = [note for note in notes if BAR <= note[0] < 3 * BAR]
        assert [n for n in notes if n not in new] == [
            n for n in before[name] if n[0] // BAR in (0, 3)
        ]
        assert all((p - (3, 8)[at // BAR - 1]) % 12 in (0, 4, 7) for at, p, *_ in new)


def test_a_file_is_continued_in_its_key_tempo_feel_and_instruments(model, tmp_path):
    tracks = band([2, 7, 9, 2], 45, swung=True)
    del tracks["Melody"]
    source, path = redone(model, tracks, tmp_path, mode="continue", bars=6)
    for old, new in zip(events_of(source), events_of(path), strict=True):
        assert new[: len(old)] == old
    found = {k: [n for n in own if n[0] >= 4 * BAR] for k, own in tracks_of(path).items()}
    assert list(found) == ["Piano", "Bass", "Drums"]
    assert all({note[0] // BAR for note in own} == set(range(4, 10)) for own in found.values())
    assert {n[1] % 12 for n in found["Piano"] + found["Bass"]} <= {2, 4, 6, 7, 9, 11, 1}
    assert {note[3] for note in found["Piano"]} <= {40, 55}
    between = [at % 480 for at, *_ in found["Drums"] if at % 480]
    assert set(between) == {320}


def test_takes_differ_and_the_first_is_the_only_one(model, tmp_path):
    source, single = redone(model, band([0, 5, 7, 2, 0, 5]), tmp_path, track="Piano")
    paths = impasto.inpaint(model, source, out=tmp_path / "takes", track="Piano", n=3)
    assert [path.name for path in paths] == ["in-0.mid", "in-1.mid", "in-2.mid"]
    assert len({path.read_bytes() for path in paths}) == 3
    assert paths[0].read_bytes() == single.read_bytes()


def test_a_section_returns_varied_and_with_its_chords(model):
    (piece,) = model.compose(1, form="a a b a", bars=16, chords="C F G C Eb Ab Bb Eb")
    rows = piece.notes[:, :4].tolist()
    first, second, middle, last = (
        {(at % 64, *rest) for at, *rest in rows if at // 64 == n} for n in range(4)
    )
    for again in (second, last):
        assert {n[:2] for n in again if n[0] < 32} == {n[:2] for n in first if n[0] < 32}
    assert len({frozenset(own) for own in (first, second, last)}) > 1
    for section, roots in ((middle, (3, 8, 10, 3)), (last, (0, 5, 7, 0))):
        assert all(p % 12 == roots[at // 16] for at, p, _, n in section if n == 2)


def test_the_same_model_plays_to_a_melody_and_keeps_its_dynamics(model, tmp_path):
    tune = write_midi(tmp_path / "tune.mid", {"": band(roots := [2, 9, 5], 30)["Melody"]})
    (path,) = impasto.sample(model, out=tmp_path / "out", n=1, melody=tune, track="Piano,Bass")
    found = tracks_of(path)
    assert found.pop("Melody") == tracks_of(tune)[""]
    assert list(found) == ["Piano", "Bass"]
    notes = found["Piano"] + found["Bass"]
    assert all((p - roots[at // BAR]) % 12 in (0, 4, 7) for at, p, *_ in notes)
    takes = impasto.inpaint(model, tune, out=tmp_path / "band", mode="accompany", n=3)
    assert [list(tracks_of(path)) for path in takes] == [["", "Piano", "Bass", "Drums"]] * 3


def test_rolls_of_one_part_come_and_go_as_they_did_before_parts(model):
    rolls = model.sample(2, chords="C F", rhythm="3..1..2.....x...", key="C")
    assert rolls.shape == (2, 2, 32, 36)
    assert rolls[:, 0].sum(2).tolist() == [[3, 0, 0, 1, 0, 0, 2, *[0] * 5, 1, 0, 0, 0] * 2] * 2
    assert {p % 12 for p in rolls.nonzero()[:, 3].tolist()} <= {0, 2, 4, 5, 7, 9, 11}
    assert torch.equal(model.sample(3, seed=5, bars=3)[:1], model.sample(1, seed=5, bars=3))
    mask = (torch.arange(32) >= 16)[:, None].expand(-1, 36)
    for options in ({}, {"repeats": 2}, {"chords": "D", "guidance": 2}):
        result = model.inpaint(rolls[0], mask, **options)
        assert torch.equal(result[:, :16], rolls[0, :, :16])
        assert not torch.equal(result, rolls[0])
    (piece,) = model.compose(1, track="Drums", rhythm="x.x.xxx.........")
    assert (piece.notes[:, ONSET] % 16).tolist() == [0, 2, 4, 5, 6] * 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sample --track Bas", "Did you mean Bass"),
        ("sample --instrument Harp=flute", "no part 'Harp'"),
        ("sample --metre 6/8", "only 4/4 and 3/4"),
        ("sample --metre waltz", "is no metre"),
        ("sample --form A8B8", "as a form"),
        ("sample --form AABA --bars 10", "--bars 8"),
        ("sample --form AB --melody SONG", "only one"),
        ("sample --metre 3/4 --chords-from SONG", "has bars 1-2 in 4/4"),
        ("sample --track Drums --key C", "no key"),
        ("inpaint SONG --track Flute", "Melody, Piano, Bass, Drums"),
        ("inpaint SONG --mode continue --bars 3-4", "how many to add"),
        ("inpaint SONG --mode continue --bars 0", "1 to 2,000"),
        ("inpaint SONG --track Bass -n 0", "0 takes"),
    ],
)
def test_a_wrong_request_is_explained_and_writes_nothing(run, cli, tmp_path, words, message):
    song = write_midi(tmp_path / "song.mid", band([0, 5]))
    command, *rest = (song if word == "SONG" else word for word in words.split())
    outcome = cli(command, run, *rest, "--out", tmp_path / "out")
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err
    assert not (tmp_path / "out").exists()


def test_bars_decide_the_length_and_chords_repeat_or_stop_to_fit(model, capsys):
    for chords, roots in {"D": [38, 38], "C G Am F " * 3: [36, 43]}.items():
        (piece,) = model.compose(1, chords=chords, bars=2)
        bass = piece.notes[(piece.notes[:, PART] == 2) & (piece.notes[:, ONSET] % 16 == 0)]
        assert bass[:, PITCH].tolist() == roots
    assert not capsys.readouterr().err


def test_chords_that_find_no_bar_are_given_one_or_refused(model, tmp_path):
    with pytest.raises(impasto.UserError, match="chords are for 5 bars, but the form has 4"):
        model.compose(1, chords="C F G Am C", form="A:2 B:2")
    with pytest.raises(impasto.UserError, match="chords are for 3 bars, but the work is on 1"):
        redone(model, band([0, 5]), tmp_path, bars=1, chords="C F G")
    _, path = redone(model, band([0, 5]), tmp_path, mode="continue", chords="C " * 8 + "D")
    assert tracks_of(path)["Bass"][-1][:2] == (11 * BAR - 480, 38)


def test_sections_have_their_names_and_their_own_lengths(model):
    (piece,) = model.compose(1, form="Intro Verse", steps=1)
    assert piece.bars == 16
    (piece,) = model.compose(1, form="Intro:1 Verse:2 Chorus Verse", bars=8, chords="C D E F G A")
    bass = piece.notes[(piece.notes[:, PART] == 2) & (piece.notes[:, ONSET] % 16 == 0)]
    assert (bass[:, PITCH] - 36).tolist() == [0, 2, 4, 5, 7, 9, 2, 4]


def test_parts_are_scored_one_by_one(run, tmp_path):
    found = impasto.evaluate(run, write_band(tmp_path, [55] * 12, seed=1), n=60)["metrics"]
    assert "duration_overlap_drums" not in found
    assert min(found["duration_overlap_bass"], found["pitch_overlap_drums"]) > 0.8
    assert 0 < found["velocity_overlap_bass"] < 0.8  # these have one of its four levels


def test_fine_tuning_keeps_the_parts_and_refuses_others(untrained_band, songs, tmp_path):
    run = untrained_band
    settings = {"train.init": run / "model", "train.steps": 1}
    tuned = impasto.load(impasto.train("music", songs, out=tmp_path / "run", settings=settings))
    assert tuned.spec == impasto.load(run).spec
    assert torch.equal(tuned.performer.edges, impasto.load(run).performer.edges)
    restated = settings | {"data.parts": "Melody,Piano,Bass,Drums"}
    assert impasto.train("music", songs, out=tmp_path / "a", settings=restated).step == 1
    with pytest.raises(impasto.UserError, match=r"Leave data\.parts out"):
        impasto.train("music", songs, out=tmp_path / "b", settings=settings | {"data.parts": "one"})


def test_a_model_gains_parts_and_plays_its_own_as_it_did(tmp_path):
    songs = write_band(tmp_path / "songs", [55] * 12)
    settings = {"data.parts": "Melody,Bass", "train.steps": 4}
    small = impasto.load(first := train_tiny("music", songs, tmp_path / "small", settings))
    settings = {"data.parts": "Melody,Piano,Bass,Drums", "train.init": first.path, "train.steps": 1}
    run = impasto.train("music", songs, out=tmp_path / "large", settings=settings)
    large = impasto.load(run)
    assert [part.name for part in large.ensemble.parts] == ["Melody", "Piano", "Bass", "Drums"]

    large.load_state_dict(with_more_parts(large, small))
    kept = large.ensemble.columns([0, 2])
    large.denoiser.usual[kept] = small.denoiser.usual
    noisy = torch.randn(2, 2, large.spec.height, large.ensemble.width)
    half = torch.full((2, 1, 1, 1), 0.5)

    def scores(model, noisy):
        given = Condition(grid=torch.ones(2, model.conditioner.spec.grid, *model.spec.shape[1:]))
        return model.denoiser.output(
            noisy, 500 * torch.ones(2), half, half, given, model.unprompted(2)
        )

    expected = scores(small, noisy[..., kept])
    assert expected.std(2).min() > 0
    torch.testing.assert_close(scores(large, noisy)[..., kept], expected)


@pytest.mark.slow
def test_a_motif_from_beyond_the_window_comes_back(tmp_path):
    def piece(seed, bars):
        motif = np.random.default_rng(seed).integers(48, 72, 16).tolist()
        return {"": [(4 * n, motif[n % 16], 4) for n in range(4 * bars)]}

    for seed in range(60):
        write_midi(tmp_path / "data" / f"{seed}.mid", piece(seed, 20))
    settings = {"train.steps": 300, "condition": "none"}
    run = train_tiny("music", tmp_path / "data", tmp_path / "run", settings)
    _, path = redone(impasto.load(run), piece(99, 8), tmp_path, mode="continue", bars=4)
    wanted = {(120 * at, pitch) for at, pitch, _ in piece(99, 12)[""][32:]}
    assert len(wanted & {note[:2] for note in tracks_of(path)[""]}) > 10  # of 16; by chance, 1


def test_a_line_has_one_note_at_a_time():
    rolls = torch.zeros(1, 2, 8, 12)
    for at, key, length in [(0, 5, 6), (2, 6, 2), (2, 11, 4), (6, 0, 2), (6, 5, 1)]:
        rolls[0, 0, at, key], rolls[0, 1, at + 1 : at + length, key] = 1, 1
    is_known = torch.zeros(1, 8, 12, dtype=torch.bool)
    is_known[0, 6, 0] = True
    onsets, sustains = (plane.nonzero().tolist() for plane in as_line(rolls, is_known)[0])
    assert not as_line(0 * rolls, is_known).any()
    assert (onsets, sustains) == ([[0, 5], [2, 6], [6, 0]], [[1, 5], [3, 6], [7, 0]])


def sound_of(folder, font, name, program, velocity):
    notes = [(0, mido.Message("program_change", program=program)), (0, 42, 4, velocity)]
    other = {"Loud": [(16, 60, 4, 127)]}  # so that no scaling evens them out
    audio.render(write_midi(folder / "a.mid", {name: notes, **other}), folder / "a.wav", font)
    with wave.open(str(folder / "a.wav")) as file:
        return np.frombuffer(file.readframes(audio.RATE // 2), "<i2").astype(float)


@pytest.mark.parametrize("has_font", [False, True])
def test_each_part_is_heard_in_its_own_sound_and_loudness(tmp_path, has_font):
    if has_font and not shutil.which("fluidsynth"):
        pytest.skip("FluidSynth is not installed")
    font = audio.chosen_soundfont(pretty_midi.__path__[0] + "/TimGM6mb.sf2") if has_font else None
    voices = ("a", 0, 100), ("a", 48, 100), ("Drums", 0, 100), ("a", 0, 40)
    piano, *others, soft = (sound_of(tmp_path, font, *voice) for voice in voices)
    assert 0 < soft.std() < piano.std() / 2
    assert all(own.std() > 10 and abs(np.corrcoef(piano, own)[0, 1]) < 0.9 for own in others)


def test_the_systems_soundfont_is_found_and_its_lack_is_told(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(audio, "_FOLDERS", [tmp_path])
    monkeypatch.setattr(shutil, "which", str)
    assert audio.chosen_soundfont(None) is None
    assert "install a General MIDI SoundFont" in capsys.readouterr().err
    for name in ("a.sf2", "default.sf3"):
        (tmp_path / name).write_bytes(b"RIFF\0\0\0\0sfbk")
    assert audio.chosen_soundfont(None) == tmp_path / "default.sf3"
    monkeypatch.setenv("IMPASTO_SOUNDFONT", str(tmp_path / "a.sf2"))
    assert audio.chosen_soundfont(None) == tmp_path / "a.sf2"


def test_a_piece_saves_itself(model, tmp_path):
    (piece,) = model.compose(1)
    piece.save(tmp_path / "a.mid")
    found = sorted(note[1] for own in tracks_of(tmp_path / "a.mid").values() for note in own)
    assert found == sorted(piece.notes[:, PITCH].tolist())
