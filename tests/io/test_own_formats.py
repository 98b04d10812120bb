"""CZI, LIF, ND2, LSM, OME-Zarr and NIfTI: what is read of them, and what their results keep."""

import shutil
import sys
import zipfile

import numpy as np
import pytest
import tifffile
from support.microscopes import (
    copied,
    counts,
    edit_json,
    scans_in,
    values_of,
    write_czi,
    write_lif,
    write_zarr,
)

import impasto
from impasto import UserError
from impasto.data.shards.source import open_roots
from impasto.io.reading import stacks

pytestmark = pytest.mark.usefixtures("cache")

CZI_XML = """
<Scaling><Items>
  <Distance Id="X"><Value>2e-7</Value></Distance><Distance Id="Y"><Value>2e-7</Value></Distance>
  <Distance Id="Z"><Value>5e-7</Value></Distance>
</Items></Scaling>
<Information><Image><Dimensions>
  <Channels>
    <Channel Id="0" Name="DAPI"><Color>#FF0000FF</Color></Channel><Channel Id="1" Name="GFP"/>
  </Channels>
  <T><Positions><Interval><Increment>1.5</Increment></Interval></Positions></T>
</Dimensions></Image></Information>
"""


def all_slices(stack):
    return np.stack([stack.slice(number) for number in range(stack.header.frames)])


def czi_of(path, array, axes, **options):
    places = np.ndindex(array.shape[: len(axes)])
    tiles = [(dict(zip(axes, place, strict=True)), array[place]) for place in places]
    return write_czi(path, tiles, **options)


def ome_of(path):
    """The array of an OME-TIFF's first image, its axes, and what the XML says of its pixels."""
    with tifffile.TiffFile(path) as file:
        image = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        return file.asarray(), file.series[0].axes, pixels


def stacks_in(path):
    (source,) = open_roots([path])
    return [stacks.open_stack(source.read(entry.name), None) for entry in source.entries()]


@pytest.mark.parametrize("compression", [0, 5, 6])
def test_each_scene_of_a_czi_gives_an_ome_tiff_with_its_calibration(tmp_path, compression):
    array = counts(2, 2, 3, 4, 10, 12) * np.uint16(3)
    path = czi_of(tmp_path / "a.czi", array, "SCTZ", xml=CZI_XML, compression=compression)
    results = copied(path, tmp_path / "out", values_of(high=750))
    assert [result.name for result in results] == ["a#1.ome.tif", "a#2.ome.tif"]
    for result, scene in zip(results, array, strict=True):
        written, axes, pixels = ome_of(result)
        assert axes == "TZCYX"
        np.testing.assert_array_equal(written, np.moveaxis(scene, 0, 2))
        steps = [pixels[key] for key in ("PhysicalSizeX", "PhysicalSizeZ", "TimeIncrement")]
        assert steps == pytest.approx([0.2, 0.5, 1.5])
        assert [channel["Name"] for channel in pixels["Channel"]] == ["DAPI", "GFP"]
        assert pixels["Channel"][0]["Color"] == 0xFFFF


def test_the_tiles_of_a_mosaic_are_laid_where_they_belong(tmp_path):
    picture = counts(8, 20)
    tiles = [({"M": 1, "X": 3}, picture[:, 8:]), ({"M": 0, "X": -5}, picture[:, :12].copy())]
    tiles[1][1][:, 8:] = 0  # hidden by the later tile
    (result,) = copied(write_czi(tmp_path / "a.czi", tiles), tmp_path / "out")
    assert result.name == "a.ome.tif"
    np.testing.assert_array_equal(tifffile.imread(result), picture)


@pytest.mark.parametrize("compression", [0, 5])
def test_a_czi_in_colour_is_read_as_rgb(tmp_path, compression):
    bgr = counts(8, 9, 3, dtype="u1")
    (stack,) = stacks_in(write_czi(tmp_path / "a.czi", [({}, bgr)], compression=compression))
    assert stack.header.file.rgb
    np.testing.assert_array_equal(stack.slice(0), bgr[:, :, ::-1])


def test_a_czi_that_lacks_planes_is_refused(tmp_path):
    tiles = [({"Z": z, "T": t}, counts(8, 8)) for z, t in [(0, 0), (1, 0), (0, 1)]]
    with pytest.raises(UserError, match="planes are missing; export it"):
        scans_in(write_czi(tmp_path / "a.czi", tiles))
    with pytest.raises(UserError, match="lie in other files"):
        scans_in(write_czi(tmp_path / "b.czi", tiles[:2], part=1))


