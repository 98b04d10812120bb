"""Files of any channels, type and range: read whole, normalised, and written back alike."""

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, strategies as st
from PIL import Image
from support.tiny import train_tiny

import impasto
from impasto import UserError
from impasto.core.measurements import FileForm, Values
from impasto.core.values import normalized, restored
from impasto.data.images.kind import Images
from impasto.data.kind import DataRequest
from impasto.data.pixels.inputs import Inputs
from impasto.data.pixels.settings import ImageSettings
from impasto.io.writing.saving import Saver
from impasto.training.tokenized import tokenized

BRIEF = {"train.steps": 1}


def counts(shape, dtype="u2", seed=0):
    low, high = {"u1": (3, 90), "i2": (-900, 2000), "u4": (10**5, 10**6)}.get(dtype, (100, 3000))
    return np.random.default_rng(seed).uniform(low, high, shape).astype(dtype)


def imagej(axes, **more):
    return {"imagej": True, "metadata": {"axes": axes, "unit": "um"}, "resolution": (4, 2), **more}


def ome(axes):
    sizes = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}
    return {"ome": True, "metadata": {"axes": axes, **sizes}, "photometric": "minisblack"}


GREY = {"photometric": "minisblack"}
# Each has a shape, a type, how tifffile writes it, and the slices and channels that it holds.
FORMS = {
    "grey": ((8, 6), "u2", {}, 1, 1),
    "imagej channels": ((2, 8, 6), "u2", imagej("CYX"), 1, 2),
    "imagej hyperstack": ((2, 3, 4, 8, 6), "f4", imagej("TZCYX"), 6, 4),
    "imagej bytes": ((5, 8, 6), "u1", imagej("ZYX"), 5, 1),
    "big-endian": ((3, 8, 6), "u2", imagej("CYX", byteorder=">"), 1, 3),
    "ome": ((3, 16, 8, 6), "i2", ome("ZCYX"), 3, 16),
    "interleaved": ((8, 6, 5), "u4", GREY | {"planarconfig": "contig"}, 1, 5),
    "planar": ((7, 8, 6), "f4", GREY | {"planarconfig": "separate"}, 1, 7),
    "rgb": ((8, 6, 3), "u2", {"photometric": "rgb"}, 1, 3),
    "npy": ((8, 6, 2), "f4", None, 1, 2),
    "npy planes": ((3, 8, 6), "i2", None, 1, 3),
}


def write(folder, form, files=2):
    shape, dtype, options, *_ = FORMS[form]
    folder.mkdir(exist_ok=True)
    for number in range(files):
        if options is None:
            np.save(folder / f"{number}.npy", counts(shape, dtype, number))
        else:
            tifffile.imwrite(folder / f"{number}.tif", counts(shape, dtype, number), **options)
    return folder


def opened(source, **settings):
    roots, dataset = ((), source) if isinstance(source, list) else ((str(source),), None)
    request = DataRequest(roots, ImageSettings(**settings), dataset)
    data = Images.prepare(request)
    return data, data.open(request)


def own_units(data, rows):
    values = data.spec.values
    return restored(data.train.batch(np.array(rows))["image"], values) * values.white


@pytest.mark.parametrize("form", FORMS)
def test_a_file_comes_back_as_it_was(form, tmp_path):
    shape, dtype, options, slices, channels = FORMS[form]
    data = opened(write(tmp_path / "data", form))[1]
    assert (len(data.train), data.spec.shape) == (2 * slices, (channels, 8, 6))
    batch = data.train.batch(np.arange(2 * slices))["image"]
    torch.testing.assert_close(batch.amax((0, 2, 3)), torch.ones(channels))
    torch.testing.assert_close(batch.amin((0, 2, 3)), -torch.ones(channels))

    values = data.spec.values
    (_, scan), _ = Inputs(tmp_path / "data", values).each()
    path = Saver(values).save(restored(batch[:slices], values), tmp_path / "0", source=scan.header)
    written = np.load(path) if options is None else tifffile.imread(path)
    assert written.dtype == dtype
    np.testing.assert_allclose(written, counts(shape, dtype), rtol=1e-5)
    if options is not None:
        with tifffile.TiffFile(path) as ours, tifffile.TiffFile(tmp_path / "data/0.tif") as theirs:
            assert ours.series[0].axes == theirs.series[0].axes
            assert (ours.is_imagej, ours.is_ome) == (theirs.is_imagej, theirs.is_ome)
        ((_, again),) = Inputs(path, values).each()
        is_calibrated = "metadata" in options
        assert again.header.file.pixel_size == ((0.5, 0.25) if is_calibrated else None)
        assert again.header.file.unit == "um" * is_calibrated


