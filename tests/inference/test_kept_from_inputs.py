"""A result keeps what its input had: its size, its detail, its alpha and its depth."""

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support.pictures import write_noise
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.inference.results.originals import likeness, with_alpha
from impasto.io.writing.pictures import save_deep_png

QUICKLY = {"steps": 2, "repeats": 1}


def pixels(path):
    with Image.open(path) as picture:
        return np.array(picture)


def saved(array, path):
    Image.fromarray(array).save(path)
    return path


@pytest.fixture(scope="module")
def model(trained):
    return impasto.load(trained["diffusion"])


@pytest.fixture(scope="module")
def coder(shapes, tmp_path_factory):
    run = tmp_path_factory.mktemp("coder")
    return impasto.load(train_tiny("vqvae", shapes, run, {"train.steps": 1}))


@pytest.fixture
def sprite(tmp_path):
    """24x40, fading in from a clear left edge."""
    colours = np.random.default_rng(0).integers(0, 256, (24, 40, 3), np.uint8)
    alpha = np.tile(np.linspace(-100, 400, 40).clip(0, 255).astype(np.uint8), (24, 1))
    return saved(np.dstack([colours, alpha]), tmp_path / "sprite.png")


def mask_of(size, path, rows=slice(None), columns=slice(None)):
    mask = np.zeros(size, np.uint8)
    mask[rows, columns] = 255
    return saved(mask, path)


class TestVariations:
    def test_at_strength_0_each_picture_comes_back_whole(self, model, tmp_path):
        sizes = (30, 45), (50, 20)
        files = [write_noise(tmp_path / "in" / f"{n}.png", size) for n, size in enumerate(sizes)]
        paths = impasto.sample(
            model, out=tmp_path / "out", n=3, first=1, image=tmp_path / "in", strength=0
        )
        for path, file in zip(paths, [files[1], files[0], files[1]], strict=True):
            assert np.abs(pixels(path).astype(int) - pixels(file)).max() <= 1

    def test_they_keep_the_alpha(self, model, sprite, tmp_path):
        (path,) = impasto.sample(model, out=tmp_path / "out", n=1, image=sprite)
        assert np.array_equal(pixels(path)[:, :, 3], pixels(sprite)[:, :, 3])
        assert not np.array_equal(pixels(path)[:, -4:], pixels(sprite)[:, -4:])

    def test_a_small_sketch_is_enlarged_in_its_own_shape(self, model, tmp_path):
        sketch = Image.new("RGB", (4, 2), "red")
        (path,) = impasto.sample(model, out=tmp_path, n=1, image=sketch)
        assert pixels(path).shape == (4, 8, 3)

    def test_detail_stays_only_where_the_picture_is_still_alike(self):
        small = torch.zeros(1, 3, 8, 8)
        drawn = small.index_fill(3, torch.arange(4, 8), 0.5)
        share = likeness(drawn, small)[0, 0]
        assert (share[:, :3].min(), round(float(share[:, 5:].max()), 2)) == (1, 0)


def test_a_transparent_animation_keeps_the_alpha_of_each_frame(model, coder, tmp_path):
    frames = np.full((2, 8, 8, 4), 255, np.uint8)
    frames[0, :3, :, 3] = frames[1, :, :2, 3] = 0
    first, second = map(Image.fromarray, frames)
    first.save(file := tmp_path / "moving.png", save_all=True, append_images=[second])
    mask = mask_of((8, 8), tmp_path / "mask.png", slice(6, 8), slice(6, 8))
    (rebuilt,) = impasto.reconstruct(coder, file, out=tmp_path / "a")
    (redone,) = impasto.inpaint(model, file, mask=mask, out=tmp_path / "b", **QUICKLY)
    varied = impasto.sample(model, image=file, n=2, out=tmp_path / "c")
    for result in (tifffile.imread(rebuilt), tifffile.imread(redone), list(map(pixels, varied))):
        assert np.array_equal(np.array(result)[..., 3], frames[..., 3])


@pytest.mark.parametrize("background", ["white", "black"])
def test_lifting_a_picture_off_its_background_leaves_no_fringe(background):
    colours, alpha = torch.rand(1, 3, 4, 4), 0.1 + 0.9 * torch.rand(1, 1, 4, 4)
    seen = alpha * colours + (1 - alpha) * float(background == "white")
    torch.testing.assert_close(with_alpha(seen, alpha, background), torch.cat([colours, alpha], 1))


class TestReconstructions:
    def test_they_keep_the_alpha(self, coder, sprite, tmp_path):
        (path,) = impasto.reconstruct(coder, sprite, out=tmp_path / "out")
        assert np.array_equal(pixels(path)[:, :, 3], pixels(sprite)[:, :, 3])
        (path,) = impasto.reconstruct(coder, sprite, out=tmp_path / "small", resize=True)
        assert pixels(path).shape == (8, 8, 4)

    def test_they_keep_every_slice_and_the_calibration(self, coder, tmp_path):
        stack = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
        metadata = {"axes": "ZYXS", "spacing": 3.0, "unit": "um"}
        tifffile.imwrite(
            tmp_path / "a.tif", stack, imagej=True, resolution=(2, 2), metadata=metadata
        )
        for resize, side in ((False, 16), (True, 8)):
            out = tmp_path / str(side)
            (path,) = impasto.reconstruct(coder, tmp_path / "a.tif", out=out, resize=resize)
            with tifffile.TiffFile(path) as file:
                assert file.series[0].shape == (3, side, side, 3)
                assert file.imagej_metadata["spacing"] == 3
                assert file.pages[0].resolution == pytest.approx((side / 8, side / 8))