def test_the_images_of_a_lif_may_differ_in_size_and_in_axes(tmp_path):
    steps = {"X": 1e-7, "Y": 2e-7, "Z": 3e-7, "T": 2}
    volume, sections = counts(3, 2, 8, 9), counts(4, 10, 11)
    sweep, tiles = counts(2, 3, 4, 6, 7), counts(2, 5, 6)
    images = [("ZCYX", volume), ("YZX", sections), ("TλZYX", sweep), ("MYX", tiles)]
    path = write_lif(tmp_path / "a.lif", [(*image, steps) for image in images])
    results = copied(path, tmp_path / "out")
    written = [ome_of(result) for result in results]
    expected = [volume, sections, sweep[:, 0], *tiles]
    assert [axes for _, axes, _ in written] == ["ZCYX", "ZYX", "TZYX", "YX", "YX"]
    for (array, _, _), original in zip(written, expected, strict=True):
        np.testing.assert_array_equal(array, original)
    sizes = [[pixels[f"PhysicalSize{axis}"] for axis in "XYZ"] for _, _, pixels in written[:2]]
    np.testing.assert_allclose(sizes, [[0.1, 0.2, 0.3], [0.1, 0.3, 0.2]])
    assert written[2][2]["TimeIncrement"] == 2
    np.testing.assert_array_equal(tifffile.imread(results[2], series=2), sweep[:, 2])


def test_a_lif_that_refers_to_another_file_is_refused(tmp_path):
    write_lif(tmp_path / "other.lif", [("YX", counts(8, 8), {})])
    path = write_lif(tmp_path / "a.lif", [], more=f'<Reference File="{tmp_path}/other.lif"/>')
    with pytest.raises(UserError, match="lie in other files"):
        scans_in(path)


@pytest.mark.parametrize("version", [2, 3])
def test_a_zarr_gives_one_of_its_version_in_the_same_place(tmp_path, version):
    array = counts(1, 2, 5, 8, 9)
    place = {"scale": [250, 1, 2, 0.5, 0.25], "shift": [0, 0, 4, -3, 1]}
    path = tmp_path / "a.ome.zarr"
    write_zarr(path, array, "tczyx", version, chunks=(1, 1, 2, 4, 4), **place)
    (scan,) = scans_in(path).values()
    form = scan.header.file
    assert scan.header.slices == ("Z", (5,))
    assert (form.pixel_size, form.spacing, form.unit) == ((0.5, 0.25), 2, "um")

    for _ in range(2):  # the second replaces the first
        (result,) = copied(path, tmp_path / "out", factor=2)
    assert [child.name for child in result.parent.iterdir()] == ["a.ome.zarr"]
    group = pytest.importorskip("zarr").open_group(result, mode="r")
    assert group.metadata.zarr_format == version
    np.testing.assert_array_equal(group["0"][..., ::2, ::2], array)
    (image,) = group.attrs.get("ome", group.attrs)["multiscales"]
    assert [axis.get("unit") for axis in image["axes"]][:3] == ["millisecond", None, "micrometer"]
    scale, shift = image["datasets"][0]["coordinateTransformations"]
    assert (scale["scale"], shift["translation"]) == ([250, 1, 2, 0.25, 0.125], place["shift"])
    assert copied(path, tmp_path / "tiff", format="tiff")[0].name == "a.ome.tif"


def test_each_field_of_a_plate_is_a_scene(tmp_path):
    fields = {f"B/{well}/0": counts(2, 8, 8, seed=well) for well in (2, 10)}
    for name, array in fields.items():
        write_zarr(tmp_path / "plate.zarr" / name, array)
    results = copied(tmp_path / "plate.zarr", tmp_path / "out")
    assert [result.name for result in results] == ["plate#1.zarr", "plate#2.zarr"]
    for result, array in zip(results, fields.values(), strict=True):
        np.testing.assert_array_equal(all_slices(stacks_in(result)[0])[..., 0], array)


@pytest.mark.parametrize("key", ["compressor", "filters", "codecs"])
def test_a_zarr_may_not_ask_for_a_codec_that_runs_code(tmp_path, key):
    inner = {
        "name": "sharding_indexed",
        "configuration": {"codecs": [{"name": "numcodecs.pickle"}]},
    }
    codecs = {"compressor": {"id": "pickle"}, "filters": [{"id": "pickle"}], "codecs": [inner]}
    version, name = (3, "zarr.json") if key == "codecs" else (2, ".zarray")
    path = write_zarr(tmp_path / "a.zarr", counts(2, 8, 8), version=version)
    edit_json(path / "0" / name, lambda array: array.update({key: codecs[key]}))
    with pytest.raises(UserError, match="its codec pickle is not read"):
        scans_in(path)


