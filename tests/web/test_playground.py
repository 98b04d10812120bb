"""The playground's forms and what Generate does with them, without a browser."""

import io
import shutil
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from support.pictures import write_noise
from support.songs import triads, write_midi
from support.tiny import train_tiny

import impasto
from impasto.web.fields import commands_of, fields_for
from impasto.web.library import Library
from impasto.web.pictures import view_of
from impasto.web.places import Places
from impasto.web.playground import Upload, play
from impasto.web.wording import in_our_words


@pytest.fixture
def library(tmp_path, trained):
    shutil.copytree(trained["diffusion"], tmp_path / "diffusion")
    return Library(Places([tmp_path]), device="cpu", trust_code=False)


def generate(library, name, command, **changes):
    """Send a form as it first appears, with some changes. Paths are uploads."""
    typed, uploads = {}, {}
    for key, field in fields_for(library.model(name), command, library.upscalers()).items():
        value = changes.pop(key, field.value)
        values = value if isinstance(value, list) else [value]
        if isinstance(values[0], Path):
            uploads[key] = [Upload(path.name, io.BytesIO(path.read_bytes())) for path in values]
        elif field.choices and value:
            typed[key] = [str([choice for choice, _ in field.choices].index(v)) for v in values]
        elif value is not None and value is not False:
            typed[key] = [str(value)]
    assert not changes
    folder = Path(tempfile.mkdtemp(prefix=".", dir=library.root))
    return play(library, name, command, typed, uploads, folder)


def test_a_picture_is_varied_without_a_class_by_the_form_as_it_appears(library, tmp_path):
    fields = fields_for(library.model("diffusion"), "sample")
    assert not any(fields[name].fold for name in ("image", "strength", "guidance"))
    picture = write_noise(tmp_path / "mine.png")
    made = generate(library, "diffusion", "sample", image=picture, strength=0, n=1)
    with Image.open(made.download) as result, Image.open(picture) as before:
        assert np.abs(np.asarray(result, int) - np.asarray(before)).max() <= 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n": 10**9}, "“How many” goes up to 32"),
        ({"steps": "many"}, "“Steps” takes whole numbers"),
        ({"guidance": "nan"}, "“Guidance” takes a number"),
        ({"strength": 0.3}, "Give “Start from pictures”"),
    ],
)
def test_a_mistake_is_told_by_the_name_of_its_field(library, changes, message):
    with pytest.raises(impasto.UserError, match=message):
        generate(library, "diffusion", "sample", **changes)


def test_a_bad_upload_is_called_by_its_own_name_and_a_text_is_never_a_path(library, tmp_path):
    (bad := tmp_path / "my file.png").write_text("no picture")
    with pytest.raises(impasto.UserError, match=r"^Cannot read my file\.png: [^/]*$"):
        generate(library, "diffusion", "sample", image=bad)
    made = generate(library, "diffusion", "sample", image=str(bad), n=1)
    assert made.shown[0].caption == "blue"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("Leave -n or --bar-lines out.", "Leave “How many” or “Bar lines” out."),
        ("It is full. Choose a new --out. Or lower -n.", "It is full. Or lower “How many”."),
        (
            "Train one: impasto train cut A B --out RUN",
            "Train one: impasto train cut A B --out RUN",
        ),
        ("No chord:\n  C --n\n    ^", "No chord:\n  C --n\n    ^"),
        ("Use bars 3-4 of take-n.mid.", "Use bars 3-4 of take-n.mid."),
    ],
)
def test_a_message_names_fields_and_no_flags(text, said):
    assert in_our_words(text, {"n": "How many", "bar_lines": "Bar lines"}) == said


@pytest.mark.slow(but=["denoise"])
@pytest.mark.parametrize("recipe", ["denoise", "pix2pix", "cyclegan", "munit", "palette"])
def test_a_translator_takes_each_option_that_its_form_offers(library, shapes, tmp_path, recipe):
    train_tiny(recipe, shapes, tmp_path / "run", {"train.steps": 1})
    picture = write_noise(tmp_path / "a.png", (8, 16))
    values = {"strength": 0.5, "format": "png", "tile": 64, "style": picture}
    for name, field in fields_for(library.model("run"), "translate").items():
        changes = {"input": picture, name: values.get(name, field.control == "checkbox" or 2)}
        for other in fields_for(library.model("run"), "translate").values():
            if name in other.rivals:
                changes[other.name] = None
        assert generate(library, "run", "translate", **changes | {"input": picture}).shown


