"""A result keeps what a microscope's file had: counts, frames, axes, units, names and colours."""

import os
import shutil
import subprocess
from pathlib import Path
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest
import tifffile
from PIL import Image

from impasto import UserError
from impasto.core.measurements import Channel, FileForm, Values
from impasto.data.images.kind import Images
from impasto.data.kind import DataRequest
from impasto.data.pixels.inputs import Inputs
from impasto.data.pixels.settings import ImageSettings
from impasto.io.writing.pictures import RESULT, has_mark
from impasto.io.writing.saving import Saver

RAMP = np.arange(256, dtype="u1")
GREEN, MAGENTA = np.stack([0 * RAMP, RAMP, 0 * RAMP]), np.stack([RAMP, 0 * RAMP, RAMP])
GREY = {"photometric": "minisblack"}
IMAGEJ = Path(os.environ.get("IMAGEJ_JAR", "/usr/share/java/ij.jar"))


def counts(shape, dtype="u2", low=35, high=238):
    return np.random.default_rng(0).integers(low, high, shape).astype(dtype)


def values_of(dtype="uint16", channels=1, low=35, high=237, **form):
    ends = {"low": low, "least": low, "high": high, "most": high}
    file = FileForm(**({"format": "tiff", "dtype": dtype, "layout": "pages"} | form))
    return Values(**{key: [end] * channels for key, end in ends.items()}, bounded=False, file=file)


def copied(path, values, factor=1, saver=None):
    """The result of a model that only repeats its input's pixels."""
    channels = len(values.low) if values else 1
    inputs = Inputs(path, values, channels_of_stacks=channels)
    ((name, picture),) = inputs.each()
    images = picture.tensor(channels=channels)
    images = images.repeat_interleave(factor, 2).repeat_interleave(factor, 3)
    (target,) = inputs.targets(path.parent / "out")[name]
    return (saver or Saver(values)).save(images, target, source=picture.header, factor=factor)


def imagej(path, array, resolution=(4, 2), options=None, **about):
    options = options or {}
    tifffile.imwrite(path, array, imagej=True, resolution=resolution, metadata=about, **options)
    return path


def prepared(folder):
    return Images.prepare(DataRequest((str(folder),), ImageSettings(), None))


def pixels_of(path, number=0):
    return fromstring(tifffile.tiffcomment(path)).findall("{*}Image/{*}Pixels")[number]


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"ome": True},
        {},
        {"metadata": None, "resolution": (30_000, 30_000), "resolutionunit": "centimeter"},
        {"metadata": None, "photometric": "palette", "colormap": GREEN.astype("u2") * 257},
    ],
)
def test_eight_bits_from_a_microscope_are_measured(options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", counts((16, 16), "u1"), **options)
    found = prepared(tmp_path)
    values = found.spec.values
    assert (values.file.dtype, values.least, values.most) == ("uint8", (35,), (237,))
    assert len(found.notes) == 1


def test_scans_and_photographs_are_not_measured(tmp_path):
    Image.fromarray(counts((16, 16), "u1")).save(tmp_path / "scan.tif", dpi=(600, 600))
    Image.fromarray(counts((16, 16, 3), "u1")).quantize().save(tmp_path / "drawing.tif")
    imagej(tmp_path / "stray.tif", counts((16, 16), "u1"))
    assert prepared(tmp_path).spec.values is None


@pytest.mark.parametrize("shape", [(16, 16), (4, 16, 16)])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("is_imagej", [True, False])
def test_an_inverting_lut_changes_no_count(shape, dtype, is_imagej, tmp_path):
    stored = counts(shape, dtype)
    options = {"imagej": is_imagej, "metadata": {"axes": "ZYX"[-len(shape) :]}}
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", **options)
    with tifffile.TiffFile(copied(tmp_path / "a.tif", values_of(dtype))) as result:
        assert np.array_equal(result.asarray(), stored)
        assert result.pages.first.photometric == tifffile.PHOTOMETRIC.MINISWHITE


@pytest.mark.parametrize("shape", [(16, 16), (4, 16, 16)])
@pytest.mark.parametrize("values", [None, values_of("uint8")])
def test_a_colour_lut_changes_no_count(shape, values, tmp_path):
    stored, lut = counts(shape, "u1"), GREEN.astype("u2") * 257
    path = imagej(tmp_path / "a.tif", stored, options={"colormap": lut}, axes="ZYX"[-len(shape) :])
    with tifffile.TiffFile(copied(path, values)) as result:
        assert np.array_equal(result.asarray(), stored)
        assert np.array_equal(result.pages.first.colormap, lut)


@pytest.mark.parametrize("options", [{}, {"metadata": None}, {"compression": "lzw"}])
def test_frames_that_were_appended_all_come_out_in_order(options, tmp_path):
    stored = counts((5, 16, 16))
    for number, frame in enumerate(stored):
        packing = {"compression": "zlib" if number % 2 else None}
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True, **(packing | options))
    assert np.array_equal(tifffile.imread(copied(tmp_path / "a.tif", values_of())), stored)


