"""Captions: finding them, reading them however they were saved, and batching them."""

import codecs
import json
import shutil
import sys

import h5py
import numpy as np
import pytest
import torch
from support.pictures import write_noise
from support.runs import assert_same_bits, stopped_at
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.core.batches import data_order
from impasto.core.specs import TextSpec
from impasto.core.text import TextSettings
from impasto.data.images import captions as image_captions
from impasto.data.pixels.batches import augmented
from impasto.data.pixels.settings import DataSettings
from impasto.data.text.captions import Captions
from impasto.data.text.embeddings import Captioned, Embeddings

WANTED = {"a.png": ["a café, at night"], "more/b b.jpg": ['a "red" bar', "one; two"]}
ROWS = [(name, text) for name, texts in WANTED.items() for text in texts]
CSV = """\
file_name,text
a.png,"a café, at night"
more/b b.jpg,"a ""red"" bar"
more/b b.jpg,one; two
"""
LINES = "".join(
    json.dumps({"file_name": name, "text": texts, "group": "x"}, ensure_ascii=False) + "\n"
    for name, texts in WANTED.items()
)
COCO = {
    "images": [{"id": 7, "file_name": "a.png"}, {"id": 9, "file_name": "b b.jpg"}],
    "annotations": [{"image_id": 7 + 2 * (n != "a.png"), "caption": t} for n, t in ROWS],
}
TABS = "".join(f"{name}\t{text}\n" for name, text in ROWS)


@pytest.fixture
def data(tmp_path):
    def write(files):
        for name in WANTED:
            write_noise(tmp_path / "data" / name)
        for name, content in files.items():
            path = tmp_path / "data" / name
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "data"

    return write


SAME = {
    "lines": {"metadata.jsonl": LINES},
    "blank lines and a mark": {"metadata.jsonl": codecs.BOM_UTF8 + f"\n{LINES}\r\n\n".encode()},
    "decomposed accents": {"metadata.jsonl": LINES.replace("é", "e\u0301")},
    "windows paths": {"metadata.jsonl": LINES.replace("more/", ".\\\\More\\\\")},
    "absolute paths": {"metadata.csv": CSV.replace("more/", "C:\\me\\more\\")},
    "a no-break space": {"metadata.csv": CSV.replace("b b", "b\N{NARROW NO-BREAK SPACE}b")},
    "capitals": {
        "all.json": "[" + LINES.replace('"text', '"Text').strip().replace("\n", ",") + "]"
    },
    "spaces before quotes": {"metadata.csv": CSV.replace("g,", "g, ")},
    "bare names": {"metadata.jsonl": LINES.replace("more/", "").replace(".png", "")},
    "a list": {"metadata.json": "[" + LINES.strip().replace("\n", ",") + "]"},
    "a mapping": {"captions.json": json.dumps(WANTED)},
    "csv": {"metadata.csv": CSV},
    "cp1252": {"metadata.csv": CSV.replace("\n", "\r\n").encode("cp1252")},
    "utf-16": {"metadata.csv": CSV.encode("utf-16")},
    "utf-16 without a mark": {"metadata.csv": CSV.encode("utf-16-le")},
    "old mac": {"Metadata.CSV": CSV.replace("\n", "\r")},
    "a title": {"metadata.csv": "My captions,\n,\n" + CSV.replace("file_name,", "File Name, ")},
    "semicolons": {
        "metadata.csv": "sep=;\nimage;caption\n"
        + TABS.replace("one; two", '"one; two"').replace("\t", ";")
    },
    "no header": {"metadata.tsv": TABS},
    "no quotes": {"captions.txt": "image,caption\n" + TABS.replace("\t", ",")},
    "the only text column": {"metadata.csv": CSV.replace("file_name,text", "picture,says")},
    "another name": {"train.csv": CSV, "sales.csv": 'a,"b\n1,2'},
    "caption first": {"captions.tsv": "".join(f"{text}\t{name}\n" for name, text in ROWS)},
    "flickr": {"captions.txt": TABS.replace("\t", "#0\t")},
    "numbered columns": {
        "metadata.tsv": "image\tcaption\tcaption_2\n"
        + "".join("\t".join([name, *texts]) + "\n" for name, texts in WANTED.items())
    },
    "lists from pandas": {
        "metadata.tsv": "\tfile_name\ttext\n" + "".join(f"0\t{n}\t{t}\n" for n, t in WANTED.items())
    },
    "a folder of them": {
        f"captions/{name[:-4]}.txt": "\n".join(texts) for name, texts in WANTED.items()
    },
    "beside unrelated vectors": {"metadata.jsonl": LINES, "clip_embeddings.npy": b""},
    "coco": {"annotations/captions.json": json.dumps(COCO), "annotations/other.json": "{"},
    "beside": {
        "a.txt": "\na café,  at night\n".encode("cp1252"),
        "more/b b.jpg.txt": 'a "red" bar\r\n\r\none; two'.encode("utf-16"),
        "README.txt": "about",
    },
}


