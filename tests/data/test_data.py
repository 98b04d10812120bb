"""From files and datasets to batches."""

import io
import os
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise
from support.runs import assert_same_bits, snapshot
from support.tiny import TINY, words
from torch.utils.data import ChainDataset, DataLoader, TensorDataset

import impasto
from impasto import DataSpec, UserError
from impasto.core.batches import data_order
from impasto.data.listing import with_validation
from impasto.data.pixels import cache as caching, files
from impasto.data.pixels.batches import from_cache
from impasto.data.pixels.datasets import from_dataset
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.survey import choose_size
from impasto.engine.loader import _StepBatches
from impasto.io.reading import decoding
from impasto.io.reading.headers import Unreadable

pytestmark = pytest.mark.usefixtures("cache")

ONE_STEP = TINY["gan"] | {"train.steps": 1}


def opened(folder, **settings):
    settings = DataSettings(**settings)
    cache = files.decode(files.list_roots([folder]), settings, 64)
    _, height, width, channels = cache.shape
    spec = DataSpec(channels=channels, height=height, width=width)
    return from_cache(cache, ["train"] * len(cache.files), spec, settings).train


def read(folder, **settings):
    """Every image of a folder, in the order of the names, in [0, 1]."""
    data = opened(folder, **settings)
    return (data.batch(np.arange(len(data)))["image"] + 1) / 2


def tree(root, names):
    for name in names.split():
        write_noise(root / name)
    return root


@pytest.mark.parametrize(
    ("names", "classes", "train", "validation"),
    [
        ("a.png B.JPG", {}, 2, 0),
        ("all/2020/a.png all/b.png", {}, 2, 0),
        ("cat/a.png cat/old/b.png dog/c.png", {"cat": 2, "dog": 1}, 3, 0),
        ("top/cat/a.png top/dog/b.png", {"cat": 1, "dog": 1}, 2, 0),
        ("cat/a.png dog/b.png loose.png", {}, 3, 0),
        ("train/a.png train/b.png test/c.png", {}, 2, 0),
        ("Train/x/a.png Train/y/b.png Valid/x/c.png test/x/d.png", {"x": 1, "y": 1}, 2, 1),
        ("a.png b.png val/c.png", {}, 2, 1),
        ("bus/a.png car/b.png train/c.png", {"bus": 1, "car": 1, "train": 1}, 3, 0),
        ("train/a.png train/b.png cover.png", {}, 2, 0),
        ("test/a.png test/b.png", {}, 2, 0),
        ("ä ö/猫.png .hidden/a.png __MACOSX/b.png ._c.png", {}, 1, 0),
    ],
)
def test_layouts_in_folders_and_in_zip_files(tmp_path, names, classes, train, validation):
    folder = tree(tmp_path / "data", names.replace("ä ö", "äö"))
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "data")
    for report in (impasto.check(folder), impasto.check(archive)):
        assert report["classes"] == classes
        assert (report["splits"]["train"], report["splits"]["validation"]) == (train, validation)


def test_roots_are_joined_and_their_classes_merged(cli, tmp_path):
    roots = tree(tmp_path / "a", "x/1.png y/1.png"), tree(tmp_path / "b=c", "y/1.png z/1.png")
    assert impasto.check(*roots)["classes"] == {"x": 1, "y": 2, "z": 1}
    assert impasto.check(roots[0], tree(tmp_path / "d", "x/2.png"))["classes"] == {"x": 2, "y": 1}
    outcome = cli("train", "gan", *roots, "--out", tmp_path / "run", *words(ONE_STEP))
    assert "4 images to train on" in outcome.err


def test_a_zip_file_trains_exactly_as_its_folder_does(shapes, trained, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "zip", shapes.parent, shapes.name)
    run = impasto.train("gan", archive, out=tmp_path / "run", settings=TINY["gan"])
    assert_same_bits(run, trained["gan"])


def test_links_are_followed_but_not_in_circles(tmp_path):
    data = tree(tmp_path / "data", "a.png")
    (data / "more").symlink_to(tree(tmp_path / "elsewhere", "b.png"))
    (data / "circle").symlink_to(data)
    (data / "gone.png").symlink_to(tmp_path / "nothing")
    report = impasto.check(data)
    assert report["usable"] == 2
    assert [entry["reason"] for entry in report["skipped"]] == ["a broken link"]


