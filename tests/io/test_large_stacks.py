"""Stacks are read and written a slice at a time, and a model of one channel takes each in turn."""

import tracemalloc

import numpy as np
import pytest
import tifffile
import torch
from support.microscopes import copied, counts, scans_in, write_czi, write_zarr

import impasto
from impasto import UserError
from impasto.data import scenes
from impasto.data.pixels import cache as caching, files, fitness, streams
from impasto.data.pixels.inputs import Inputs
from impasto.data.pixels.settings import DataSettings
from impasto.inference.results.jobs import ResultJob
from impasto.io.reading import headers, stacks
from impasto.models.translation.moments import Moments

pytestmark = pytest.mark.usefixtures("cache")

GREY = {"photometric": "minisblack"}
TINY = {"train.steps": 2, "train.batch_size": 2, "train.device": "cpu", "data.patch": 16}
TINY |= {"data.input": "shrunk2", "model.network": {"type": "restorer", "widths": [4]}}


def write_nifti(path, array):
    pytest.importorskip("nibabel").Nifti1Image(array.T, np.eye(4)).to_filename(path)


WRITERS = {
    "imagej.tif": lambda path, a: tifffile.imwrite(path, a, imagej=True, metadata={"axes": "ZYX"}),
    "one-page.tif": lambda path, a: tifffile.imwrite(path, a, truncate=True, byteorder=">", **GREY),
    "packed.tif": lambda path, a: tifffile.imwrite(path, a, compression="zlib", **GREY),
    "a.ome.tif": lambda path, a: tifffile.imwrite(path, a, metadata={"axes": "ZYX"}, **GREY),
    "a.npy": np.save,
    "a.nii.gz": write_nifti,
    "a.zarr": lambda path, a: write_zarr(path, a, chunks=(3, 128, 128)),
    "a.czi": lambda path, a: write_czi(path, [({"Z": z}, plane) for z, plane in enumerate(a)]),
}