def test_a_zarr_may_not_lead_out_of_its_folder(tmp_path):
    path, other = (write_zarr(tmp_path / name, counts(2, 8, 8)) for name in ("a.zarr", "b.zarr"))
    for name in ("../b.zarr/0", str(other / "0")):
        level = {"path": name}
        edit_json(path / ".zattrs", lambda a, new=level: a["multiscales"][0].update(datasets=[new]))
        with pytest.raises(UserError, match="lies outside it"):
            scans_in(path)
    shutil.rmtree(other / "0")
    (other / "0").symlink_to(path / "0")
    with pytest.raises(UserError, match="a link that leads out of it"):
        scans_in(other)


def test_no_result_replaces_a_zarr_or_lies_within_it(tmp_path):
    path = write_zarr(tmp_path / "a.zarr", counts(2, 8, 8))
    with pytest.raises(UserError, match="would replace the input"):
        copied(path, tmp_path)
    with pytest.raises(UserError, match="would lie within"):
        copied(path, path / "out")


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("kind", ["Nifti1Image", "Nifti2Image"])
@pytest.mark.parametrize("shape", [(9, 8, 3), (9, 8, 3, 2, 2)])
def test_a_nifti_gives_one_in_the_same_place(tmp_path, name, kind, shape):
    nibabel = pytest.importorskip("nibabel")
    array = counts(*shape, dtype="i2")
    affine = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1]])
    getattr(nibabel, kind)(array, affine).to_filename(tmp_path / name)
    (scan,) = scans_in(tmp_path / name, values_of("int16")).values()
    assert (scan.header.file.pixel_size, scan.header.file.spacing) == ((2, 1.5), 3)

    (result,) = copied(tmp_path / name, tmp_path / "out", values_of("int16"))
    written = nibabel.load(result)
    assert (result.name, type(written).__name__, written.get_data_dtype()) == (name, kind, "i2")
    np.testing.assert_array_equal(written.get_fdata(), array)
    np.testing.assert_array_equal(written.affine, affine)

    (result,) = copied(tmp_path / name, tmp_path / "large", values_of("int16"), factor=2)
    larger = nibabel.load(result)
    corner = [-0.5, -0.5, 0, 1]
    np.testing.assert_allclose(larger.affine @ corner, affine @ corner)
    assert larger.header.get_zooms()[:3] == (0.75, 1, 3)