def test_a_run_inside_the_data_folder_is_not_data(tmp_path):
    data = tree(tmp_path / "data", "a.png b.png")
    run = impasto.train("gan", data, out=data / "run", settings=ONE_STEP)
    impasto.sample(run, out=data / "samples", n=2)
    report = impasto.check(data)
    assert (report["usable"], len(report["skipped"])) == (2, 2)


def test_unreadable_files_are_named_before_step_one_and_skipped(cli, tmp_path):
    data = tree(tmp_path / "data", "a.png b.png")
    for name in ("cut.jpg", "cut.png"):
        (data / name).write_bytes(write_noise(data / name, (64, 64)).read_bytes()[:-900])
    for name, content in {
        "empty.png": "",
        "text.png": "hi",
        "a.heic": "?",
        "notes.txt": "",
    }.items():
        (data / name).write_text(content)
    bad = {"cut.jpg", "cut.png", "empty.png", "text.png", "a.heic"}
    report = impasto.check(data)
    assert (report["usable"], report["other_files"]) == (2, 1)
    assert {Path(entry["path"]).name for entry in report["skipped"]} == bad
    for run in ("first", "from-the-cache"):
        outcome = cli("train", "gan", data, "--out", tmp_path / run, *words(ONE_STEP))
        assert outcome.status == 0
        assert all(name in outcome.err.partition("Starting")[0] for name in bad)


def test_a_file_name_cannot_drive_the_terminal(cli, tmp_path):
    (tree(tmp_path / "data", "a.png") / "\x1b[2J[red].png").write_text("?")
    assert r"\x1b[2J[red].png" in cli("check", tmp_path / "data").out


def test_images_are_decoded_once_and_again_when_a_file_changes(tmp_path, monkeypatch):
    data = tree(tmp_path / "data", "a.png b.png")
    before, first = snapshot(data), read(data)
    assert snapshot(data) == before
    with monkeypatch.context() as patch:
        patch.setattr(decoding, "_open", None)
        assert torch.equal(read(data), first)
    Image.new("RGB", (8, 8), "white").save(data / "b.png")
    assert read(data)[1].min() == 1


def test_a_cut_off_cache_is_rebuilt(tmp_path):
    first = read(data := tree(tmp_path / "data", "a.png b.png"))
    next(caching.cache_folder().glob("*.pixels")).write_bytes(b"x")
    assert torch.equal(read(data), first)


def test_pixels_come_back_as_they_were_written(tmp_path):
    path = write_noise(tmp_path / "data" / "a.png", (6, 9))
    expected = torch.from_numpy(np.array(Image.open(path))).permute(2, 0, 1) / 255
    torch.testing.assert_close(read(path.parent)[0], expected)


def test_mixed_modes_are_converted_and_reported(tmp_path):
    for name, mode in {"a.png": "L", "b.png": "P", "c.png": "RGB", "d.jpg": "CMYK"}.items():
        (tmp_path / "data").mkdir(exist_ok=True)
        Image.new("RGB", (8, 8), (204, 51, 0)).convert(mode).save(tmp_path / "data" / name)
    colours = read(tmp_path / "data").mean((2, 3))
    expected = torch.tensor([[0.357] * 3] + [[0.8, 0.2, 0]] * 3)
    torch.testing.assert_close(colours, expected, atol=0.01, rtol=0)
    assert "Converted to RGB: 1 L, 1 P, 1 CMYK" in impasto.check(tmp_path / "data")["notes"][0]


