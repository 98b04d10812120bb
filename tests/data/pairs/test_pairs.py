"""Data of two domains: layouts, pairs, and what a batch holds."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise
from support.runs import assert_same_bits, stopped_at
from support.tiny import TINY, train_tiny

import impasto
from impasto.core.batches import data_order
from impasto.engine.trainer import Trainer


def write_levels(folder, levels, suffix=".png", mode="L", name="{}"):
    """Flat pictures, each named after its grey level."""
    folder.mkdir(parents=True)
    for level in levels:
        Image.new("L", (8, 8), level).convert(mode).save(folder / f"{name.format(level)}{suffix}")


def opened(recipe, data, out, settings=()):
    """The spec, and the training and held-out data, that a run gets."""
    with mock.patch("impasto.training.execution.Trainer", side_effect=Trainer) as spy:
        train_tiny(recipe, data, out, {"train.steps": 1, "data.margin": 0} | dict(settings))
    return spy.call_args.args[0].spec, spy.call_args.args[1], spy.call_args.kwargs["validation"]


def levels(data, count=None):
    order = data_order(0, len(data), range(count)) if count else (np.arange(len(data)),)
    batch = data.batch(*order)
    return [((batch[key].mean((1, 2, 3)) + 1) * 127.5).round().int().tolist() for key in "ab"]


@pytest.mark.slow(but=["{}{}", "{1}/{0}"])
@pytest.mark.parametrize("pattern", ["{}{}", "{}_{}", "{}/{}", "{1}/{0}", "set/{}{}"])
def test_unpaired_folders_of_unequal_size(tmp_path, pattern):
    sets = {"trainA": range(5), "trainB": range(100, 112), "testA": [50, 51], "testB": [7, 8, 9]}
    for key, numbers in sets.items():
        write_levels(tmp_path / "data" / pattern.format(key[:-1], key[-1]), numbers)
    spec, train, held_out = opened("cyclegan", tmp_path / "data", tmp_path / "run")
    assert not spec.domains.paired
    trained, validated = levels(train, len(train))[1], set(levels(held_out)[1])
    assert sorted([*trained, *validated]) == list(sets["trainB"])
    assert len(set(zip(*levels(train, 1000), strict=True))) == 5 * len(trained)
    assert set(levels(held_out)[0]) <= set(sets["trainA"])
    for name in ("a_to_b", "b_to_a", "batch-a_to_b"):  # with fewer than ten held out
        assert (tmp_path / "run" / "previews" / f"{name}-00000001.png").exists()


def test_pairs_match_by_name_and_a_file_without_a_partner_is_named(tmp_path, capsys, cli):
    write_levels(tmp_path / "data" / "A", range(21), name="{}_A")
    write_levels(tmp_path / "data" / "B", range(1, 23), ".bmp", "RGB", name="{}_B")
    (tmp_path / "data" / "B" / "5_B.bmp").write_bytes(b"")
    spec, train, held_out = opened("pix2pix", tmp_path / "data", tmp_path / "run")
    told = capsys.readouterr().err
    assert (spec.channels, spec.domains.channels_b, len(train) + len(held_out)) == (1, 3, 19)
    for a, b in (levels(train, 50), levels(held_out)):
        assert a == b
    assert not set(levels(train)[0]) & set(levels(held_out)[0])
    report = json.loads(cli("check", tmp_path / "data", "--json").out)
    assert report["domains"]["pairs"] == 19
    assert len(report["skipped"]) == 5
    for name in ("0_A.png: has no partner", "22_B.bmp: has no", "5_A.png: has no", "5_B.bmp: the"):
        assert name in told
        assert name in cli("check", tmp_path / "data").out


@pytest.mark.parametrize("reverse", [False, True])
def test_the_halves_of_a_file_get_one_crop_and_one_flip(tmp_path, reverse):
    for index in range(3):
        path = write_noise(tmp_path / "data" / f"{index}.png", (12, 12))
        left = np.asarray(Image.open(path)) // 2
        Image.fromarray(np.hstack([left, left + 51])).save(path)
    settings = {"data.size": 8, "data.margin": 4, "data.flip": True, "data.reverse": reverse}
    _, train, _ = opened("pix2pix", tmp_path / "data", tmp_path / "run", settings)
    batch = train.batch(*data_order(0, 3, range(60)))
    difference = batch["b"] - batch["a"]
    torch.testing.assert_close(difference, torch.full_like(difference, -0.4 if reverse else 0.4))
    assert len(batch["a"].unique(dim=0)) > 25


def test_paired_data_serves_an_unpaired_method_which_sees_no_pairs(tmp_path):
    for domain in "AB":
        write_levels(tmp_path / "data" / domain, range(40))
    _, train, held_out = opened("cut", tmp_path / "data", tmp_path / "run")
    assert sum(a == b for a, b in zip(*levels(train, 100), strict=True)) < 15
    assert levels(held_out)[0] == levels(held_out)[1]
    assert "validation/l1" in impasto.Run(tmp_path / "run").metrics()[-1]


def test_unpaired_data_is_refused_for_a_paired_method_even_if_both_are_numbered(tmp_path):
    write_levels(tmp_path / "data" / "trainA", range(9))
    write_levels(tmp_path / "data" / "trainB", range(10))
    with pytest.raises(impasto.UserError, match=r"needs pairs.*1 of 19.*9\.png.*Use cyclegan"):
        train_tiny("pix2pix", tmp_path / "data", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    settings = {"data.layout": "matched", "train.steps": 1}
    assert train_tiny("pix2pix", tmp_path / "data", tmp_path / "run", settings)


def test_two_folders_are_the_domains_whatever_they_hold_unless_that_is_unclear(tmp_path):
    for font, level in {"serif": 10, "sans": 20}.items():
        for letter in "abc":
            write_levels(tmp_path / font / letter, [level], name="glyph")
        write_noise(tmp_path / "wide" / font / "0.png", (8, 16))
    _, train, _ = opened("pix2pix", [tmp_path / "serif", tmp_path / "sans"], tmp_path / "run")
    assert levels(train) == [[10] * 3, [20] * 3]
    assert impasto.check(tmp_path / "serif")["domains"] is None
    with pytest.raises(impasto.UserError, match="wide enough to be pairs"):
        train_tiny("pix2pix", list((tmp_path / "wide").iterdir()), tmp_path / "other")


def test_ordinary_pictures_are_not_halved_unasked(shapes, tmp_path):
    with pytest.raises(impasto.UserError, match="needs two kinds of picture"):
        impasto.train("cyclegan", shapes, out=tmp_path, settings=TINY["cyclegan"])
    settings = TINY["cyclegan"] | {"train.steps": 1, "data.layout": "side_by_side", "data.size": 8}
    assert impasto.train("cyclegan", shapes, out=tmp_path, settings=settings).step == 1
    with pytest.raises(impasto.UserError, match=r"no setting data\.reverse"):
        train_tiny("gan", shapes, tmp_path / "gan", {"data.reverse": True})


@pytest.mark.slow(but=["cyclegan"])
@pytest.mark.parametrize("recipe", ["cyclegan", "cut", "ugatit", "munit"])
def test_the_domains_may_differ_in_channels(tmp_path, recipe):
    write_noise(tmp_path / "data" / "trainA" / "a.png", mode="L")
    write_noise(tmp_path / "data" / "trainB" / "b.png", mode="RGBA")
    model = impasto.load(
        train_tiny(recipe, tmp_path / "data", tmp_path / "run", {"train.steps": 2})
    )
    assert model.translate(torch.rand(1, 1, 8, 8)).shape == (1, 4, 8, 8)
    if recipe != "cut":
        assert model.translate(torch.rand(1, 4, 8, 8), reverse=True).shape == (1, 1, 8, 8)


@pytest.mark.slow(but=["pix2pix"])
@pytest.mark.parametrize("recipe", ["pix2pix", "cyclegan"])
def test_a_run_resumes_from_moved_data_without_its_cache(tmp_path, cache, capsys, recipe):
    for domain in "AB":
        for index in range(10):
            write_noise(
                tmp_path / "data" / domain / f"{index}.png", mode="RGB" if domain > "A" else "L"
            )
    settings = {"data.reverse": True, "train.steps": 4}
    straight = train_tiny(recipe, tmp_path / "data", tmp_path / "straight", settings)
    with stopped_at(2):
        train_tiny(recipe, tmp_path / "data", tmp_path / "run", settings)
    shutil.rmtree(cache)
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    assert_same_bits(straight, impasto.resume(tmp_path / "run", data=moved))
    assert "Warning" not in capsys.readouterr().err


def test_inputs_are_made_from_neither_masks_nor_files_that_a_table_holds_out(tmp_path, cache):
    write_levels(tmp_path / "data", range(4))
    write_noise(tmp_path / "data" / "0-masklabel.png", (8, 8))
    rows = "".join(f"{n}.png,{'test' if n == 3 else 'train'}\n" for n in range(4))
    (tmp_path / "data" / "metadata.csv").write_text(f"file_name,split\n{rows}")
    _, train, _ = opened("pix2pix", tmp_path / "data", tmp_path / "run", {"data.input": "edges"})
    assert levels(train)[1] == [0, 1, 2]
    shutil.rmtree(cache)
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    assert impasto.resume(tmp_path / "run", data=moved, settings={"train.steps": 2}).step == 2


class Doubles(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        image = torch.rand(1, 8, 8)
        return {"A": image, "B": image.expand(3, -1, -1)} if index % 2 else (image, image)


def test_a_pytorch_dataset_keeps_its_random_pairs_together(tmp_path):
    spec, train, held_out = opened("pix2pix", Doubles(), tmp_path / "run")
    batch = train.batch(*data_order(0, len(train), range(8)))
    assert (spec.channels, spec.domains.channels_b, len(held_out)) == (1, 3, 1)
    assert torch.equal(batch["a"].expand_as(batch["b"]), batch["b"])
    with pytest.raises(impasto.UserError, match="two images"):
        train_tiny("cut", [torch.rand(3, 8, 8)] * 3, tmp_path / "other")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layout", "a", "pairs"),
    [
        ("daisy2sunflower64", "unpaired", {"train": 563, "test": 70}, 0),
        ("facades64", "side_by_side", {"train": 400, "test": 100}, 500),
    ],
)
def test_check_knows_the_usual_datasets(shared_data, name, layout, a, pairs):
    report = impasto.check(shared_data(name))
    assert [report["domains"][key] for key in ("layout", "a", "pairs")] == [layout, a, pairs]
    assert not report["classes"]