@given(st.floats(-1e4, 1e4), st.floats(1, 1e4), st.floats(0, 1e3), st.booleans())
def test_normalising_keeps_order_and_can_be_undone(low, span, beyond, bounded):
    ends = {"low": [low], "high": [low + span], "least": [low], "most": [low + span * (1 + beyond)]}
    values = Values(**ends, bounded=bounded, file=FileForm(dtype="float32"))
    images = torch.linspace(low, values.most[0], 50, dtype=torch.float64).view(1, 1, 1, -1)
    x = normalized(images, values)
    assert (x.diff() > 0).all()
    assert not bounded or x.abs().max() < 1 + 1e-9
    torch.testing.assert_close(restored(x, values), images)


def test_a_rare_bright_value_is_kept_and_leaves_room_for_the_rest(tmp_path):
    picture = counts((64, 64))
    picture[3, 4] = 60_000
    tifffile.imwrite(tmp_path / "0.tif", picture)
    data = opened(tmp_path)[1]
    assert own_units(data, [0])[0, 0, 3, 4] == pytest.approx(60_000, rel=1e-4)
    assert data.train.batch(np.array([0]))["image"].std() > 0.25  # by the maximum it would be 0.03


def test_only_training_files_are_measured_and_slices_are_held_out_by_file(tmp_path):
    for number in range(10):
        stack = np.full((3, 8, 8), 100 * number, "u2") + counts((3, 8, 8)) % 50
        tifffile.imwrite(tmp_path / f"{number}.tif", stack, **imagej("ZYX"))
    data = opened(tmp_path, holdout=0.3)[1]
    assert not set(data.train.rows) & set(data.validation.rows)
    assert len(data.validation) == 3 * len(set(data.validation.rows))
    (tmp_path / "train").mkdir(), (tmp_path / "test").mkdir()
    for number in range(10):
        (tmp_path / f"{number}.tif").rename(
            tmp_path / ("train", "test")[number > 4] / f"{number}.tif"
        )
    assert opened(tmp_path)[1].spec.values.most[0] < 450


@pytest.mark.parametrize("size", ["auto", 4])
def test_stacks_give_the_same_batches_without_a_cache(size, tmp_path):
    folder, rows = write(tmp_path / "data", "imagej hyperstack"), np.array([11, 0, 7])
    cached, uncached = (opened(folder, cache=wish, size=size)[1] for wish in (True, False))
    assert torch.equal(cached.train.batch(rows)["image"], uncached.train.batch(rows)["image"])


def test_the_pages_of_a_tiff_are_slices_unless_they_are_named(tmp_path):
    tifffile.imwrite(tmp_path / "0.tif", counts((5, 8, 8)), photometric="minisblack")
    data = opened(tmp_path)[1]
    assert (len(data.train), data.spec.channels) == (5, 1)
    data = opened(tmp_path, axes="cyx")[1]
    assert (len(data.train), data.spec.channels) == (1, 5)


@pytest.mark.parametrize(
    "shape", [(12, 32, 32), (2, 32, 32), (17, 32, 32), (32, 32, 12), (3, 5, 32, 32)]
)
def test_an_array_of_slices_or_channels_is_refused_until_its_axes_are_named(shape, tmp_path):
    np.save(tmp_path / "0.npy", counts(shape))
    with pytest.raises(UserError, match=r"0\.npy.*data\.axes="):
        opened(tmp_path)
    axes = {(32, 32, 12): "YXZ", (3, 5, 32, 32): "CZYX"}.get(shape, "ZYX")
    data = opened(tmp_path, axes=axes)[1]
    assert len(data.train) == shape[axes.index("Z")]
    values = data.spec.values
    ((_, scan),) = Inputs(tmp_path, values).each()
    path = Saver(values).save(scan.tensor(), tmp_path / "out" / "0", source=scan.header)
    assert np.array_equal(np.load(path), counts(shape))