@pytest.mark.parametrize("files", SAME.values(), ids=SAME)
def test_every_form_reads_the_same(data, files):
    report = impasto.check(data(files))
    assert (report["captions"]["examples"], report["skipped"]) == (WANTED, [])


def test_a_caption_may_look_like_a_file_name_or_begin_with_a_quote(data):
    folder = data({"metadata.tsv": 'file_name\ttext\na.png\tdog.jpg\nb b.jpg\t"Stop" sign\n'})
    examples = impasto.check(folder)["captions"]["examples"]
    assert list(examples.values()) == [["dog.jpg"], ['"Stop" sign']]


def test_a_zip_reads_as_its_folder(data, tmp_path):
    archive = shutil.make_archive(tmp_path / "z", "zip", tmp_path, data(SAME["csv"]).name)
    assert impasto.check(archive)["captions"]["examples"] == WANTED


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": "file_name,label,width\na.png,cat,8\n"},
        {"metadata.csv": "file_name,url,hash,author\na.png,http://a/b,9f3a,Ann Lee\n"},
        {"metadata.json": '[{"name": "my data", "text": "all about it"}]'},
        {"a.txt": "Car 0 0.5 1e-05 0.1 0.2\n", "LICENSE.txt": "words"},
        {"settings.json": '{"caption": "of something else"}'},
    ],
)
def test_what_is_no_caption_is_not_taken_for_one(data, files):
    report = impasto.check(data(files))
    assert (report["captions"], report["usable"]) == (None, 2)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"metadata.csv": "file_name,en,fr\na.png,cat,chat\n"}, "file_name, en, fr.*text.column"),
        ({"metadata.csv": "text,mood\na cat,calm\n"}, "names the pictures"),
        ({"metadata.csv": 'file_name,text\na.png,"a cat\nb.png,a dog\n'}, "line 2.*never closed"),
        ({"metadata.csv": "text,file_name,by\na, b,a.png,me\n"}, "line 2.*4 cells"),
        ({"metadata.csv": "file_name,text\n"}, "has no rows"),
        ({"metadata.jsonl": LINES + "{broken\n"}, "line 3"),
        ({"a.txt": "красный квадрат".encode("cp1251")}, "encoding of.*a.txt"),
    ],
)
def test_an_unclear_file_is_explained(data, files, message):
    with pytest.raises(UserError, match=message):
        impasto.check(data(files))


def test_a_column_can_be_named(cli, data, encoder, tmp_path):
    folder = data({"metadata.csv": "file_name,en,2\na.png,red,rouge\nmore/b b.jpg,blue,bleu\n"})
    assert "'rouge'" in cli("check", folder, "--column", "2").out
    assert "columns are file_name, en, 2" in cli("check", folder, "--column", "de").err
    run = train_tiny("gan+text", folder, tmp_path / "run", {"text.column": "en", "train.steps": 1})
    assert set(impasto.load(run).spec.text.captions) == {"red", "blue"}


def test_a_missing_caption_or_picture_is_named_before_training(data, encoder, tmp_path, capsys):
    folder = data({"metadata.csv": CSV + "other/a.png,a ghost\nblank.png,\n"})
    write_noise(folder / "bare.png")
    write_noise(folder / "blank.png")
    train_tiny("gan+text", folder, tmp_path / "run", {"condition": "auto", "train.steps": 1})
    said = capsys.readouterr().err.partition("Starting")[0]
    for words in ("bare.png: has no caption", "blank.png: has no", "other/a.png: named in"):
        assert words in said
    assert "2 images to train on" in said
    assert impasto.check(folder)["usable"] == 2


