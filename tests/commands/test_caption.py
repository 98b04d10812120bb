"""`caption`: what it writes, what it leaves alone, and how captions are corrected."""

import json
import os
import tarfile

import numpy as np
import pytest
from PIL import Image
from support.pictures import write_shapes
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.data.text.authorship import RECORD
from impasto.nn.captioner import DEFAULT_CAPTIONER, as_caption

COLOURS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}


class ColourNamer:
    """Stands in for the model. It names a picture's strongest channel, and keeps what it saw."""

    name = "colour-namer"

    def __init__(self):
        self.seen = []
        self.before_each_batch = lambda: None

    def __call__(self, pictures, instruction):
        self.before_each_batch()
        self.seen += pictures
        strongest = (np.asarray(picture).sum((0, 1)).argmax() for picture in pictures)
        return [instruction or f"a {list(COLOURS)[channel]} thing" for channel in strongest]


@pytest.fixture
def model(monkeypatch):
    namer = ColourNamer()
    monkeypatch.setattr("impasto.commands.caption.Captioner", lambda name, device: namer)
    return namer


def paint(folder, colours):
    for name, colour in colours.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), COLOURS[colour]).save(folder / name)
    return folder


def captions(folder):
    return {picture.name: picture.caption for picture in impasto.list_captions(folder)}


def by_the_model(folder):
    return {picture.name for picture in impasto.list_captions(folder) if picture.is_model_written}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_training_reads_what_the_command_wrote(model, cli, encoder, tmp_path):
    data = write_shapes(tmp_path / "data")
    status, _, said = cli("caption", data, "--trigger", "zorb {class}")
    assert status == 0
    assert "model-written" in said
    assert "condition=class" in said
    assert "minutes left" in said
    expected = {f"zorb {colour}, a {colour} thing" for colour in ("red", "blue")}
    assert set(captions(data).values()) == expected
    assert not impasto.check(data)["skipped"]
    run = train_tiny("gan", data, tmp_path / "run", {"text.encoder": str(encoder)})
    assert set(impasto.load(run).spec.text.captions) == expected


def test_captions_of_every_form_are_left_alone(model, tmp_path):
    paint(tmp_path, dict.fromkeys((f"{stem}.png" for stem in "abcdefg"), "red"))
    (tmp_path / "a.txt").write_text("mine")
    (tmp_path / "b.png.txt").write_text("mine too")
    (tmp_path / "c.json").write_text('{"caption": "in json"}')
    (tmp_path / "metadata.csv").write_text("file_name,text\nd.png,in a table\n")
    (tmp_path / "captions").mkdir()
    (tmp_path / "captions" / "e.txt").write_text("kept apart")
    (tmp_path / "f.txt").write_text("0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.1 0.1")  # boxes
    before = contents(tmp_path)
    assert impasto.caption(tmp_path) == [tmp_path / "f.png.txt", tmp_path / "g.txt"]
    assert contents(tmp_path).items() >= before.items()
    assert by_the_model(tmp_path) == {"f.png", "g.png"}
    assert impasto.caption(tmp_path) == []
    assert len(model.seen) == 2
    with pytest.raises(UserError, match="Change it in the table"):
        impasto.save_caption(tmp_path, "d.png", "another")


def test_captions_that_are_not_read_are_not_hidden(model, tmp_path):
    paint(tmp_path, {"a.png": "red", "b.png": "blue"})
    (tmp_path / "notes.csv").write_text("file_name,seen\na.png,a small red square here\n")
    with pytest.raises(UserError, match=r"for `caption`, --column.*would hide"):
        impasto.caption(tmp_path)
    assert impasto.caption(tmp_path, column="seen") == [tmp_path / "b.txt"]


def test_namesakes_get_a_caption_each_and_masks_none(model, tmp_path):
    colours = {"train/a.png": "red", "train/a.jpg": "blue", "test/b.png": "green"}
    paint(tmp_path, colours | {"test/b_mask.png": "red"})
    assert len(impasto.caption(tmp_path)) == 3
    assert captions(tmp_path) == {name: f"a {colour} thing" for name, colour in colours.items()}


@pytest.mark.parametrize(
    ("trigger", "start"),
    [(None, "zorb teapot"), ("zorb", "zorb teapot"), ("glazed", "glazed, zorb teapot")],
)
def test_the_words_of_a_kohya_folder_are_kept(model, tmp_path, trigger, start):
    paint(tmp_path, {"10_zorb teapot/a.png": "red"})
    (written,) = impasto.caption(tmp_path, trigger=trigger)
    assert written.read_text() == f"{start}, a red thing\n"


def test_it_goes_on_after_an_interruption(model, tmp_path):
    paint(tmp_path, dict.fromkeys((f"{number}.png" for number in range(6)), "red"))

    def stop_at_the_second_batch():
        if model.seen:
            raise KeyboardInterrupt

    model.before_each_batch = stop_at_the_second_batch
    with pytest.raises(KeyboardInterrupt):
        impasto.caption(tmp_path, device="cpu")
    with (tmp_path / RECORD).open("a") as record:
        record.write('\n{"version": 1, "pict')
    model.before_each_batch = lambda: (tmp_path / "5.txt").write_text("typed meanwhile")
    assert impasto.caption(tmp_path) == [tmp_path / "4.txt"]
    assert len(model.seen) == 6
    assert captions(tmp_path)["5.png"] == "typed meanwhile"
    assert by_the_model(tmp_path) == {f"{number}.png" for number in range(5)}
    assert not list(tmp_path.glob("*.partial"))