def test_alpha_is_kept_if_it_hides_anything_and_else_composited(tmp_path):
    for name, alpha in (("veiled", 51), ("opaque", 255)):
        (tmp_path / name).mkdir()
        Image.new("RGBA", (8, 8), (255, 0, 0, alpha)).save(tmp_path / name / "a.png")

    def colour(name, **settings):
        return pytest.approx(read(tmp_path / name, **settings)[0, :, 0, 0].tolist(), abs=1e-6)

    assert colour("opaque") == [1, 0, 0]
    assert colour("veiled") == [1, 0, 0, 0.2]
    assert colour("veiled", channels=3) == [1, 0.8, 0.8]
    assert colour("veiled", channels=3, background="black") == [0.2, 0, 0]


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_a_16_bit_ramp_keeps_its_levels(tmp_path, suffix):
    ramp = np.linspace(0, 65_535, 1024).astype(np.uint16).reshape(32, 32)
    (tmp_path / "data").mkdir()
    Image.fromarray(ramp).save(tmp_path / "data" / f"a.{suffix}")
    torch.testing.assert_close(read(tmp_path / "data")[0, 0], torch.tensor(ramp / 65_535).float())


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied(tmp_path, suffix):
    upright = Image.new("RGB", (16, 32))
    upright.paste("white", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6
    (tmp_path / "data").mkdir()
    upright.rotate(90, expand=True).save(tmp_path / "data" / f"a.{suffix}", exif=exif)
    image = read(tmp_path / "data")[0]
    assert image.shape[1:] == (32, 16)
    assert image[:, :14].min() > 0.9 > 0.1 > image[:, 18:].max()


def test_another_shape_is_cropped_or_stretched(tmp_path):
    wide = Image.new("L", (48, 16))
    wide.paste(255, (12, 0, 36, 16))
    (tmp_path / "data").mkdir()
    wide.save(tmp_path / "data" / "a.png")
    assert read(tmp_path / "data", size=8).min() == 1
    assert read(tmp_path / "data", size=8, fit="stretch").mean() == pytest.approx(0.5, abs=0.02)
    assert read(tmp_path / "data", size="48x64").shape == (1, 1, 48, 64)


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([(28, 28)] * 3, (28, 28)),
        ([(30, 50)] * 3, (30, 50)),
        ([(1024, 1024)] * 3, (64, 64)),
        ([(3000, 4000), (600, 800), (1200, 1600)], (48, 72)),
        ([(3000, 4000), (4000, 3000)], (64, 64)),
        ([(300, 400), (200, 300), (900, 1600), (100, 200)], (48, 72)),
        ([(400, 300), (300, 200), (1600, 900), (200, 100)], (72, 48)),
        ([(35, 60), (60, 33), (41, 40)], (32, 32)),
    ],
)
def test_the_default_size_follows_the_images(sizes, expected):
    assert choose_size(sizes, 64) == expected


def test_flips_are_opt_in_and_only_for_training(tmp_path):
    data = tree(tmp_path / "data", "a.png")
    indices, seeds = data_order(0, 1, range(200))
    plain = opened(data).batch(indices, seeds)["image"]
    assert (plain == plain[0]).all()
    flipping = opened(data, flip=True)
    assert torch.equal(flipping.batch(indices)["image"], plain)
    images = flipping.batch(indices, seeds)["image"]
    mirrored = (images == plain.flip(-1)).flatten(1).all(1)
    assert 70 < mirrored.sum() < 130
    assert torch.equal(images[~mirrored], plain[~mirrored])


def test_the_held_out_share_is_stable_when_files_are_added(tmp_path):
    def held_out(count):
        (tmp_path / str(count)).mkdir()
        for index in range(count):
            (tmp_path / str(count) / f"{index}.png").touch()
        listed = files.list_roots([tmp_path / str(count)]).files
        return {file.name for file in with_validation(listed, 0.2) if file.split == "val"}

    fewer, more = held_out(300), held_out(400)
    assert 40 < len(fewer) < 80
    assert fewer == {name for name in more if int(name[:-4]) < 300}


@pytest.mark.slow
def test_batches_survive_spawned_workers_without_copying_the_cache(shapes):
    data = opened(shapes, size=64)
    steps = _StepBatches(data, 0, [range(4)])
    expected = steps[8]
    assert len(pickle.dumps(data)) < 2000
    loader = DataLoader(steps, None, sampler=[8], num_workers=1, multiprocessing_context="spawn")
    torch.testing.assert_close(next(iter(loader)), expected)


def test_a_zip_member_cannot_name_a_place_outside(tmp_path):
    content = write_noise(tmp_path / "a.png").read_bytes()
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for name in ("/absolute.png", "../above.png", "C:\\drive.png", "fine.png"):
            archive.writestr(name, content)
    names = [file.name for file in files.list_roots([tmp_path / "data.zip"]).files]
    assert names == ["absolute.png", "drive.png", "fine.png"]


