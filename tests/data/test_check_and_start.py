"""`check`, the start of a run and inference say the same about a file, and say it once."""

import json

import pytest
import torch
from PIL import Image
from support.pictures import write_noise

import impasto
from impasto.data.images.scans import scan
from impasto.data.kind import DataRequest
from impasto.data.listing import IN_A_NOTE
from impasto.data.pairs.kind import Pairs
from impasto.data.pairs.settings import DomainSettings
from impasto.data.pixels import files
from impasto.data.pixels.inputs import Inputs
from impasto.io.writing.pictures import save_deep_png

pytestmark = pytest.mark.usefixtures("cache")


@pytest.mark.parametrize(
    ("pictures", "expected"),
    [
        ({"": ("RGB", (128, 64))}, []),
        ({"": ("RGB", (256, 128))}, ["64x64 patches"]),
        ({"A": ("L", (16, 16)), "B": ("RGB", (16, 16))}, []),
    ],
)
def test_check_reads_pairs_as_training_does(tmp_path, pictures, expected):
    for folder, (mode, size) in pictures.items():
        (tmp_path / "data" / folder).mkdir(parents=True)
        for name in "012":
            Image.new(mode, size, "red").save(tmp_path / "data" / folder / f"{name}.png")
    found = impasto.check(tmp_path / "data")
    assert all(words in note for words, note in zip(expected, found["notes"], strict=True))
    assert " ".join(found["notes"]).count("data.fit=stretch") <= 1
    for _ in range(2):
        data = Pairs.prepare(DataRequest((str(tmp_path / "data"),), DomainSettings()))
        assert data.notes == found["notes"]
        assert data.spec.shape == tuple(
            found["read_as"][k] for k in ("channels", "height", "width")
        )


@pytest.mark.parametrize(("side", "or_larger"), [(64, False), (256, True)])
def test_check_promises_no_size_that_the_recipe_and_its_time_decide(tmp_path, side, or_larger):
    for name in "012":
        write_noise(tmp_path / "data" / f"{name}.png", (side, side))
    found = impasto.check(tmp_path / "data", recipe="gan")
    assert (found["read_as"]["or_larger"], found["notes"]) == (or_larger, [])
    assert ("--dry-run" in found.table["read as"]) == or_larger


@pytest.mark.parametrize("folders", [("A", "B"), ("trainA", "trainB")])
def test_check_holds_out_the_pairs_that_training_does(tmp_path, folders):
    root = tmp_path / "data"
    for folder in folders:
        for number in range(40):
            write_noise(root / folder / f"{number}.png")
    (root / folders[1] / "5.png").write_bytes(b"")
    request = DataRequest((str(root),), DomainSettings())
    data = Pairs.prepare(request).examples(request)
    found = impasto.check(root, recipe="pix2pix")
    assert found["splits"]["train"] == 2 * len(data.train)
    assert found["splits"]["validation"] == 2 * len(data.validation)
    assert not found["classes"]


def test_check_says_why_training_would_refuse_pairs(tmp_path):
    for folder, size in {"A": (96, 54), "B": (64, 64)}.items():
        write_noise(tmp_path / "data" / folder / "0.png", size)
    with pytest.raises(impasto.UserError) as refusal:
        Pairs.prepare(DataRequest((str(tmp_path / "data"),), DomainSettings()))
    assert str(refusal.value) in impasto.check(tmp_path / "data")["notes"]


def test_check_names_the_files_that_only_training_in_pairs_skips(tmp_path):
    root = tmp_path / "data"
    for name in ("A/0", "A/1", "A/2", "A/3", "A/lonely", "B/1", "B/2", "B/3"):
        write_noise(root / f"{name}.png")
    write_noise(root / "B" / "0.png", (8, 12))
    for recipe in (None, "pix2pix"):
        misfit, lonely = impasto.check(root, recipe=recipe)["skipped"]
        assert misfit["path"] == str(root / "A" / "0.png")
        assert "A is 8x8 and B is 8x12" in misfit["reason"]
        assert "has no partner" in lonely["reason"]
    assert impasto.check(root, recipe="pix2pix")["splits"]["train"] == 6
    assert impasto.check(root, recipe="cyclegan")["skipped"] == []


def test_check_refuses_the_settings_that_a_translator_does(tmp_path):
    write_noise(tmp_path / "data" / "0.png")
    (tmp_path / "a.yaml").write_text("recipe: cyclegan\ndata: {input: grey}")
    with pytest.raises(impasto.UserError, match="makes pairs"):
        impasto.check(tmp_path / "data", recipe=tmp_path / "a.yaml")


def test_the_hints_of_a_controlnet_table_are_told_of_once(tmp_path, capsys):
    root, columns = tmp_path / "data", ("canny", "depth", "target")
    rows = [{column: f"{column}/{n}.png" for column in columns} for n in range(2)]
    for name in ("stray.png", *(name for row in rows for name in row.values())):
        write_noise(root / name)
    (root / "prompt.json").write_text(json.dumps([row | {"prompt": "a tile"} for row in rows]))
    found = impasto.check(root)
    assert found["usable"] == 2
    assert found["skipped"] == [{"path": str(root / "stray.png"), "reason": "has no caption"}]
    assert "not to those in canny, depth, which are left out" in found["notes"][0]

    listing, _ = scan([root], "auto", None)
    assert sum(reason == IN_A_NOTE for _, reason in listing.skipped) == 4
    files.announce(listing.skipped, listing.notes)
    assert capsys.readouterr().err.count("skipping") == 1


@pytest.mark.parametrize("channels", [1, 3])
def test_nearly_black_inputs_are_refused(tmp_path, channels):
    for name, level in {"bright": 65_535, "eight": 255, "twelve": 4095, "void": 0}.items():
        save_deep_png(torch.full((channels, 4, 4), level / 65_535), tmp_path / "in" / f"{name}.png")
    with pytest.raises(impasto.UserError, match=r"(?s)eight\.png.*twelve\.png.*nearly black"):
        list(Inputs(tmp_path / "in"))
    assert len(list(Inputs(tmp_path / "in", bits=16))) == 4
