"""Models of music without parts: what they learn, and what `sample` and `inpaint` write."""

import shutil
import sys
import wave

import mido
import numpy as np
import pretty_midi
import pytest
import torch
from PIL import Image
from support.learning import assert_only_overfits
from support.runs import rows_of
from support.songs import tracks_of, triads, write_midi
from support.tiny import train_tiny

import impasto
from impasto import Budget
from impasto.core.seeds import Noise
from impasto.core.settings import merge, nest
from impasto.data.midi.chords import flags, parse_progression
from impasto.data.midi.kind import spec_of
from impasto.models.music import metrics
from impasto.models.music.commands import audio
from impasto.models.music.model import Music
from impasto.planning.completion import complete, preliminary
from impasto.planning.config import read_recipe

LEARNING = {
    "data.parts": "none",
    "train.steps": 300,
    "log.every": 100,
    "model.network.blocks": 2,
    "model.sampling.steps": 8,
}


@pytest.fixture(scope="module")
def run(songs, tmp_path_factory):
    settings = LEARNING | {"train.steps": 200}
    return train_tiny("music", songs, tmp_path_factory.mktemp("music"), settings).path


@pytest.fixture(scope="module")
def model(run):
    return impasto.load(run)


@pytest.fixture(scope="module")
def accompanist(songs, tmp_path_factory):
    settings = LEARNING | {"condition": "melody+texture"}
    return train_tiny("music", songs, tmp_path_factory.mktemp("accompanist"), settings).path


def test_it_follows_typed_chords_across_windows(run, model):
    chords = "D Bb E G A F# C"
    rolls = model.sample(4, chords=chords).numpy() > 0
    assert rolls.shape == (4, 2, 7 * 16, 24)
    tones = flags(parse_progression(chords, model.metre)[None, :, 1])
    assert metrics.onsets_in_chord(rolls, tones, 48) > 0.75  # chance is a quarter
    assert metrics.sustains_without_onset(rolls) < 0.15
    assert rolls[:, 0].sum() / 28 == pytest.approx(7, abs=3)  # notes per bar
    assert rolls[:, 0, ::8].sum() > 0.75 * rolls[:, 0].sum()
    assert model.sample(1, chords=chords, bars=1).shape[2] == 16
    assert_only_overfits(run)


def test_a_sample_depends_on_its_seed_and_number_alone(model):
    assert torch.equal(model.sample(3, seed=5, bars=3)[:1], model.sample(1, seed=5, bars=3))
    options = [{}, {"seed": 1}, {"sampler": "ddpm"}, {"repeat_noise": True}, {"steps": 3}]
    assert len({model.sample(2, **own).numpy().tobytes() for own in options}) == len(options)