class TestMeasurements:
    @pytest.fixture(scope="class")
    @classmethod
    def scans(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("scans")
        for number in range(4):
            cls.write(folder / f"{number}.tif", (16, 16), per_micron=2)
        return folder

    @pytest.fixture(scope="class")
    @classmethod
    def run(cls, scans, tmp_path_factory):
        return train_tiny("diffusion", scans, tmp_path_factory.mktemp("run"), {"train.steps": 1})

    @staticmethod
    def write(path, size, per_micron):
        counts = np.random.default_rng(0).integers(100, 900, size).astype(np.uint16)
        resolution, metadata = (per_micron, per_micron), {"unit": "um"}
        tifffile.imwrite(path, counts, imagej=True, resolution=resolution, metadata=metadata)
        return counts

    @staticmethod
    def read(path):
        with tifffile.TiffFile(path) as file:
            assert file.imagej_metadata["unit"] in ("um", "micron", "µm")
            return file.asarray(), file.pages[0].resolution[0]

    def test_variations_and_inpainting_have_their_inputs_pixel_size(self, run, tmp_path):
        counts = self.write(scan := tmp_path / "scan.tif", (24, 40), per_micron=5)
        (varied,) = impasto.sample(run, out=tmp_path / "a", n=1, image=scan, strength=0)
        found, per_micron = self.read(varied)
        assert (found.dtype, per_micron) == (np.uint16, pytest.approx(5))
        assert np.abs(found.astype(int) - counts).max() <= 1
        mask = mask_of((24, 40), tmp_path / "mask.png", slice(4))
        (redone,) = impasto.inpaint(run, scan, mask=mask, out=tmp_path / "b", **QUICKLY)
        found, per_micron = self.read(redone)
        assert (np.array_equal(found[4:], counts[4:]), per_micron) == (True, pytest.approx(5))

    def test_upscaled_samples_have_smaller_pixels(self, run, scans, tmp_path):
        settings = {"train.steps": 1, "data.input": "shrunk2"}
        upscaler = impasto.train("pix2pix", scans, out=tmp_path / "up", settings=settings)
        (path,) = impasto.sample(run, out=tmp_path / "out", n=1, upscale=upscaler)
        found, per_micron = self.read(path)
        assert (found.shape, per_micron) == ((32, 32), pytest.approx(4))

    def test_a_16_bit_png_keeps_its_alpha(self, tmp_path):
        for number in range(4):
            save_deep_png(torch.rand(1, 8, 8), tmp_path / "data" / f"{number}.png")
        run = train_tiny("vqvae", tmp_path / "data", tmp_path / "run", {"train.steps": 1})
        grey, alpha = torch.rand(1, 8, 8), torch.linspace(0, 1, 8).expand(1, 8, 8)
        save_deep_png(torch.cat([grey, grey, grey, alpha]), tmp_path / "a.png")
        (path,) = impasto.reconstruct(run, tmp_path / "a.png", out=tmp_path / "out")
        assert np.array_equal(pixels(path)[:, :, 3], pixels(tmp_path / "a.png")[:, :, 3])


class TestInpainting:
    @pytest.mark.parametrize("size", [(40, 24), (24, 24), (24, 41), (12, 22), (1, 2)])
    def test_a_mask_of_another_shape_is_refused(self, model, sprite, tmp_path, size):
        mask = mask_of(size, tmp_path / "mask.png")
        with pytest.raises(UserError, match=f"{size[0]}x{size[1]}.* 24x40"):
            impasto.inpaint(model, sprite, mask=mask, out=tmp_path / "out")
        assert not (tmp_path / "out").exists()

    @pytest.mark.parametrize("size", [(12, 20), (10, 17), (48, 80)])
    def test_a_scaled_mask_serves(self, model, sprite, tmp_path, size):
        mask = mask_of(size, tmp_path / "mask.png", rows=slice(size[0] // 2))
        (path,) = impasto.inpaint(model, sprite, mask=mask, out=tmp_path / "out", **QUICKLY)
        assert np.array_equal(pixels(path)[12:], pixels(sprite)[12:])
        assert np.array_equal(pixels(path)[:, :, 3], pixels(sprite)[:, :, 3])
        assert (pixels(path) != pixels(sprite))[:12, -8:].any(2).all()

    def test_an_erased_part_is_filled(self, model, tmp_path):
        photo = np.full((24, 40, 4), 255, np.uint8)
        photo[8:12, 8:12] = 0
        mask = mask_of((24, 40), tmp_path / "mask.png", slice(4, 16), slice(4, 16))
        erased = saved(photo, tmp_path / "erased.png")
        (path,) = impasto.inpaint(model, erased, mask=mask, out=tmp_path / "out", **QUICKLY)
        assert pixels(path)[:, :, 3].min() == 255

    def test_white_with_a_clear_hole_is_ambiguous(self, model, sprite, tmp_path):
        mask = np.full((24, 40, 4), 255, np.uint8)
        mask[8:12, 8:12] = 0
        with pytest.raises(UserError, match="unclear whether the white"):
            impasto.inpaint(model, sprite, mask=saved(mask, tmp_path / "m.png"), out=tmp_path / "o")

    def test_a_grey_model_leaves_no_grey_patch_in_colour(self, shapes, sprite, tmp_path):
        settings = {"train.steps": 1, "data.channels": 1}
        run = train_tiny("diffusion", shapes, tmp_path / "run", settings)
        options = {"mask": mask_of((24, 40), tmp_path / "mask.png", slice(4)), **QUICKLY}
        with pytest.raises(UserError, match=r"data\.channels=3"):
            impasto.inpaint(run, sprite, out=tmp_path / "out", **options)
        Image.open(sprite).convert("L").convert("RGB").save(sprite)
        assert impasto.inpaint(run, sprite, out=tmp_path / "out", **options)