def test_a_models_channels_tell_the_axes_of_an_input(tmp_path):
    values = opened(write(tmp_path / "data", "grey"))[1].spec.values
    np.save(tmp_path / "new.npy", counts((12, 32, 32)))
    ((_, scan),) = Inputs(tmp_path / "new.npy", values).each()
    assert scan.frames.shape == (12, 32, 32, 1)


def test_a_strip_is_kept_whole_or_refused(tmp_path):
    np.save(tmp_path / "0.npy", counts((3, 1, 1024)))
    with pytest.raises(UserError, match=r"data\.size=4x1024 data\.fit=stretch"):
        opened(tmp_path)
    np.save(tmp_path / "0.npy", counts((3, 20, 400)))
    assert opened(tmp_path)[1].spec.shape == (3, 8, 160)


def test_floats_among_whole_numbers_are_counts_however_dim(tmp_path):
    picture = counts((8, 8))
    pictures = [picture, picture.astype("f4"), picture / picture.max() * 1.9]
    for number, stored in enumerate(pictures):
        tifffile.imwrite(tmp_path / f"{number}.tif", stored)
    np.testing.assert_allclose(own_units(opened(tmp_path)[1], [0, 1, 2])[:, 0], pictures, atol=0.05)


@pytest.mark.parametrize("other", [counts((8, 8)) / 1500, counts((8, 8), "u1") + 150])
def test_types_that_cannot_be_in_the_same_units_are_refused(other, tmp_path):
    tifffile.imwrite(tmp_path / "0.tif", counts((8, 8)))
    tifffile.imwrite(tmp_path / "1.tif", other, imagej=other.dtype == "u1")
    with pytest.raises(UserError, match=r"same units.*uint16 files reach 29\d\d \(0\.tif\)"):
        opened(tmp_path)


def test_a_stack_that_pillow_has_compressed_is_read(tmp_path):
    first, *rest = (Image.fromarray(plane) for plane in counts((3, 8, 8)))
    first.save(tmp_path / "0.tif", save_all=True, append_images=rest, compression="tiff_lzw")
    read = own_units(opened(tmp_path)[1], [0, 1, 2])[:, 0]
    np.testing.assert_allclose(read, counts((3, 8, 8)), rtol=1e-4)


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (np.full((8, 6, 2), np.nan, "f4"), "NaN"),
        (np.zeros((8, 6, 4), "f4"), "its channels are 4, where 2"),
        (np.zeros(8, "f4"), "no picture"),
        (np.array([[print] * 6] * 8), "no picture"),
    ],
)
def test_an_array_that_does_not_fit_is_named_and_skipped(array, reason, tmp_path):
    np.save(write(tmp_path, "npy") / "bad.npy", array)
    found, data = opened(tmp_path)
    ((path, why),) = found.skipped
    assert (path.endswith("bad.npy"), reason in why, len(data.train)) == (True, True, 2)


def test_arrays_beside_pictures_are_no_pictures_and_those_stay_as_they_are(tmp_path):
    (tmp_path / "features").mkdir()
    for name in ("0.npy", "features/0.npy"):
        np.save(tmp_path / name, np.zeros((8, 8), "f4"))
    Image.fromarray(picture := counts((8, 8), "u1")).save(tmp_path / "0.tif")
    data = opened(tmp_path)[1]
    assert (len(data.train), data.spec.values) == (1, None)
    np.testing.assert_allclose(
        data.train.batch(np.array([0]))["image"][0, 0], picture / 127.5 - 1, atol=1e-6
    )


@pytest.mark.parametrize("convert", [torch.from_numpy, lambda planes: planes.transpose(1, 2, 0)])
def test_a_dataset_is_measured_as_files_are(convert):
    arrays = [counts((5, 8, 6), "i2", seed) for seed in range(3)]
    data = opened([convert(array) for array in arrays])[1]
    np.testing.assert_allclose(own_units(data, [0, 1, 2]), arrays, atol=0.01)