@pytest.mark.parametrize(
    ("name", "count"), [("pngsuite", 161), ("exif_orientation", 16), ("image_formats", 17)]
)
def test_every_file_of_the_format_suites_is_read(shared_data, name, count):
    report = impasto.check(shared_data(f"formats/{name}"))
    assert (report["usable"], report["skipped"]) == (count, [])


class TestPyTorchDatasets:
    pixels = torch.randint(256, (10, 3, 8, 8), generator=torch.Generator().manual_seed(0)).byte()

    def adapt(self, dataset, **settings):
        return from_dataset(dataset, DataSettings(holdout=0, **settings), 64)

    @pytest.mark.parametrize(
        "form",
        [
            lambda x: x,
            lambda x: x / 255,
            lambda x: x.double() / 127.5 - 1,
            lambda x: x.permute(1, 2, 0).numpy(),
            lambda x: (Image.fromarray(x.permute(1, 2, 0).numpy()),),
            lambda x: {"image": x, "name": "kept"},
        ],
    )
    def test_every_usual_form_gives_the_same_batch(self, form):
        batch = self.adapt([form(x) for x in self.pixels]).train.batch(np.arange(10))
        torch.testing.assert_close(batch["image"], self.pixels / 127.5 - 1)

    def test_tensors_are_fitted_as_files_are(self):
        tensor = torch.cat([self.pixels[0] // 2 + 64, torch.full((1, 8, 8), 100).byte()])
        picture = Image.fromarray(tensor.permute(1, 2, 0).numpy())
        for settings in ({"size": "4x8", "channels": 1}, {"size": 4, "channels": 3}):
            one, other = (
                self.adapt([x], **settings).train.batch(np.arange(1)) for x in (tensor, picture)
            )
            torch.testing.assert_close(one, other, atol=0.02, rtol=0)

    def test_labels_may_be_numbers_or_names(self):
        dataset = TensorDataset(self.pixels, torch.tensor([10, 2] * 5))
        data = self.adapt(dataset)
        assert data.spec.classes == ("2", "10")
        assert data.train.batch(np.arange(2))["label"].tolist() == [1, 0]
        assert self.adapt(list(zip(self.pixels, "ab" * 5, strict=True))).spec.classes == ("a", "b")
        named = TensorDataset(self.pixels, torch.tensor([1, 0] * 5))
        named.classes = ["owl", "bat"]
        assert self.adapt(named).spec.classes == ("owl", "bat")

    @pytest.mark.parametrize(
        ("dataset", "message"),
        [
            (torch.zeros(2, 99, 128, 128), "at most 64 channels"),
            (["text"], "gave str as an image"),
            ([{"pixels": 0}], 'must be "image"'),
            (TensorDataset(torch.zeros(0)), "is empty"),
            (ChainDataset([]), "could not resume"),
        ],
    )
    def test_what_cannot_be_used_is_refused(self, dataset, message):
        with pytest.raises(UserError, match=message):
            self.adapt(dataset)


def test_a_postscript_file_is_never_handed_to_an_interpreter():
    Image.new("L", (8, 8)).save(buffer := io.BytesIO(), "EPS")
    with pytest.raises(Unreadable, match="a vector drawing"):
        decoding.load(buffer.getvalue())


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8_train(cli, shapes, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    (data / "red").rename(data / os.fsdecode(b"caf\xe9"))
    assert cli("train", "gan", data, "--out", tmp_path / "run", *words(ONE_STEP)).status == 0
    assert impasto.info(tmp_path / "run")["classes"] == ["blue", r"caf\xe9"]


def test_a_cache_that_is_unused_for_a_month_makes_room(tmp_path, cache):
    used, unused = (opened(tree(tmp_path / name, "a.png")).path for name in ("used", "unused"))
    for path in (used, unused):
        os.utime(path, (0, 0))
    opened(tmp_path / "used")
    opened(tree(tmp_path / "new", "a.png"))
    assert (used.exists(), unused.exists()) == (True, False)
