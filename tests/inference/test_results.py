"""What the commands write: as it is made, never among stale files, and of what was meant."""

import json
import shutil
import weakref

import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise, write_shapes
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.io.writing.pictures import save_result


def pixels(path):
    with Image.open(path) as picture:
        return np.array(picture)


def test_samples_are_written_batch_by_batch_and_none_is_held(trained, tmp_path, monkeypatch):
    model, seen = impasto.load(trained["gan"]), []
    whole, draw = model.sample(9), model.draw_from

    def watched(*arguments, **options):
        seen.append(len(list(tmp_path.glob("0*.png"))))
        return draw(*arguments, **options)

    monkeypatch.setattr(model, "at_once", lambda pixels: 3)
    monkeypatch.setattr(model, "draw_from", watched)
    paths = impasto.sample(model, out=tmp_path, n=9)
    assert seen == [0, 3, 6]
    written = torch.from_numpy(np.stack(list(map(pixels, paths)))).permute(0, 3, 1, 2) / 255
    torch.testing.assert_close(written, whole, atol=1 / 255, rtol=0)
    batches = []
    assert not len(model.sample(9, on_batch=lambda batch: batches.append(weakref.ref(batch))))
    assert [batch() for batch in batches] == [None] * 3


def test_overwriting_leaves_only_the_new_samples_and_the_users_own_files(trained, tmp_path):
    impasto.sample(trained["gan"], out=tmp_path, n=8)
    (tmp_path / "0005.png").rename(tmp_path / "favourite.png")
    impasto.sample(trained["gan"], out=tmp_path, n=2, overwrite=True)
    assert {path.stem for path in tmp_path.glob("*.png")} == {"0000", "0001", "favourite", "grid"}