@pytest.fixture
def small_pieces(monkeypatch):
    """Files of a few megabytes count as large."""
    monkeypatch.setattr(scenes, "MOST_BYTES_READ_WHOLE", 2**16)
    monkeypatch.setattr(streams, "_BYTES_AT_ONCE", 2**16)
    monkeypatch.setattr(fitness, "_MOST_LOOKED_AT", 2**12)
    monkeypatch.setattr("impasto.io.reading.content._PIECE_BYTES", 2**16)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model of one measured channel, which is trained on one file."""
    folder = tmp_path_factory.mktemp("stack")
    WRITERS["imagej.tif"](folder / "a.tif", counts(4, 32, 32))
    (folder / "b.tif").write_text("not named, so not read")
    return impasto.load(
        impasto.train("pix2pix", folder / "a.tif", out=folder / "run", settings=TINY)
    )


def peak_of(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", WRITERS)
def test_a_stack_over_the_limit_of_one_piece_is_translated_in_little_memory(
    tmp_path, monkeypatch, small_pieces, model, name
):
    array = counts(120, 128, 128)
    WRITERS[name](tmp_path / name, array)
    monkeypatch.setattr(headers, "MAX_BYTES", array.nbytes // 8)
    monkeypatch.setattr(type(model), "translate", lambda _, image, **options: image)
    monkeypatch.setattr(type(model), "translate_slices", lambda _, slices, *a, **o: iter(slices))
    copied(tmp_path / name, tmp_path / "warm")  # imports take memory too

    (result,), peak = peak_of(lambda: impasto.translate(model, tmp_path / name, out=tmp_path / "o"))
    assert peak < array.nbytes * 0.75  # as floats, it would take twice its bytes
    (scan,) = scans_in(result).values()
    np.testing.assert_array_equal((scan.frames[..., 0] * 65_535).round(), array)
    with pytest.raises(UserError, match="unpacks to over"):  # for a command that needs it whole
        list(Inputs(tmp_path / name, model.spec.values).each())


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axes", ["TZCYX", "CTZYX", "ZYXC", "YXZ", "TYXZC"])
def test_the_slices_of_an_array_are_the_same_in_any_order_of_its_axes(tmp_path, axes, order):
    sizes = {"T": 2, "Z": 3, "C": 4, "Y": 5, "X": 6}
    array = counts(*map(sizes.get, axes))
    np.save(tmp_path / "a.npy", np.asarray(array, order=order))
    inner = [axes.index(axis) for axis in "YXC" if axis in axes]
    expected = np.moveaxis(array, inner, range(-len(inner), 0))
    stack = stacks.open_stack((tmp_path / "a.npy").read_bytes(), axes)
    found = np.stack([stack.slice(number) for number in range(stack.header.frames)])
    np.testing.assert_array_equal(found, expected.reshape(found.shape))


def test_a_large_stack_is_cached_in_little_memory_and_a_faulty_one_leaves_no_trace(
    tmp_path, small_pieces
):
    array = counts(100, 128, 128, dtype="f4")
    faulty = array + 1
    faulty[-1, 0, 0] = np.nan
    (tmp_path / "data").mkdir()
    for name, values in {"a.tif": faulty, "b.tif": array}.items():
        WRITERS["imagej.tif"](tmp_path / "data" / name, values)
    listing = files.list_roots([tmp_path / "data"])
    index, peak = peak_of(lambda: files.decode(listing, DataSettings(), 64, patch=(16, 16)))
    assert peak < array.nbytes / 3
    assert index.is_whole()
    assert "NaN" in index.skipped[0].reason
    assert index.path.read_bytes()[: array.nbytes] == array.tobytes()


def test_a_large_stack_needs_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(caching, "MAX_BYTES", 2**12)
    WRITERS["imagej.tif"](tmp_path / "a.tif", counts(4, 32, 32))
    settings = TINY | {"data.cache": False}
    with pytest.raises(UserError, match=r"a\.tif decodes to over .* needs the cache"):
        impasto.train("pix2pix", tmp_path / "a.tif", out=tmp_path / "run", settings=settings)


@pytest.mark.parametrize("axes", ["ZCYX", "CYX"])
def test_a_model_of_one_channel_is_applied_to_each(tmp_path, model, axes):
    array = counts(*(3, 2, 16, 20)[-len(axes) :])
    about = {"axes": axes, "Ranges": (0, 100, 10, 200), "mode": "composite"}
    tifffile.imwrite(tmp_path / "both.tif", array, imagej=True, metadata=about)
    (result,) = impasto.translate(model, tmp_path / "both.tif", out=tmp_path / "out")
    with tifffile.TiffFile(result) as file:
        assert file.series[0].axes == axes
        written = file.asarray()
    for number in range(2):
        path = tmp_path / f"{number}.tif"
        alone = {"axes": axes.replace("C", "")}
        tifffile.imwrite(path, array[..., number, :, :], imagej=True, metadata=alone)
        (result,) = impasto.translate(model, path, out=tmp_path / f"out{number}")
        np.testing.assert_array_equal(written[..., number, :, :], tifffile.imread(result))
    assert impasto.translate(model, tmp_path / "both.tif", out=tmp_path / "p", format="preview")
    with pytest.raises(UserError, match="A PNG cannot hold"):
        impasto.translate(model, tmp_path / "both.tif", out=tmp_path / "png", format="png")


def test_an_interrupted_job_keeps_the_zarr_that_it_has_finished(tmp_path, monkeypatch, model):
    for name in ("a.zarr", "b.zarr"):
        write_zarr(tmp_path / "data" / name, counts(2, 16, 16))
    add = ResultJob.add

    def stop_at_b(job, path):
        if path.name == "b.zarr":
            raise KeyboardInterrupt
        add(job, path)

    with monkeypatch.context() as patch:
        patch.setattr(ResultJob, "add", stop_at_b)
        with pytest.raises(KeyboardInterrupt):
            impasto.translate(model, tmp_path / "data", out=tmp_path / "out")
    first = (tmp_path / "out" / "a.zarr" / ".zattrs").stat().st_mtime_ns
    results = impasto.translate(model, tmp_path / "data", out=tmp_path / "out")
    assert sorted((tmp_path / "out").iterdir()) == list(results)
    assert (results[0] / ".zattrs").stat().st_mtime_ns == first


def test_the_mean_and_the_spread_are_those_of_each_slice(tmp_path):
    results = torch.rand(4, 3, 1, 2, 5, 6)
    with (tmp_path / "scratch").open("w+b") as scratch:
        moments = Moments(scratch)
        for slices in results:
            assert torch.equal(torch.stack(list(moments.observing(slices))), slices)
        means, spreads = map(torch.stack, zip(*moments, strict=True))
    torch.testing.assert_close(means, results.mean(0))
    torch.testing.assert_close(spreads, results.std(0))