def test_time_points_of_several_channels_can_be_appended(tmp_path):
    stored = counts((3, 2, 16, 16))
    for frame in stored:
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True, metadata={"axes": "CYX"})
    result = copied(tmp_path / "a.tif", values_of(channels=2))
    assert np.array_equal(tifffile.imread(result), stored)


def test_images_of_several_sizes_in_one_file_are_refused(tmp_path):
    for side in (16, 20):
        tifffile.imwrite(tmp_path / "a.tif", counts((side, side)), append=True)
    with pytest.raises(UserError, match="save each on its own"):
        copied(tmp_path / "a.tif", values_of())


def ome_set(folder, planes_of, *, times=1, names_itself=True):
    """Two files that each describe both. `planes_of(file)` are its image and time point."""
    blocks = {}
    for file in range(2):
        image, time = planes_of(file)
        blocks[image] = blocks.get(image, "") + (
            f'<TiffData IFD="0" FirstT="{time}" PlaneCount="6">'
            f'<UUID FileName="{file}.ome.tif">urn:uuid:{file}</UUID></TiffData>'
        )
    images = "".join(
        f'<Image ID="Image:{image}"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="16" '
        f'SizeY="16" SizeC="2" SizeZ="3" SizeT="{times}" PhysicalSizeX="0.325"><Channel/><Channel/>'
        f"{planes}</Pixels></Image>"
        for image, planes in blocks.items()
    )
    stored = counts((2, 3, 2, 16, 16))
    for file in range(2):
        uuid = f' UUID="urn:uuid:{file}"' if names_itself else ""
        xml = f'<?xml version="1.0"?><OME{uuid}>{images}</OME>'
        options = {"description": xml, "metadata": None, "ome": False, **GREY}
        tifffile.imwrite(folder / f"{file}.ome.tif", stored[file], **options)
    return stored


@pytest.mark.parametrize("names_itself", [True, False])
@pytest.mark.parametrize("split_by", ["position", "time"])
def test_each_file_of_an_ome_set_is_its_own_stack(split_by, names_itself, tmp_path):
    if split_by == "position":
        stored = ome_set(tmp_path, lambda file: (file, 0), names_itself=names_itself)
    else:
        stored = ome_set(tmp_path, lambda file: (0, file), times=2, names_itself=names_itself)
    for file in range(2):
        path = copied(tmp_path / f"{file}.ome.tif", values_of(channels=2))
        with tifffile.TiffFile(path) as result:
            assert (path.name, result.series[0].axes) == (f"{file}.ome.tif", "ZCYX")
            assert np.array_equal(result.asarray(), stored[file])
        assert pixels_of(path).get("PhysicalSizeX") == "0.325"


def test_the_positions_within_one_ome_file_all_come_out(tmp_path):
    stored = counts((2, 3, 16, 16))
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for name, image in zip(("A1", "B2"), stored, strict=True):
            file.write(image, metadata={"axes": "ZYX", "Name": name}, **GREY)
    with tifffile.TiffFile(copied(tmp_path / "a.ome.tif", values_of())) as result:
        assert [series.name for series in result.series] == ["A1", "B2"]
        assert np.array_equal([series.asarray() for series in result.series], stored)