def test_a_few_captions_do_not_silently_cost_most_of_the_images(shapes, encoder, tmp_path):
    folder = shutil.copytree(shapes, tmp_path / "data")
    (folder / "red" / "0.txt").write_text("a red square")
    with pytest.raises(UserError, match="19 of 20 training images have none"):
        train_tiny("gan", folder, tmp_path / "run")
    assert impasto.check(folder)["usable"] == 20
    run = train_tiny("gan", folder, tmp_path / "run", {"condition": "class", "train.steps": 1})
    assert impasto.info(run)["classes"] == ["blue", "red"]
    with pytest.raises(UserError, match="has no captions"):
        train_tiny("gan+text", shapes, tmp_path / "other")
    with pytest.raises(UserError, match=r"text\.encoder does not apply"):
        train_tiny("gan", shapes, tmp_path / "other", {"text.encoder": "x"})


def test_the_default_encoder_is_refused_for_a_script_that_it_does_not_know(encoder, monkeypatch):
    monkeypatch.setattr(image_captions, "DEFAULT_ENCODER", str(encoder))
    found = Captions({"a": ["猫"], "b": ["狗"], "c": ["a red bar"]})
    with pytest.raises(UserError, match=r"Most captions cannot be read.*text\.encoder="):
        image_captions.open_encoder(found, TextSettings())
    assert image_captions.open_encoder(found, TextSettings(encoder=str(encoder)))
    found.texts["b"] = ["a blue bar"]
    assert image_captions.open_encoder(found, TextSettings())


def test_cocos_folders_are_splits(tmp_path):
    (tmp_path / "annotations").mkdir()
    for split in ("train2017", "val2017"):
        write_noise(tmp_path / split / "1.jpg")
        content = {
            "images": [{"id": 1, "file_name": "1.jpg"}],
            "annotations": [{"image_id": 1, "caption": split}],
        }
        (tmp_path / "annotations" / f"captions_{split}.json").write_text(json.dumps(content))
    report = impasto.check(tmp_path)
    assert report["splits"] == {"train": 1, "validation": 1, "unused": 0}
    assert report["captions"]["examples"]["val2017/1.jpg"] == ["val2017"]


@pytest.mark.slow
def test_a_run_keeps_the_captions_that_it_began_with(captioned, cache, tmp_path, capsys):
    folder = shutil.copytree(captioned, tmp_path / "data")
    straight = train_tiny("diffusion+text", folder, tmp_path / "straight")
    with stopped_at(3):
        train_tiny("diffusion+text", folder, tmp_path / "resumed")
    assert capsys.readouterr().err.count("Embedding 12 captions") == 1
    for path in folder.glob("*.txt"):
        path.write_text("edited")
    shutil.rmtree(cache)
    assert_same_bits(straight, impasto.resume(tmp_path / "resumed"))


@pytest.fixture
def precomputed(tmp_path):
    """The layout of efficient-t2i."""
    random = np.random.default_rng(0)
    for split, count in (("train", 6), ("test", 2)):
        folder = tmp_path / "birds" / split
        folder.mkdir(parents=True)
        with h5py.File(folder / "304images.h5", "w") as file:
            file["images"] = random.integers(0, 256, (count, 10, 10, 3), np.uint8)
        np.save(folder / "attn_embeddings.npy", random.normal(size=(count, 3, 12)))
        rows = [
            {"filename": f"x/{row}", "captions": [f"{split} {row} {k}" for k in range(3)]}
            for row in range(count)
        ]
        (folder / "en_data.json").write_text(json.dumps(rows))
    return tmp_path / "birds"