@pytest.mark.slow
def test_it_accompanies_a_melody_in_the_texture_of_another_file(accompanist, tmp_path):
    tune = write_midi(tmp_path / "tune.mid", {"": triads([2, 9, 5])["Melody"]})
    texture = write_midi(tmp_path / "texture.mid", triads([0, 0]))
    (path,) = impasto.sample(accompanist, out=tmp_path / "out", n=1, melody=tune, texture=texture)
    found = tracks_of(path)
    assert [note[:3] for note in found["Melody"]] == [note[:3] for note in tracks_of(tune)[""]]
    fitting = [
        (p - (2, 9, 5)[at // 1920]) % 12 in (0, 4, 7) for at, p, *_ in found["Accompaniment"]
    ]
    assert len(fitting) > 8
    assert np.mean(fitting) > 0.6  # chance is a quarter


@pytest.mark.parametrize("sampler", ["ddpm", "multistep"])
@pytest.mark.parametrize(
    ("control", "allowed"),
    [
        ({"key": "F#m"}, [{6, 8, 9, 11, 1, 2, 4}] * 2),
        ({"style": "chinese"}, [{0, 2, 4, 7, 9}] * 2),
        ({"scale": "chords", "guidance": 4, "rescale": 0.7}, [{0, 3, 6}, {4, 8, 0}]),
    ],
)
@pytest.mark.slow(but=["*multistep", "control0-*"])
def test_a_forced_scale_gives_no_note_outside_it(model, sampler, control, allowed):
    rolls = model.sample(3, chords="Cdim Eaug", bars=3, sampler=sampler, **control)
    for bar, part in enumerate(rolls.split(16, 2)):
        assert set() < {(48 + p) % 12 for p in part.nonzero()[:, 3].tolist()} <= allowed[bar % 2]


def test_a_hard_rhythm_is_kept_and_a_soft_one_is_heard(model):
    pattern = "3..1..2.....x... ?"
    counts = model.sample(2, chords="C F", bars=4, rhythm=pattern, key="C")[:, 0].sum(2)
    assert (
        counts.view(4, 2, 16)[:, 0].tolist()
        == [[3, 0, 0, 1, 0, 0, 2, 0, 0, 0, 0, 0, 1, 0, 0, 0]] * 4
    )
    soft = model.sample(2, rhythm=pattern, soft_rhythm=True)
    assert not torch.equal(soft, model.sample(2))
    assert not torch.equal(soft, model.sample(2, rhythm=pattern))


def test_sample_writes_midi_a_picture_and_sound(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "_FOLDERS", ())
    chords = write_midi(tmp_path / "chords.mid", triads([9, 9, 9], start=32))
    options = "-n", 2, "--tempo", 90, "--instrument", "Music Box", "--wav"
    assert (
        cli("sample", run, "--out", tmp_path / "out", "--chords-from", chords, *options).status == 0
    )
    path = tmp_path / "out" / "0001.mid"
    messages = {message.type: message for message in mido.MidiFile(path)}
    assert round(mido.tempo2bpm(messages["set_tempo"].tempo)) == 90
    assert messages["program_change"].program == 10
    assert np.mean([pitch % 12 in (9, 1, 4) for _, pitch, *_ in tracks_of(path)["Music"]]) > 0.6
    with (
        wave.open(str(path.with_suffix(".wav"))) as sound,
        Image.open(path.with_suffix(".png")) as roll,
    ):
        assert sound.getnframes() / sound.getframerate() == pytest.approx(8.5, abs=0.5)
        assert roll.width == 3 * 16 * 4
    assert (tmp_path / "out" / "grid.png").exists()
    assert "follows  " in cli("info", run).out


def test_it_continues_a_file_and_takes_a_form_too(model, tmp_path):
    source = write_midi(tmp_path / "a.mid", triads([0, 5]))
    (path,) = impasto.inpaint(
        model, source, out=tmp_path / "out", mode="continue", chords="D", bars=3
    )
    new = [note for own in tracks_of(path).values() for note in own if note[0] >= 2 * 1920]
    assert {at // 1920 for at, *_ in new} == {2, 3, 4}
    assert np.mean([pitch % 12 in (2, 6, 9) for _, pitch, *_ in new]) > 0.6
    first, _, again = model.sample(1, form="ABA", bars=6)[0].split(32, 1)
    assert torch.equal(first[:, :24], again[:, :24])


def test_the_built_in_voice_is_in_tune_and_in_time(tmp_path):
    source = write_midi(tmp_path / "a.mid", {"": [(4, 69, 4)]}, tempos=[(0, 60)])
    audio.render(source, tmp_path / "a.wav")
    with wave.open(str(tmp_path / "a.wav")) as file:
        sound = np.frombuffer(file.readframes(10**6), "<i2")
    assert not sound[: audio.RATE].any()
    assert np.abs(np.fft.rfft(sound[audio.RATE : 2 * audio.RATE])).argmax() == 440


def test_fluidsynth_is_given_the_files_as_they_are_named(run, tmp_path, monkeypatch):
    font = tmp_path / "-my; font.sf2"
    font.write_bytes(b"RIFF\0\0\0\0sfbk")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(impasto.UserError, match="not installed"):
        impasto.sample(run, out="out", soundfont=font)
    program = tmp_path / "fluidsynth"
    code = "import sys; *_, out, font, song = sys.argv; open(out, 'w').write(font + song)"
    program.write_text(f"#!{sys.executable}\n{code}")
    program.chmod(0o755)
    impasto.sample(run, out="out", n=1, soundfont=font.name)
    assert (tmp_path / "out" / "0000.wav").read_text() == f"{font}{tmp_path / 'out' / '0000.mid'}"
    with pytest.raises(impasto.UserError, match="no soundfont"):
        impasto.sample(run, out="other", soundfont=program)


@pytest.fixture
def played(tmp_path):
    """Off the grid, with a change of tempo, drums, a bar of 3/4 and a note that no model has."""
    first, second = triads([0, 5, 7, 0]), triads([2, 7], start=76)
    tracks = {
        name: [(at + 0.13, p, n - 0.3) for at, p, n in first[name] + second[name]] for name in first
    }
    tracks["Piano"] += [(8, 50, 11), (64, 20, 12)]
    tracks["Drums"] = [(step, 36, 1) for step in range(0, 108, 4)]
    changes = {"signatures": [(0, 4, 4), (64, 3, 4), (76, 4, 4)], "tempos": [(0, 100), (20, 70)]}
    return write_midi(tmp_path / "in" / "song.mid", tracks, ticks=384, **changes)


def test_redone_bars_are_new_and_all_else_comes_back_exactly(run, cli, played, tmp_path):
    outcome = cli(
        "inpaint", run, played, "--bars", "2-3", "--chords", "Eb Ab", "--out", tmp_path / "out"
    )
    assert "Warning" not in outcome.err
    before, after = tracks_of(played), tracks_of(tmp_path / "out" / "song.mid")
    new, bar = after.pop("Redone"), 4 * 384
    assert after.pop("Drums") == before.pop("Drums")
    assert after == {
        k: [n for n in notes if not bar <= n[0] < 3 * bar] for k, notes in before.items()
    }
    assert all(bar <= start < end <= 3 * bar for start, _, end, _ in new)
    assert np.mean([(p - (3, 8)[at // bar - 1]) % 12 in (0, 4, 7) for at, p, *_ in new]) > 0.6
    tempos = [
        pretty_midi.PrettyMIDI(str(p)).get_tempo_changes()
        for p in (played, tmp_path / "out" / "song.mid")
    ]
    assert np.array_equal(*tempos)


def test_every_other_event_stays_on_its_track_and_channel(model, tmp_path):
    extras = [
        (0, mido.Message("program_change", program=32)),
        (3, mido.Message("aftertouch", value=9)),
        (20, mido.Message("pitchwheel", pitch=77)),
    ]
    tracks = {"Mélodie": [*triads([0, 5, 7])["Melody"], (16, 21, 4), *extras]}
    tracks["Drums"] = [(step, mido.Message("note_on", note=36)) for step in (0, 16)]
    file = mido.MidiFile(write_midi(tmp_path / "a.mid", tracks, kind=0))
    file.tracks[0][:0] = [
        mido.Message("sysex", data=[126, 127, 9, 1]),
        mido.MetaMessage("text", text="là"),
    ]
    file.save(tmp_path / "a.mid")

    def events(track):
        ticks = np.cumsum([message.time for message in track]).tolist()
        return [(tick, message.copy(time=0)) for tick, message in zip(ticks, track, strict=True)]

    (path,) = impasto.inpaint(model, tmp_path / "a.mid", out=tmp_path / "out", bars=2)
    (key, *kept), new, chords = map(events, mido.MidiFile(path).tracks)
    assert key[1].type == "key_signature"
    assert all(message.is_meta for _, message in chords)
    assert kept == [(t, m) for t, m in events(file.tracks[0]) if getattr(m, "note", 0) != 65]
    assert {message.channel for _, message in new if not message.is_meta} == {1}


@pytest.mark.parametrize(
    ("options", "roots"),
    [
        ({"bars": "2,4", "chords": "Cdim C#dim"}, {1: 0, 3: 1}),
        ({"mode": "add", "chords": "Cdim C#dim Ddim"}, {1: 0, 2: 1, 3: 2}),
        ({"bars": 3, "chords_from": "SONG"}, {2: 1}),
    ],
)
def test_chords_land_on_the_bars_that_are_meant(model, tmp_path, options, roots):
    chords = [(4 + 16 * n, 60 + n + step, 16) for n in range(3) for step in (0, 3, 6)]
    song = write_midi(
        tmp_path / "a.mid", {"": [(0, 70, 4), *chords]}, signatures=[(0, 1, 4), (4, 4, 4)]
    )
    options = {key: song if value == "SONG" else value for key, value in options.items()}
    (path,) = impasto.inpaint(
        model, song, out=tmp_path / "out", scale="chords", rhythm="1" + "." * 15, **options
    )
    found = {(at + 1440) // 1920: pitch for at, pitch, *_ in [*tracks_of(path).values()][-1]}
    assert {bar: found[bar] % 3 for bar in roots} == roots


@pytest.mark.parametrize(
    ("mode", "kept", "track"),
    [
        ("accompany", "Melody", "Accompaniment"),
        ("melody", "Piano", "New melody"),
        ("add", "Melody", "Added"),
    ],
)
def test_new_notes_go_below_above_or_between(model, tmp_path, mode, kept, track):
    source = write_midi(tmp_path / "in" / "a.mid", {kept: triads([0, 5, 7, 2])[kept]})
    (path,) = impasto.inpaint(
        model, source.parent, out=tmp_path / "out", mode=mode, chords="C F G D"
    )
    found = tracks_of(path)
    assert found[kept] == tracks_of(source)[kept]
    assert found[track]
    for start, pitch, *_ in found[track]:
        sounding = [p for at, p, end, _ in found[kept] if at <= start < end]
        assert pitch not in sounding
        assert {"accompany": pitch < min(sounding), "melody": pitch > max(sounding), "add": True}[
            mode
        ]


@pytest.mark.slow
def test_an_accompanist_keeps_the_melody_and_writes_none(accompanist, played, tmp_path):
    (path,) = impasto.inpaint(accompanist, played, out=tmp_path / "out", bars=[6, 7])
    assert tracks_of(path)["Melody"] == tracks_of(played)["Melody"]
    assert min(tracks_of(path)["Redone"])[0] == 76 * 96
    unnamed = write_midi(tmp_path / "a.mid", dict(zip("xy", triads([0, 0]).values(), strict=True)))
    with pytest.raises(impasto.UserError, match=r"which track .* 1 x, 2 y"):
        impasto.inpaint(accompanist, unnamed, out=tmp_path / "other", bars=1)
    (path,) = impasto.inpaint(
        accompanist, unnamed, out=tmp_path / "named", bars=1, melody_track="x"
    )
    assert tracks_of(path)["x"] == tracks_of(unnamed)["x"]
    with pytest.raises(impasto.UserError, match="only accompanies"):
        impasto.inpaint(accompanist, played, out=tmp_path / "other", mode="melody")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sample --chords Cmaj8", "is no chord"),
        ("sample --bars 0", "1 to 2,000"),
        ("sample --label cat", "does not take --label"),
        ("sample --melody SONG", "condition=chords+rhythm+melody"),
        ("sample --chords C --chords-from SONG", "only one"),
        ("sample --chords-from gone.mid", "No such file"),
        ("sample --key C --style dorian", "only one"),
        ("sample --scale chords", "none are given"),
        ("sample --soft-rhythm", "needs --rhythm"),
        ("sample --instrument pianno", "Did you mean piano"),
        ("sample --tempo 0", "10 to 500"),
        ("sample --steps 0", "steps=0"),
        ("sample --guidance 3", "nothing to guide"),
        ("inpaint SONG", "Say what to do"),
        ("inpaint SONG --bars 0-2", "Count from 1"),
        ("inpaint SONG --bars 1 --bar-lines guessed", "written"),
        ("inpaint SONG --bars 9", "no bar 9"),
        ("inpaint SONG --mask SONG", "does not take --mask"),
    ],
)
def test_a_wrong_request_is_explained_and_writes_nothing(
    run, cli, played, tmp_path, words, message
):
    command, *rest = (played if word == "SONG" else word for word in words.split())
    outcome = cli(command, run, *rest, "--out", tmp_path / "out")
    assert outcome.status == 2
    assert message in outcome.err
    assert not (tmp_path / "out").exists()


def test_nan_weights_give_an_error_and_not_silence(run):
    model = impasto.load(run)
    next(model.parameters()).fill_(torch.nan)
    with pytest.raises(impasto.UserError, match="not finite"):
        model.sample(1)


def test_fine_tuning_takes_the_models_own_form(run, songs, tmp_path):
    source = shutil.copytree(run / "model", tmp_path / "source")
    settings = {"train.init": source, "train.steps": 1, "optimizers.main.lr": 1e-9}
    tuned = impasto.load(impasto.train("music", songs, out=tmp_path / "run", settings=settings))
    assert tuned.spec == impasto.load(source).spec
    torch.testing.assert_close(tuned.state_dict(), impasto.load(source).state_dict())


@pytest.mark.slow
def test_the_encoders_learn_beside_the_denoiser(songs, tmp_path):
    codes = {
        f"model.conditioner.{n}": {"width": 32, "code_width": 32} for n in ("chords", "texture")
    }
    settings = {"condition": "chords+texture", "model.conditioner": {"form": "attention"}, **codes}
    settings |= {"train.steps": 150, "log.every": 15, "optimizers.encoders.lr": 0.01}
    first, *_, last = rows_of(train_tiny("music+attention", songs, tmp_path, settings))
    for term in ("encoders/root", "encoders/tones", "encoders/texture", "main/denoising"):
        assert last[term] < 0.85 * first[term]


def test_conditions_are_withheld_example_by_example(model):
    withheld = model.conditioner.withheld(Noise(0, rows=range(2000), total=2000))
    assert withheld["chords"].float().mean() == pytest.approx(0.1, abs=0.02)
    assert withheld["rhythm"][withheld["chords"]].all()


def preset(name, settings=()):
    given, cpu = merge(read_recipe(name)[1], nest(dict(settings))), torch.device("cpu")
    config = preliminary("music", given)
    spec = spec_of(config.shared.data, config.of_recipe.condition)
    return Music(
        complete("music", given, spec, Budget(1, "cpu", 1), cpu).of_recipe.model, spec
    ).eval()


def test_the_presets_have_the_published_numbers_of_weights():
    with torch.device("meta"):
        models = [preset(f"music/{name}") for name in ("polyffusion", "fgg")]
    counts = [sum(p.numel() for p in model.denoiser.parameters()) / 1e6 for model in models]
    assert counts == pytest.approx([41.08, 36.76], abs=0.011)


@pytest.mark.parametrize("name", ["polyffusion", "fgg"])
@pytest.mark.slow
def test_a_preset_trains_and_samples(songs, tmp_path, name):
    network = {"width": 8, "groups": 4, "blocks": 1, "attention_levels": [3]}
    settings = {"model.network": network, "train.steps": 2, "train.batch_size": 2, "data.bars": 1}
    settings |= {"model.conditioner.chords": {"width": 8, "code_width": 8}} if name != "fgg" else {}
    model = impasto.load(impasto.train(f"music/{name}", songs, out=tmp_path, settings=settings))
    rolls = model.sample(1, chords="C G", steps=None if name == "fgg" else 3, key="C")
    assert not rolls[..., [p - model.pitches.start for p in model.pitches if p % 12 == 1]].any()