def test_a_corrected_caption_is_the_users(model, tmp_path):
    paint(tmp_path, dict.fromkeys(("x/a.png", "x/b.png", "x/c.png", "x/d.png"), "red"))
    impasto.caption(tmp_path)
    impasto.save_caption(tmp_path, "x/a.png", " a  poppy\n\na flower")
    impasto.save_caption(tmp_path, "x/b.png", "a red thing")
    (tmp_path / "x" / "c.txt").write_text("changed in an editor")
    assert captions(tmp_path)["x/a.png"] == "a poppy\na flower"
    assert by_the_model(tmp_path) == {"x/d.png"}
    assert by_the_model(tmp_path / "x") == {"d.png"}
    for name, text, problem in [("x/a.png", " ", "needs words"), ("../a.png", "a", "no picture")]:
        with pytest.raises(UserError, match=problem):
            impasto.save_caption(tmp_path, name, text)
    (tmp_path / "x" / RECORD).write_text(json.dumps({"version": 2}))
    with pytest.raises(UserError, match="Upgrade impasto"):
        impasto.list_captions(tmp_path)


def test_the_model_sees_pictures_as_a_viewer_shows_them(model, tmp_path, capsys):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (2048, 1024)).save(tmp_path / "a.jpg", exif=exif)
    Image.fromarray(np.arange(100, 164, dtype=np.uint16).reshape(8, 8)).save(tmp_path / "b.png")
    Image.new("RGBA", (8, 8)).save(tmp_path / "c.png")
    (tmp_path / "d.png").write_bytes((tmp_path / "b.png").read_bytes()[:50])
    assert len(impasto.caption(tmp_path)) == 3
    turned, dim, clear = model.seen
    assert turned.size == (512, 1024)
    assert dim.getextrema() == ((0, 255),) * 3
    assert clear.getextrema() == ((255, 255),) * 3
    assert f"skipping {tmp_path / 'd.png'}" in capsys.readouterr().err


def test_an_answer_that_training_would_not_read_is_not_written(model, tmp_path, capsys):
    assert impasto.caption(paint(tmp_path, {"a.png": "red"}), instruction="7") == []
    assert "has no words" in capsys.readouterr().err


def test_what_cannot_be_captioned_is_refused_before_any_work(model, tmp_path, monkeypatch):
    data = paint(tmp_path / "data", {"a.png": "red"})
    (tmp_path / "shards").mkdir()
    with tarfile.open(tmp_path / "shards" / "0.tar", "w") as shard:
        shard.add(data / "a.png", "a.png")
    for place, options, problem in [
        (tmp_path / "shards", {}, "outside any shard"),
        (tmp_path / "shards" / "0.tar", {}, "unpack"),
        (data, {"trigger": "{class}"}, "has no class"),
        (data, {"instruction": " "}, "is empty"),
        (data, {"triger": "zorb"}, "no option triger"),
    ]:
        with pytest.raises(UserError, match=problem):
            impasto.caption(place, **options)
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # as root may write anywhere
    with pytest.raises(UserError, match="read-only"):
        impasto.caption(data)
    assert not model.seen


@pytest.mark.parametrize(
    ("answer", "is_cut_off", "caption"),
    [
        (" The image shows a cat.", False, "a cat"),
        ("In this picture, we can see a cat.\nIt sleeps.", False, "a cat. It sleeps"),
        ("A cat. It sleeps on a", True, "A cat"),
        ("A cat. It sleeps.", True, "A cat. It sleeps"),
        ("a cat, asleep, on a", True, "a cat, asleep"),
    ],
)
def test_an_answer_becomes_a_caption(answer, is_cut_off, caption):
    assert as_caption(answer, is_cut_off=is_cut_off) == caption


@pytest.mark.slow
def test_a_model_of_another_kind_is_refused(encoder, tmp_path):
    with pytest.raises(UserError, match="cannot be loaded as a vision-language model"):
        impasto.caption(paint(tmp_path, {"a.png": "red"}), model=str(encoder))


@pytest.mark.slow
def test_the_default_model_tells_a_horse_from_a_zebra(shared_data, tmp_path):
    import huggingface_hub

    weights = huggingface_hub.try_to_load_from_cache(DEFAULT_CAPTIONER, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"{DEFAULT_CAPTIONER} has not been downloaded")
    animals = shared_data("horse2zebra128")
    (data := tmp_path / "two").mkdir()
    for number, domain in enumerate(("testA", "testB")):
        Image.open(min((animals / domain).iterdir())).save(data / f"{number}.png")
    written = impasto.caption(data, model=os.path.dirname(weights))
    horse, zebra = (path.read_text() for path in written)
    assert "horse" in horse
    assert "zebra" in zebra
    assert "image shows" not in horse + zebra


def test_a_table_tells_pictures_from_their_hints_as_in_training(tmp_path):
    data = paint(tmp_path / "data", {"images/a.png": "red", "source/a.png": "blue"})
    row = {"source": "source/a.png", "target": "images/a.png", "prompt": "a red tile"}
    (data / "prompt.jsonl").write_text(json.dumps(row))
    assert captions(data) == {"images/a.png": "a red tile"}