@pytest.mark.parametrize(("written", "unit"), [("Å", "Å"), ("&#181;m", "µm"), ("nm", "nm")])
def test_ome_keeps_each_axis_in_its_unit_and_names_its_channels(written, unit, tmp_path):
    names, stored = ['007 <"α"> & β', "GFP"], counts((2, 2, 3, 16, 16))  # noqa: RUF001
    about = {"axes": "TCZYX", "Channel": {"Name": names, "Color": [-16_711_681, 16_711_935]}}
    about |= {"PhysicalSizeX": 65, "PhysicalSizeXUnit": "pm", "PhysicalSizeY": 0.07}
    about |= {"PhysicalSizeZ": 2, "PhysicalSizeZUnit": "mm"}
    about |= {"TimeIncrement": 40, "TimeIncrementUnit": "ms"}
    tifffile.imwrite(path := tmp_path / "a.ome.tif", stored, metadata=about, **GREY)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace('"pm"', f'"{written}"').encode())

    result = copied(path, values_of(channels=2, format="imagej"), factor=2)
    assert np.array_equal(tifffile.imread(result)[..., ::2, ::2], stored)
    pixels = pixels_of(result)
    keys = [*(f"PhysicalSize{axis}" for axis in "XYZ"), "TimeIncrement"]
    sizes = [(float(pixels.get(key)), pixels.get(f"{key}Unit")) for key in keys]
    assert sizes == [(32.5, unit), (0.035, "µm"), (2, "mm"), (40, "ms")]
    channels = [(c.get("Name"), c.get("Color")) for c in pixels.iterfind("{*}Channel")]
    assert channels == [(names[0], "-16711681"), ("GFP", "16711935")]
    with result.open("rb") as file:
        assert has_mark(file, RESULT)