@pytest.mark.slow(but=["gan"])
@pytest.mark.parametrize("recipe", ["gan", "diffusion"])
def test_precomputed_vectors_need_no_encoder(
    cli, precomputed, cache, tmp_path, monkeypatch, recipe
):
    monkeypatch.setitem(sys.modules, "transformers", None)
    settings = {"data.size": 8, "data.margin": 2, "text.interpolation": True, "train.steps": 4}
    run = train_tiny(recipe, precomputed, tmp_path / "run", settings)
    with stopped_at(3):
        train_tiny(recipe, precomputed, tmp_path / "resumed", settings)
    shutil.rmtree(cache)
    assert_same_bits(run, impasto.resume(tmp_path / "resumed"))

    model, file = impasto.load(run), precomputed / "test" / "attn_embeddings.npy"
    vector = torch.from_numpy(np.load(file)[1, 2])
    assert torch.equal(model.sample(2, prompt="test 1 2"), model.sample(2, prompt=vector))
    assert cli("sample", run, "--out", tmp_path / "a", "--vectors", file).status == 0
    assert len(list((tmp_path / "a").glob("0*.png"))) == 18
    assert cli("sample", run, "--out", tmp_path / "b").status == 0
    assert "precomputed" in cli("sample", run, "--out", tmp_path / "c", "--prompt", "a bird").err

    shutil.rmtree(cache)
    np.save(file, np.load(file) + 1)
    with pytest.raises(UserError, match="vectors have changed"):
        impasto.resume(run, settings={"train.steps": 10})


def test_with_an_encoder_named_the_same_layout_takes_prompts(precomputed, encoder, tmp_path):
    model = impasto.load(train_tiny("gan+text", precomputed, tmp_path / "run", {"train.steps": 1}))
    assert model.spec.text.width == 32
    assert model.sample(1, prompt="a red bird").shape == (1, 3, 10, 10)


def test_arrays_that_do_not_fit_or_reach_outside_are_refused(precomputed):
    vectors = precomputed / "train" / "attn_embeddings.npy"
    np.save(vectors, np.zeros((5, 3, 12)))
    with pytest.raises(UserError, match="beside 6 images"):
        impasto.check(precomputed)
    np.save(vectors, np.array([{}] * 6), allow_pickle=True)
    with pytest.raises(UserError, match=r"Cannot read.*attn_embeddings"):
        impasto.check(precomputed)
    with h5py.File(precomputed / "train" / "304images.h5", "w") as file:
        file["images"] = h5py.ExternalLink(precomputed / "test" / "304images.h5", "images")
    with pytest.raises(UserError, match="of its own"):
        impasto.check(precomputed)


@pytest.mark.slow(but=["<lambda>0"])
@pytest.mark.parametrize(
    "item",
    [
        lambda image, row: {"image": image, "text": ["a red bar", "a bar"][: 1 + row % 2]},
        lambda image, row: (image, ["a red bar", "a bar"]),
        lambda image, row: (image, "a red bar"),
    ],
)
def test_a_pytorch_dataset_may_have_captions(encoder, tmp_path, item):
    dataset = [item(image, row) for row, image in enumerate(torch.rand(10, 3, 8, 8))]
    model = impasto.load(train_tiny("diffusion+text", dataset, tmp_path, {"train.steps": 1}))
    assert model.spec.text.captions[0] == "a red bar"
    assert model.spec.classes == ()


class Nothing:
    blocks = None

    def packed(self, indices, seeds):
        return {}


def test_a_caption_is_drawn_evenly_or_blended_as_published(cache):
    embeddings = Embeddings(TextSpec(width=10), {"a": list("abcdefghij")}, "one-hot")
    embeddings.fill(lambda _: ((row, None) for row in torch.eye(10)))
    order = data_order(0, 1, range(3000))
    drawn, blended = (
        Captioned(Nothing(), ["a"], embeddings, interpolation=on) for on in (False, True)
    )
    shares = drawn.batch(*order)["text"]["sentence"].mean(0)
    torch.testing.assert_close(shares, torch.full((10,), 0.1), atol=0.02, rtol=0)
    weights = blended.batch(*order)["text"]["sentence"]
    torch.testing.assert_close(weights.sum(1), torch.ones(3000))
    assert weights.amax(1).mean().item() == pytest.approx(0.55, abs=0.02)
    assert torch.equal(blended.batch(order[0][:1])["text"]["sentence"], torch.eye(10)[:1])


def test_a_margin_gives_every_crop_in_training_and_the_centre_otherwise():
    images, settings = [np.arange(25).reshape(5, 5, 1)] * 200, DataSettings(margin=2)
    corners = augmented(images, settings, data_order(0, 1, range(200))[1])[:, 0, 0, 0]
    assert np.unique(corners).tolist() == [0, 1, 2, 5, 6, 7, 10, 11, 12]
    assert (augmented(images, settings, None) == images[0][1:4, 1:4, 0]).all()