@pytest.mark.parametrize("name", ["a.tif", "b.tiff", "C.TIF", "d.png"])
def test_sixteen_bits_are_shown_stretched(tmp_path, name):
    values = np.random.default_rng(0).integers(300, 3000, (16, 16), np.uint16)
    Image.fromarray(values).save(tmp_path / name)
    grey = np.asarray(view_of(tmp_path / name, 100).convert("L"))
    assert np.corrcoef(grey.ravel(), values.ravel())[0, 1] > 0.99
    assert np.ptp(grey) > 200


def test_stacks_of_measured_channels_come_back_as_they_are_and_are_shown(library, tmp_path):
    values = np.random.default_rng(0).integers(100, 3000, (3, 5, 16, 16), np.uint16)
    for side in "ab":
        (tmp_path / side).mkdir()
        for number, own in enumerate(values):
            tifffile.imwrite(tmp_path / side / f"{number}.tif", own, imagej=True)
    settings = {"train.steps": 1, "weights.adversarial": 1}
    train_tiny("pix2pix", [tmp_path / "a", tmp_path / "b"], tmp_path / "run", settings)
    made = generate(library, "run", "translate", input=sorted((tmp_path / "a").iterdir()))
    with zipfile.ZipFile(made.download) as archive:
        assert set(archive.namelist()) == {"0.tif", "1.tif", "2.tif"}
        assert tifffile.imread(io.BytesIO(archive.read("1.tif"))).shape == (5, 16, 16)
    with Image.open(made.shown[2].picture) as view:
        assert np.ptp(np.asarray(view.convert("RGB"))) > 150


@pytest.mark.slow
def test_only_models_that_enlarge_are_offered_to_enlarge_samples(library, tmp_path):
    for number in range(4):
        write_noise(tmp_path / "large" / f"{number}.png", (32, 32))
    settings = {"data.input": "shrunk2", "train.steps": 1}
    impasto.train("pix2pix", tmp_path / "large", out=tmp_path / "larger", settings=settings)
    assert {name.partition("/")[0] for name in library.upscalers()} == {"larger"}
    with Image.open(generate(library, "diffusion", "sample", n=1, upscale="larger").download) as up:
        assert up.size == (16, 16)


@pytest.mark.slow
def test_a_prior_scores_pictures_with_the_oddest_first(library, shapes, tokenizer, tmp_path):
    train_tiny("prior", shapes, tmp_path / "prior", tokenizer=tokenizer)
    assert "score" in commands_of(library.model("prior"))
    assert "score" not in commands_of(library.model("diffusion"))
    files = [write_noise(tmp_path / "in" / "a.jpg"), write_noise(tmp_path / "in" / "a.png")]
    files.append(Path(shutil.copy(next(shapes.rglob("*.png")), tmp_path / "in" / "usual.png")))
    made = generate(library, "prior", "score", input=files)
    rows = impasto.score(tmp_path / "prior", tmp_path / "in")["rows"]
    for row, result in zip(rows, made.shown, strict=True):
        assert result.caption.startswith(f"{row['file']}: {row['excess']:+.2f}")
    with zipfile.ZipFile(made.download) as archive:
        assert "usual.png" in archive.read("scores.csv").decode()


@pytest.mark.slow
def test_a_song_in_one_four_is_changed_with_the_beats_that_count_its_bars(
    library, shapes, tmp_path
):
    train_tiny("music", shapes, tmp_path / "music")
    song = write_midi(tmp_path / "song.mid", triads([0, 5, 7, 0] * 4), signatures=[(0, 1, 4)])
    beats = tmp_path / "beat_midi.txt"
    beats.write_text("".join(f"{n / 2} {1 - n % 2} {int(n % 4 == 0)}\n" for n in range(64)))
    changes = {"mode": "continue", "bars": "2"}
    made = generate(library, "music", "inpaint", input=song, **changes)
    assert any("where the long notes begin: song.mid (4/4)" in text for text in made.messages)
    with pytest.raises(impasto.UserError, match="“MIDI file” takes one MIDI file"):
        generate(library, "music", "inpaint", input=beats, **changes)
    made = generate(library, "music", "inpaint", input=[beats, song], **changes)
    assert made.shown[0].timing.seconds > 32
    assert "The bars of song.mid are counted by the beat_midi.txt beside it." in made.messages

    fields = fields_for(library.model("music"), "sample")
    assert sum(field.fold is None for field in fields.values()) <= 7
    assert {fields[name].fold for name in ("density", "register", "loop")} != {"More options"}