def test_numbered_pictures_that_are_no_samples_are_never_removed(trained, tmp_path):
    own = write_noise(tmp_path / "0007.png")
    write_noise(tmp_path / "0000.png")
    (sound := tmp_path / "0000.wav").write_text("mine")
    impasto.sample(trained["gan"], out=tmp_path, n=1, overwrite=True)
    assert sound.exists()
    for count in (3, 2):
        impasto.sample(trained["gan"], out=tmp_path, n=count, overwrite=True)
    assert own.exists()


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        (["sample", "--out", "out", "-n", 10**9], "1,000,000"),
        (["walk", "--out", "out.gif", "--frames", 10**8], "10,000"),
        (["eval", ".", "-n", 10**9], "100,000"),
    ],
)
def test_a_count_far_beyond_use_is_refused(cli, trained, words, limit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli(words[0], trained["gan"], *words[1:])
    assert (outcome.status, limit in outcome.err, list(tmp_path.iterdir())) == (2, True, [])


def test_results_inside_the_data_are_no_new_class(cli, tokenizer, tmp_path):
    data = write_shapes(tmp_path / "data", per_class=2)
    impasto.reconstruct(tokenizer, data / "red", out=data / "rebuilt")
    found = json.loads(cli("check", data, "--json").out)
    assert list(found["classes"]) == ["blue", "red"]
    assert "rebuilt" in found["skipped"][0]["path"]


def test_eval_replaces_no_sheet_unasked_and_ignores_no_seed(cli, trained, shapes, tmp_path):
    (sheet := tmp_path / "neighbours.png").write_text("mine")
    words = "eval", trained["gan"] / "model", shapes, "--metrics", "copies", "--out", tmp_path
    assert (cli(*words).status, sheet.read_text()) == (2, "mine")
    assert "--seed" in cli("eval", shapes / "red", shapes / "blue", "--seed", 1).err


class TestMasks:
    PHOTO = np.tile(np.linspace(0, 255, 32).astype(np.uint8)[None, :, None], (32, 1, 3))
    HOLE = np.pad(np.ones((8, 8), bool), ((8, 16), (2, 22)))

    def changed(self, run, folder, mask):
        Image.fromarray(self.PHOTO).save(folder / "photo.png")
        Image.fromarray(mask).save(folder / "mask.png")
        files = {"input": folder / "photo.png", "mask": folder / "mask.png", "out": folder / "out"}
        (result,) = impasto.inpaint(run, **files, steps=2, repeats=1)
        return (pixels(result) != self.PHOTO).any(2)

    @pytest.mark.parametrize("form", ["erased", "white on black", "white on nothing"])
    def test_only_the_marked_part_changes(self, trained, tmp_path, form):
        paint = 255 * self.HOLE.astype(np.uint8)
        mask = {
            "erased": np.dstack([self.PHOTO, ~paint]),
            "white on black": paint,
            "white on nothing": np.dstack([paint] * 4),
        }[form]
        assert np.array_equal(self.changed(trained["diffusion"], tmp_path, mask), self.HOLE)

    def test_a_photograph_without_a_hole_is_no_mask(self, trained, tmp_path):
        grain = np.random.default_rng(0).integers(0, 24, (32, 32, 1), np.uint8)
        with pytest.raises(UserError, match="no hole"):
            self.changed(trained["diffusion"], tmp_path, self.PHOTO // 2 + grain)

    def test_a_smooth_ramp_is_a_mask_of_strengths(self, trained, tmp_path):
        changed = self.changed(trained["diffusion"], tmp_path, self.PHOTO)
        assert not changed[:, 0].any()
        assert changed[:, -8:].all()


@pytest.mark.parametrize("reverse", [False, True])
def test_joined_pairs_are_translated_from_their_input_half(tmp_path, reverse):
    for number in range(2):
        pair = write_noise(tmp_path / "pairs" / f"{number}.png", (8, 12))
    Image.fromarray(np.hsplit(pixels(pair), 2)[reverse]).save(tmp_path / "half.png")
    settings = {"train.steps": 1, "data.reverse": reverse, "data.size": 8}
    settings["data.layout"] = "side_by_side"
    run = train_tiny("pix2pix", pair.parent, tmp_path / "run", settings)
    (half,) = impasto.translate(run, tmp_path / "half.png", out=tmp_path / "half")
    with pytest.raises(UserError, match="may or may not"):  # noise has no seam to tell by
        impasto.translate(run, pair, out=tmp_path / "joined")
    (joined,) = impasto.translate(run, pair, out=tmp_path / "joined", half=True)
    assert np.array_equal(pixels(joined), pixels(half))
    (whole,) = impasto.translate(run, pair, out=tmp_path / "whole", whole=True)
    assert pixels(whole).shape[:2] == (8, 12)


def test_a_batch_size_in_quotes_is_a_number(shapes, tmp_path):
    (tmp_path / "a.yaml").write_text('recipe: gan\ntrain: {batch_size: "4", steps: 1}')
    run = impasto.train(tmp_path / "a.yaml", shapes, out=tmp_path / "run")
    assert run.metrics()[0]["epoch"] == pytest.approx(4 / 19, abs=0.02)


def test_the_next_command_can_be_pasted(cli, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, typed in {"-x": "./-x", "赤い\u3000花": "'赤い\u3000花'"}.items():
        shutil.copytree(trained["gan"], name)
        assert f"impasto sample {typed} " in cli("resume", f"./{name}").err


def test_a_domain_may_be_our_own_results(tmp_path):
    for number in range(2):
        write_noise(tmp_path / "data" / "A" / f"{number}.png", (8, 16))
        save_result(torch.rand(3, 8, 16), tmp_path / "data" / "B" / f"{number}.png")
    found = impasto.check(tmp_path / "data", recipe="pix2pix")["domains"]
    assert (found["layout"], found["pairs"]) == ("matched", 2)


def test_check_reads_as_a_recipes_file_says(shapes, tmp_path):
    (tmp_path / "a.yaml").write_text("recipe: gan\ndata: {size: 4, channels: 1}")
    found = impasto.check(shapes, recipe=tmp_path / "a.yaml")["read_as"]
    assert (found["height"], found["channels"]) == (4, 1)
