"""Pillow images and NumPy arrays give what their files do; and samples as a dataset."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise
from support.tiny import train_tiny

import impasto
from impasto import UserError


@pytest.fixture(scope="module")
def model(trained):
    return impasto.load(trained["diffusion"])


@pytest.mark.parametrize("mode", ["RGB", "L", "RGBA", "P", "CMYK"])
@pytest.mark.parametrize("fitted", [False, True])
def test_a_pillow_image_is_read_as_its_file(model, tmp_path, mode, fitted):
    (exif := Image.Exif())[274] = 6
    suffix = "jpg" if mode == "CMYK" else "png"
    path = write_noise(tmp_path / f"a.{suffix}", (10, 14), mode, exif=exif)
    found = model.pictures(Image.open(path), fitted=fitted)
    assert found.shape == ((1, 3, 8, 8) if fitted else (1, 3, 14, 10))
    assert torch.equal(found, model.pictures(path, fitted=fitted))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_arrays_of_every_usual_type_and_layout_agree(model, channels):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 7, channels), np.uint8)
    expected = model.pictures(Image.fromarray(pixels.squeeze()))
    deep, unit = pixels.astype(np.uint16) * 257, pixels / 255
    for array in (
        pixels,
        pixels.squeeze(),
        deep,
        unit,
        unit[None],
        unit.transpose(2, 0, 1),
        [unit],
    ):
        torch.testing.assert_close(model.pictures(array), expected, atol=0.005, rtol=0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (np.full((8, 8, 3), 200.0), "what white is"),
        (np.full((8, 8, 3), 200), "what white is"),
        (np.zeros((8, 8, 8)), "which axis"),
        (np.zeros((3, 8, 3)), "which axis"),
        ([np.zeros((8, 8)), np.zeros((8, 9))], "2 sizes"),
        ([], "No picture"),
        (7, "not int"),
    ],
)
def test_what_is_ambiguous_is_refused(model, given, message):
    with pytest.raises(UserError, match=message):
        model.pictures(given)


def test_every_method_that_takes_pictures_takes_them(model, tokenizer, shapes, tmp_path):
    picture = Image.open(shapes / "red" / "0.png")
    tensor, mask = model.pictures(picture), np.eye(8, dtype=bool)
    assert torch.equal(model.inpaint(picture, mask), model.inpaint(tensor, torch.from_numpy(mask)))
    coder = impasto.load(tokenizer)
    assert torch.equal(coder.reconstruct(np.asarray(picture)), coder.reconstruct(tensor))
    translator = impasto.load(train_tiny("munit", shapes, tmp_path, {"train.steps": 1}))
    found = (translator.translate(own, style=own) for own in ([picture], tensor))
    assert torch.equal(*found)


@pytest.mark.parametrize("layout", ["folders", "table"])
def test_samples_are_a_dataset_that_can_be_added_to(model, tmp_path, layout):
    out = tmp_path / "set"
    impasto.sample(model, out=out, n=5, layout=layout)
    impasto.sample(model, out=out, n=5, first=3, layout=layout, overwrite=True)
    whole = impasto.sample(model, out=tmp_path / "whole", n=8)
    names = [f"{('blue', 'red')[number % 2]}/{number:04d}.png" for number in range(8)]
    for name, path in zip(names, whole, strict=True):
        assert np.allclose(np.asarray(Image.open(out / name), int), Image.open(path), atol=1)
    found = impasto.check(out)
    assert (found["usable"], found["skipped"]) == (8, [])
    if layout == "table":
        rows = list(map(json.loads, (out / "metadata.jsonl").read_text().splitlines()))
        assert rows == [{"file_name": name, "label": name.partition("/")[0]} for name in names]
    impasto.sample(model, out=out, n=2, layout=layout, overwrite=True)
    assert len(list(out.rglob("*.png"))) == 2


def test_a_table_of_prompts_trains_a_model_of_text(captioned, tmp_path):
    run = train_tiny("gan+text", captioned, tmp_path / "run", {"train.steps": 1})
    prompts = ['=a "red", bar', "a blue square"]
    impasto.sample(run, out=tmp_path / "set", n=4, prompt=prompts, layout="table")
    again = train_tiny("gan+text", tmp_path / "set", tmp_path / "again", {"train.steps": 1})
    assert set(impasto.load(again).spec.text.captions) == set(prompts)
    with pytest.raises(UserError, match="--layout table"):
        impasto.sample(run, out=tmp_path / "folders", layout="folders")


def test_no_class_leads_out_of_the_folder(model, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "spec", model.spec.model_copy(update={"classes": ("../up", "b")}))
    with pytest.raises(UserError, match="cannot name folders"):
        impasto.sample(model, out=tmp_path / "set", layout="folders")
    paths = impasto.sample(model, out=tmp_path / "set", n=2, layout="table")
    assert {path.parent for path in paths} == {tmp_path / "set"}


def test_a_large_sheet_of_few_classes_is_no_strip(tmp_path):
    for name in "abcd":
        (tmp_path / "data" / name).mkdir(parents=True)
        for shade in range(3):
            Image.new("L", (8, 8), ord(name) + 40 * shade).save(
                tmp_path / "data" / name / f"{shade}.png"
            )
    run = train_tiny("gan", tmp_path / "data", tmp_path / "run", {"train.steps": 1})
    impasto.sample(run, out=tmp_path / "out", n=64)
    with Image.open(tmp_path / "out" / "grid.png") as sheet:
        assert sheet.width == sheet.height