def test_the_times_of_ome_planes_give_the_time_step(tmp_path):
    about = {"axes": "TYX", "Plane": {"DeltaT": [0.0, 1.5, 3.0, 4.5, 6.1]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", counts((5, 16, 16)), metadata=about)
    assert pixels_of(copied(tmp_path / "a.ome.tif", values_of())).get("TimeIncrement") == "1.5"


@pytest.mark.parametrize(
    ("written", "unit"),
    [
        *(("millimeter", "mm"), ("Micrometres", "um"), ("\\u00B5m", "um"), ("microns", "um")),
        *(("\\u212B", "\\u00C5"), ("inches", "inch"), ("1/nm", "1/nm")),
    ],
)
def test_imagej_keeps_its_units_and_its_time_step(written, unit, tmp_path):
    about = {"axes": "TZYX", "spacing": 3, "zunit": "nm", "finterval": 2.5, "tunit": "min"}
    path = imagej(tmp_path / "a.tif", counts((2, 3, 16, 16)), unit=written, **about)
    with tifffile.TiffFile(copied(path, values_of(), factor=2)) as result:
        found, page = result.imagej_metadata, result.pages.first
        assert (result.series[0].axes, page.resolution) == (about.pop("axes"), (8, 4))
        assert {key: found[key] for key in ("unit", *about)} == about | {"unit": unit}


def test_an_input_without_a_pixel_size_is_given_none(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", counts((16, 16)))
    values = values_of(format="imagej", pixel_size=(0.5, 0.5), unit="um")
    with tifffile.TiffFile(copied(tmp_path / "a.tif", values)) as result:
        assert "unit" not in result.imagej_metadata


def test_a_result_on_another_scale_or_of_another_stain_is_described_as_that(tmp_path):
    about = {"min": 35, "max": 136, "cf": 0, "c0": 1, "c1": 2, "vunit": "OD", "Labels": ["phase"]}
    path = imagej(tmp_path / "a.tif", counts((16, 16)), **about)
    dim = values_of(channels=1)
    brighter = Saver(values_of(low=100, high=2100), source_values=dim)
    with tifffile.TiffFile(copied(path, dim, saver=brighter)) as result:
        found = result.imagej_metadata
        assert (found["min"], found["max"], "cf" in found) == (100, 1100, False)

    phase, stain = (
        dim.model_copy(update={"file": dim.file.model_copy(update={"channels": (channel,)})})
        for channel in (Channel(name="phase"), Channel(name="DAPI"))
    )
    with tifffile.TiffFile(copied(path, phase, saver=Saver(stain, None, phase))) as result:
        assert result.imagej_metadata["Labels"] == "DAPI"


@pytest.mark.parametrize(
    ("stored", "values"),
    [
        (counts((3, 16, 16)), values_of("uint8")),
        (counts((3, 16, 16), "u1"), values_of(low=100, high=3000)),
        (counts((3, 16, 16)), values_of(low=1000, high=4000)),
        (counts((3, 16, 16)) * 257, values_of(low=100, high=3000)),
        (counts((3, 16, 16), "f4") / 255, values_of(low=0, high=50)),
        (counts((3, 16, 16), "f4"), values_of("float32", low=0, high=1)),
    ],
)
def test_an_input_in_other_units_is_refused_with_both_ranges(stored, values, tmp_path):
    ours = f"{stored.dtype} from {stored.min():.6g} to {stored.max():.6g}"
    theirs = f"{values.file.dtype} from {values.least[0]:g} to {values.most[0]:g}"
    with pytest.raises(UserError, match=f"{ours}.*{theirs}"):
        copied(imagej(tmp_path / "a.tif", stored, axes="ZYX"), values)


@pytest.mark.parametrize("shape", [(16, 16), (3, 16, 16)])
def test_a_model_of_8_bit_pictures_refuses_what_would_be_black(shape, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", counts(shape), **GREY)
    with pytest.raises(UserError, match=r"up to 237 of 65,535.*0 to 255"):
        copied(tmp_path / "a.tif", None)


def test_dim_bright_and_blank_fields_are_taken_and_a_misfit_stops_no_other(tmp_path):
    fields = {"a": (20_000, 60_000), "blank": (0, 1), "bright": (100, 7000), "dim": (90, 130)}
    for name, (low, high) in fields.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", counts((16, 16), "u2", low, high))
    inputs = Inputs(tmp_path, values_of(low=100, high=3000)).each()
    assert [next(inputs)[0] for _ in range(3)] == ["blank.tif", "bright.tif", "dim.tif"]
    with pytest.raises(UserError, match=r"a\.tif"):
        next(inputs)


def test_three_stains_are_not_mixed_to_grey(tmp_path):
    with pytest.raises(UserError, match="channels are 3, where 1"):
        copied(imagej(tmp_path / "a.tif", counts((3, 16, 16)), axes="CYX"), values_of())


def test_a_stain_that_was_saved_as_rgb_is_not_dimmed_to_grey(tmp_path):
    stored = counts((16, 16), "u1")
    Image.fromarray(np.dstack([0 * stored, stored, 0 * stored])).save(tmp_path / "green.png")
    with pytest.raises(UserError, match="in colour"):
        copied(tmp_path / "green.png", values_of("uint8"))
    Image.fromarray(stored).convert("RGB").save(tmp_path / "grey.png")
    assert np.array_equal(
        tifffile.imread(copied(tmp_path / "grey.png", values_of("uint8"))), stored
    )


@pytest.mark.parametrize("slices", [3, 4])
def test_slices_that_tifffile_took_for_colours_stay_slices(slices, tmp_path):
    stored = counts((slices, 16, 16))
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="rgb", planarconfig="separate")
    assert np.array_equal(tifffile.imread(copied(tmp_path / "a.tif", values_of())), stored)


def test_every_frame_of_an_animation_comes_out(tmp_path):
    first, *rest = (Image.new("L", (16, 16), level) for level in (51, 102, 204))
    first.save(tmp_path / "a.gif", save_all=True, append_images=rest, duration=500)
    with tifffile.TiffFile(copied(tmp_path / "a.gif", None)) as result:
        assert result.asarray()[:, 0, 0].tolist() == [51, 102, 204]
        assert result.imagej_metadata["finterval"] == 0.5
    with pytest.raises(UserError, match="several frames"):
        list(Inputs(tmp_path / "a.gif"))


def test_a_model_stores_the_names_of_channels_and_of_no_file(tmp_path):
    imagej(tmp_path / "a.tif", counts((2, 16, 16)), axes="CYX", Labels=["DAPI", "GFP"])
    assert [channel.name for channel in prepared(tmp_path).spec.values.file.channels] == [
        "DAPI",
        "GFP",
    ]
    imagej(tmp_path / "a.tif", counts((16, 16)), Labels=["patient 7.tif"])
    assert "patient" not in prepared(tmp_path).spec.model_dump_json()
    for labels in (
        ["C1-patient7.tif", "C2-patient7.tif"],
        ["c:1/2 - patient7", "c:2/2 - patient7"],
    ):
        imagej(tmp_path / "a.tif", counts((2, 16, 16)), axes="CYX", Labels=labels)
        assert "patient" not in prepared(tmp_path).spec.model_dump_json()


DESCRIBE = """
import ij.*;
import java.util.*;

public class Describe {
    public static void main(String[] paths) {
        for (String path : paths) {
            ImagePlus image = IJ.openImage(path);
            var scale = image.getCalibration();
            var stack = image.getStack();
            List<Object> facts = new ArrayList<>(List.of(
                Arrays.toString(image.getDimensions()), image.getBitDepth(),
                scale.pixelWidth, scale.pixelHeight, scale.pixelDepth, scale.frameInterval,
                scale.getXUnit().codePointAt(0), scale.getZUnit(), scale.getTimeUnit(),
                scale.xOrigin, scale.getCValue(100), scale.getValueUnit(), image.isInvertedLut(),
                image.getCompositeMode()));
            for (var lut : image.getLuts())
                facts.add(List.of(lut.getRGB(40), lut.getRGB(255), lut.min, lut.max));
            for (int n = 1; n <= stack.size(); n++) {
                if (stack.size() > 1) facts.add(stack.getSliceLabel(n));
                facts.add(Arrays.deepHashCode(stack.getProcessor(n).getFloatArray()));
            }
            System.out.println(facts);
        }
    }
}
"""


@pytest.mark.skipif(
    not (IMAGEJ.exists() and shutil.which("javac")), reason="needs ImageJ and a JDK"
)
@pytest.mark.slow
def test_imagej_sees_in_a_result_what_it_saw_in_the_input(tmp_path):
    composite = {"axes": "TZCYX", "mode": "composite", "LUTs": [GREEN, MAGENTA]}
    composite |= {"Ranges": (40, 200, 50, 150), "Labels": ["GFP", "RFP"] * 6, "finterval": 2.5}
    composite |= {"unit": "\\u00C5", "zunit": "nm", "spacing": 3, "xorigin": 4}
    density = {"cf": 0, "c0": -0.5, "c1": 0.01, "vunit": "OD", "min": 50, "max": 120}
    green, inverted = {"colormap": GREEN.astype("u2") * 257}, {"photometric": "miniswhite"}
    cases = [
        (counts((2, 3, 2, 16, 16)), {}, composite),
        (counts((4, 16, 16), "u1"), green, {"axes": "ZYX", "unit": "\\u00B5m", **density}),
        (counts((16, 16)), green, density),
        (counts((4, 16, 16)), inverted, {"axes": "TYX", "finterval": 40, "tunit": "ms"}),
        (counts((16, 16), "i2"), {}, {"unit": "mm"}),
    ]
    paths = []
    for number, (stored, options, about) in enumerate(cases):
        path = imagej(tmp_path / f"{number}.tif", stored, options=options, **about)
        paths += [path, copied(path, values_of(stored.dtype.name, 2 if stored.ndim == 5 else 1))]
    (tmp_path / "Describe.java").write_text(DESCRIBE)
    command = ["java", "-Djava.awt.headless=true", "-cp", IMAGEJ, tmp_path / "Describe.java"]
    lines = subprocess.run([*command, *paths], capture_output=True, text=True, check=True).stdout
    lines = lines.splitlines()
    assert len(lines) == len(paths)
    assert lines[1::2] == lines[::2]
    assert lines[1].startswith("[[16, 16, 2, 3, 2], 16, 0.25, 0.5, 3.0, 2.5, 197, nm, sec, 4.0")
    assert ", 0.5, OD, " in lines[3]