def test_the_scale_of_a_niftis_values_is_applied(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    image = nibabel.Nifti1Image(counts(9, 8, 3, dtype="i2"), np.eye(4))
    image.header.set_slope_inter(0.5, -10)
    image.to_filename(tmp_path / "a.nii")
    (result,) = copied(tmp_path / "a.nii", tmp_path / "out", values_of("float32"))
    np.testing.assert_array_equal(nibabel.load(result).get_fdata(), counts(9, 8, 3) / 2 - 10)


def test_scenes_are_paired_by_their_numbers_and_need_no_cache(tmp_path):
    for seed, folder in enumerate(["trainA", "trainB"]):
        (tmp_path / "data" / folder).mkdir(parents=True)
        czi_of(tmp_path / "data" / folder / "a.czi", counts(3, 2, 16, 16, seed=seed), "SZ")
    settings = {"train.steps": 1, "train.batch_size": 2, "data.cache": False, "train.device": "cpu"}
    run = impasto.train("pix2pix", tmp_path / "data", out=tmp_path / "run", settings=settings)
    impasto.resume(run, settings={"train.steps": 2})
    results = impasto.translate(run, tmp_path / "data" / "trainA", out=tmp_path / "out")
    assert [result.name for result in results] == [f"a#{number}.ome.tif" for number in (1, 2, 3)]


def test_results_beside_their_inputs_are_not_taken_for_data(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    write_zarr(tmp_path / "data" / "a.zarr", counts(2, 8, 8))
    write_zarr(tmp_path / "data" / "b.zarr", counts(2, 8, 8), version=3)
    nibabel.Nifti1Image(counts(8, 8, 2), np.eye(4)).to_filename(tmp_path / "data" / "c.nii.gz")
    copied(tmp_path / "data", tmp_path / "data" / "out")
    assert list(scans_in(tmp_path / "data")) == ["a.zarr", "b.zarr", "c.nii.gz"]


def test_check_counts_scenes_in_a_folder_and_in_a_zip_file(tmp_path):
    (tmp_path / "data").mkdir()
    czi_of(tmp_path / "data" / "a.czi", counts(3, 16, 16), "S")
    write_zarr(tmp_path / "data" / "b.zarr", counts(16, 16), "yx")
    (tmp_path / "data" / "c.nd2").write_bytes(b"\xda\xce\xbe\x0a" + bytes(64))
    found = impasto.check(tmp_path / "data")
    assert found["usable"] == 4
    assert "damaged" in found["skipped"][0]["reason"]

    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        for path in (tmp_path / "data").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    found = impasto.check(tmp_path / "data.zip")
    assert found["usable"] == 3
    assert "an OME-Zarr within a zip file; unpack that" in [s["reason"] for s in found["skipped"]]


@pytest.mark.parametrize(
    ("name", "package"),
    [("a.czi", "czifile"), ("a.lif", "liffile"), ("a.nd2", "nd2"), ("a.nii", "nibabel")],
)
def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch, name, package):
    monkeypatch.setitem(sys.modules, package, None)
    (tmp_path / name).write_bytes((348).to_bytes(4).ljust(344, b"\0") + b"n+1\0")
    for read in (scans_in, impasto.check):
        with pytest.raises(UserError, match=r"pip install 'impasto\[microscopy\]'"):
            read(tmp_path / name)


XZ = "lif/xz-example.lif"
SWEEP = "lif/LeicaLASX_wavelength-sweep_example.lif"
# Each scene's slices and (H, W, C); and the first's pixel size, spacing and time step.
SAMPLES = {
    "czi/xyz__multiple_images.czi": (2 * [("Z", (2,), 251, 251, 1)], (0.1956, 0.3, None)),
    XZ: (
        [("T", (20,), 128, 128, 2), ("Z", (23,), 128, 128, 2), ("", (), 512, 512, 2)],
        (0.1403, None, 0.53),
    ),
    SWEEP: (
        [("R", (20,), 64, 64, 1), ("R", (15,), 64, 64, 1), ("RTZ", (10, 2, 11), 64, 64, 1)],
        (0.1048, None, None),
    ),
    "nd2/cluster.nd2": ([("TZ", (3, 10), 31, 38, 2)], (0.1678, 0.5, 10.648)),
    "lsm/test.lsm": ([("", (), 512, 512, 1)], (0.692, None, None)),
    "ome_zarr/v04_tczyx.ome.zarr": ([("Z", (8,), 16, 16, 2)], (0.5, 0.5, 1)),
    "ome_zarr/v05_tczyx.ome.zarr": ([("Z", (8,), 16, 16, 2)], (0.5, 0.5, 1)),
    "nifti/anatomical.nii": ([("Z", (25,), 41, 33, 1)], (2, 2, None)),
    "nifti/example4d.nii.gz": ([("TZ", (2, 24), 96, 128, 1)], (2, 2.2, 2000)),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_real_files_are_read_and_their_results_hold_the_same(tmp_path, shared_data, name):
    for package in ("czifile", "liffile", "nd2", "nibabel", "zarr"):
        pytest.importorskip(package)
    path = shared_data("formats/scientific_formats") / name
    (source,) = open_roots([path])
    first = source.read(next(source.entries()).name)
    header = stacks.read_header(first, None)
    stack = stacks.open_stack(first, None)
    values = values_of(header.file.dtype, high=float(all_slices(stack).max()) if stack else 65_535)

    scans = list(scans_in(path, values).values())
    scenes, steps = SAMPLES[name]
    assert [(*s.header.slices, *s.slices[0].shape) for s in scans] == scenes
    form = header.file
    found = form.pixel_size[1], form.spacing or 0, form.time_step or 0
    assert found == pytest.approx([step or 0 for step in steps], rel=1e-3)

    for scan, result in zip(scans, copied(path, tmp_path / "out", values), strict=True):
        assert result.name.endswith((".ome.tif", ".ome.zarr", ".nii", ".nii.gz"))
        (again,) = scans_in(result, values).values()
        np.testing.assert_array_equal(again.frames, scan.frames)
        assert again.header.slices == scan.header.slices
        for key in ("format", "pixel_size", "spacing", "unit", "time_step"):
            assert getattr(again.header.file, key) == getattr(scan.header.file, key)
        names = ([c.name for c in s.header.file.channels if c.name] for s in (scan, again))
        assert next(names) == next(names)