@pytest.mark.slow(but=["diffusion-imagej channels", "vqvae-imagej hyperstack"])
@pytest.mark.parametrize("form", ["imagej channels", "imagej hyperstack", "npy"])
@pytest.mark.parametrize("recipe", ["diffusion", "gan", "vqvae", "autoencoder"])
def test_every_image_recipe_gives_what_its_data_was(recipe, form, tmp_path):
    folder, (shape, dtype, _, _, channels) = write(tmp_path / "data", form, 8), FORMS[form]
    run = train_tiny(recipe, folder, tmp_path / "run", BRIEF)
    model, read = impasto.load(run), np.load if form == "npy" else tifffile.imread
    if hasattr(model, "sample"):
        (path,) = impasto.sample(model, out=tmp_path / "out", n=1)
        drawn = model.sample(1)[0] * model.spec.values.white
        np.testing.assert_allclose(np.sort(read(path), None), np.sort(drawn, None), atol=0.51)
        assert read(path).size == channels * 48
    else:
        path, *_ = impasto.reconstruct(model, folder, out=tmp_path / "out")
        assert read(path).shape == shape
    assert read(path).dtype == dtype
    assert 99 <= read(path).min() < read(path).max() <= 3001
    with Image.open(max((run.path / "previews").glob("[sr]*"))) as preview:
        assert (preview.mode, np.median(preview) > 40) == ("RGB", True)


def test_sixteen_bit_samples_inpaint_and_take_other_formats(tmp_path):
    for number in range(2):
        Image.fromarray(counts((8, 8), seed=number)).save(tmp_path / f"{number}.png")
    model = impasto.load(train_tiny("diffusion", tmp_path, tmp_path / "run", BRIEF))
    (path,) = impasto.sample(model, out=tmp_path / "out", n=1)
    assert (path.suffix, np.array(Image.open(path)).dtype) == (".png", "u2")
    (tiff,) = impasto.sample(model, out=tmp_path / "out", n=1, format="tiff", overwrite=True)
    assert (tifffile.imread(tiff).dtype, path.exists()) == ("u2", False)
    (view,) = impasto.sample(model, out=tmp_path / "view", n=1, format="preview")
    assert 60 < np.array(Image.open(view)).mean() < 200

    mask = np.repeat([0, 255], 32).reshape(8, 8).astype("u1")
    Image.fromarray(mask).save(tmp_path / "mask.png")
    files = {"input": tmp_path / "0.png", "mask": tmp_path / "mask.png", "out": tmp_path / "redone"}
    redone = np.array(Image.open(impasto.inpaint(model, **files, steps=2, repeats=1)[0]))
    assert np.array_equal(redone[:4], counts((8, 8))[:4])
    assert 99 <= redone[4:].min() < redone[4:].max() <= 3001
    kept = model.sample(1, image=counts((8, 8)), strength=0)
    np.testing.assert_allclose(65_535 * kept[0, 0], counts((8, 8)), rtol=1e-4)


def test_a_model_on_a_tokenizer_keeps_its_scale(tmp_path):
    codes = train_tiny("vqvae", write(tmp_path / "data", "grey"), tmp_path / "codes", BRIEF)
    tifffile.imwrite(tmp_path / "data" / "bright.tif", 3 * counts((8, 6)))
    run = train_tiny("diffusion+latent", tmp_path / "data", tmp_path / "run", BRIEF, codes.path)
    assert impasto.load(run).spec.values == impasto.load(codes).spec.values


def test_what_a_png_cannot_hold_is_refused(tmp_path):
    values = opened(write(tmp_path, "planar"))[1].spec.values
    with pytest.raises(UserError, match="cannot hold 7 x float32"):
        Saver.of(values, "png")


def test_the_pixels_of_shrunk_pictures_are_larger(tmp_path):
    values = opened(write(tmp_path, "imagej channels"), size=4, fit="stretch")[1].spec.values
    assert values.file.pixel_size == (0.5 * 2, 0.25 * 1.5)


def test_each_slice_of_a_stack_has_its_own_cached_tokens(tmp_path):
    folder = write(tmp_path / "data", "imagej bytes")
    tokenizer = impasto.load(train_tiny("vqvae", folder, tmp_path / "codes", BRIEF))
    data, rows = opened(folder)[1], np.arange(10)
    expected = tokenizer.tokenize(tokenizer.padded(data.train.batch(rows)["image"]))
    assert torch.equal(tokenized(data, tokenizer).train.batch(rows)["tokens"][0], expected[0])
