"""Scientific TIFFs, phone photographs and colour profiles: read right."""

import io
import itertools
import shutil
import struct
import sys
import tracemalloc
import zipfile

import numpy as np
import pillow_heif
import pytest
import tifffile
import torch
from PIL import ExifTags, Image, ImageCms
from support.pictures import write_noise

from impasto import UserError
from impasto.data import sources
from impasto.data.images import scans
from impasto.data.pixels import datasets, files
from impasto.data.pixels.cache import Cache, decode_all
from impasto.data.pixels.settings import DataSettings
from impasto.data.pixels.uncached import InPlace
from impasto.io.reading import decoding
from impasto.io.reading.headers import Unreadable
from impasto.io.writing.pictures import save_gif, to_picture

pytestmark = pytest.mark.usefixtures("cache")

BANDS = np.random.default_rng(0).random((5, 6, 8))
RGB = BANDS[:3].transpose(1, 2, 0)
# One colour in three spaces.
SRGB, P3, ADOBE = (215, 93, 31), (200, 100, 50), (189, 93, 40)


def as_integers(unit, dtype="u2"):
    return (unit * np.iinfo(dtype).max).round().astype(dtype)


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def read(content, channels=None):
    """The pixels in [0, 1], and the notes as one text."""
    header, image = decoding.read_header(content), decoding.load(content)
    channels = channels or (3 if header.colour else 1)
    pixels = decoding.to_pixels(image, channels=channels, deep=header.deep)
    assert pixels.shape[:2] == header[:2]
    return pixels / np.iinfo(pixels.dtype).max, " ".join(header.notes)


def decoded(folder, **settings):
    return files.decode(files.list_roots([folder]), DataSettings(**settings), 64)


def profile(space, tags):
    table, body = struct.pack(">I", len(tags)), b""
    for name, content in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(body), len(content))
        body += content
    head = (128 + len(table + body)).to_bytes(4) + bytes(4) + b"\4\0\0\0mntr" + space + b"XYZ "
    return (head + bytes(12) + b"acsp").ljust(128, b"\0") + table + body


def fixed(*numbers):
    return struct.pack(f">{len(numbers)}i", *(round(number * 65_536) for number in numbers))


SRGB_CURVE = b"para\0\0\0\0\0\3\0\0" + fixed(2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
DISPLAY_P3 = profile(
    b"RGB ",
    {
        b"rXYZ": b"XYZ \0\0\0\0" + fixed(0.51512, 0.24120, -0.00105),
        b"gXYZ": b"XYZ \0\0\0\0" + fixed(0.29198, 0.69225, 0.04189),
        b"bXYZ": b"XYZ \0\0\0\0" + fixed(0.15710, 0.06657, 0.78407),
        **dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], SRGB_CURVE),
    },
)
LINEAR_GREY = profile(b"GRAY", {b"kTRC": b"para" + bytes(8) + fixed(1)})


@pytest.mark.parametrize(
    ("dtype", "order", "planar"),
    list(itertools.product(["u1", "u2", "f2", "f4", "f8"], "<>", [False, True])),
)
def test_tiffs_of_every_type_byte_order_and_layout(dtype, order, planar):
    values = as_integers(RGB, dtype) if dtype[0] == "u" else RGB.astype(dtype)
    expected = values / (np.iinfo(dtype).max if dtype[0] == "u" else 1)
    options = {"byteorder": order, "compression": "zlib"}
    stored = values.transpose(2, 0, 1) if planar else values
    layout = "separate" if planar else "contig"
    for photometric in ("rgb", "minisblack"):
        found, notes = read(tiff(stored, photometric=photometric, planarconfig=layout, **options))
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert not notes
    found, notes = read(tiff(values[:, :, 0], **options))
    np.testing.assert_allclose(found, expected[:, :, :1], atol=1e-5)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
@pytest.mark.parametrize(
    ("axes", "values", "expected", "note"),
    [
        ("CYX", BANDS[:3], BANDS[:3], ""),
        ("CYX", BANDS[:2], [*BANDS[:2], BANDS[0] * 0], "red and green"),
        ("CYX", BANDS, BANDS[:3], "first 3 of 5 channels"),
        ("ZYX", BANDS[:3], BANDS[:1], "first frame or page"),
        ("ZCYX", np.stack([BANDS[:3], BANDS[2:]]), BANDS[:3], "first frame or page"),
    ],
)
def test_channels_on_pages_of_their_own(kind, axes, values, expected, note):
    options = {kind: True, "metadata": {"axes": axes}, "photometric": "minisblack"}
    found, notes = read(tiff(as_integers(values), **options))
    np.testing.assert_allclose(found.transpose(2, 0, 1), expected, atol=1e-5)
    assert note in notes if note else not notes


def test_an_ome_file_with_a_channel_in_each_file_is_read_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    planes = "".join(
        f'<TiffData FirstC="{n}" IFD="0" PlaneCount="1"><UUID FileName="{n}.tif">urn:uuid:{n}'
        "</UUID></TiffData>"
        for n in range(3)
    )
    for n in range(3):
        xml = (
            f'<?xml version="1.0"?><OME UUID="urn:uuid:{n}"><Image ID="Image:0"><Pixels '
            'DimensionOrder="XYCZT" Type="uint16" SizeX="8" SizeY="6" SizeC="3" SizeZ="1" '
            f'SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"{n}.tif", as_integers(BANDS[n]), description=xml, metadata=None)
    for n in range(3):
        found, _ = read((tmp_path / f"{n}.tif").read_bytes())
        np.testing.assert_allclose(found, BANDS[n][:, :, None], atol=1e-5)


def test_a_fourth_band_is_alpha_only_if_it_says_so():
    values = as_integers(BANDS[:4].transpose(1, 2, 0))
    found, notes = read(tiff(values, photometric="rgb", extrasamples=["unspecified"]))
    np.testing.assert_allclose(found, RGB, atol=1e-5)
    assert "first 3 of 4" in notes
    premultiplied = np.dstack([RGB / 2, np.full((6, 8), 0.5)])
    found, notes = read(tiff(premultiplied, photometric="rgb", extrasamples=["assocalpha"]), 4)
    np.testing.assert_allclose(found[:, :, :3], RGB, atol=1e-5)
    assert not notes


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_turned_as_pillow_turns_it(orientation):
    options = {"extratags": [(274, "H", 1, orientation)], "photometric": "rgb"}
    by_pillow = np.array(Image.open(io.BytesIO(tiff(as_integers(RGB, "u1"), **options)))) / 255
    for values in (as_integers(RGB, "u1"), as_integers(RGB), RGB):
        np.testing.assert_allclose(read(tiff(values, **options))[0], by_pillow, atol=1 / 255)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.array([[-1024, 3071]], "i2"), "negative values, as they run from -1024 to 3071"),
        (np.array([[-5, 5]], "i1"), "negative values"),
        (np.array([[0, 2**32 - 1]], "u4"), "values over 65535"),
        (np.array([[0, 255.0]]), "values over 1,"),
        (np.array([[0, np.nan]], "f4"), "NaN"),
        (np.array([[0, 1j]]), "complex128 values"),
    ],
)
def test_a_valid_tiff_is_refused_for_the_true_reason(values, reason):
    with pytest.raises(Unreadable, match=reason):
        decoding.load(tiff(values))


@pytest.mark.parametrize("kind", ["GIF", "WEBP", "PNG", "TIFF"])
def test_further_frames_are_noted(kind):
    first, second = (Image.new("L", (8, 8), level) for level in (51, 204))
    found, notes = read(saved(first, kind, save_all=True, append_images=[second], lossless=True))
    assert found.mean() == pytest.approx(0.2)
    assert "first frame" in notes
    assert not read(saved(first, kind))[1]


def test_a_thumbnail_or_a_gain_map_is_no_further_frame():
    with tifffile.TiffWriter(buffer := io.BytesIO()) as file:
        file.write(np.zeros((8, 8), "u1"))
        file.write(np.zeros((4, 4), "u1"), subfiletype=1)
    image = Image.new("RGB", (8, 8))
    assert not read(buffer.getvalue())[1]
    assert not read(saved(image, "MPO", save_all=True, append_images=[image]))[1]


def test_rarer_suffixes_are_read_or_named(tmp_path):
    for name, kind in {"a.JPE": "JPEG", "b.jp2": "JPEG2000", "c.tga": "TGA"}.items():
        Image.new("L", (8, 8), 51).save(tmp_path / name, kind)
    for suffix in (raw := ["CR3", "ORF", "RAF", "RW2"]):
        (tmp_path / f"d.{suffix}").write_bytes(b"raw")
    cache = decoded(tmp_path)
    assert np.fromfile(cache.path, "u1").tolist() == [51] * 3 * 64
    assert [path[-3:] for path, _ in cache.skipped] == raw


def test_heic_is_read_upright_and_in_srgb_once_its_extra_is_installed(tmp_path, monkeypatch):
    photograph = Image.new("RGB", (64, 32), P3)
    photograph.paste("black", (32, 0, 64, 32))
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    options = {"exif": exif.tobytes(), "icc_profile": DISPLAY_P3, "quality": 95}
    pillow_heif.from_pillow(photograph).save(tmp_path / "a.HEIC", **options)
    write_noise(tmp_path / "b.png")
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        assert "pip install 'impasto[heic]'" in decoded(tmp_path).skipped[0].reason
    assert not decoded(tmp_path).skipped
    found, notes = read((tmp_path / "a.HEIC").read_bytes())
    assert (found.shape, notes) == ((64, 32, 3), "")
    np.testing.assert_allclose(found[[8, 56], 16] * 255, [SRGB, (0, 0, 0)], atol=5)


@pytest.mark.parametrize(
    ("kind", "mode"), [("JPEG", "RGB"), ("TIFF", "RGB"), ("PNG", "RGBA"), ("PNG", "P")]
)
def test_display_p3_becomes_srgb(kind, mode):
    image = Image.new(mode, (8, 8), (*P3, 51) if mode == "RGBA" else P3)
    found, notes = read(saved(image, kind, icc_profile=DISPLAY_P3), 4)
    np.testing.assert_allclose(found[0, 0] * 255, (*SRGB, 51 if mode == "RGBA" else 255), atol=3)
    assert not notes


def test_a_cameras_adobe_rgb_without_a_profile_becomes_srgb():
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: "R03"}}
    found, _ = read(saved(Image.new("RGB", (8, 8), ADOBE), "JPEG", exif=exif))
    np.testing.assert_allclose(found[0, 0] * 255, SRGB, atol=3)


def test_a_heic_with_only_the_codes_of_its_colours_is_converted_or_refused():
    def heic(**codes):
        options = {"matrix_coefficients": 6, "full_range_flag": 1, "quality": 95, **codes}
        pillow_heif.from_pillow(Image.new("RGB", (64, 64), P3)).save(
            file := io.BytesIO(), **options
        )
        return file.getvalue()

    found, _ = read(heic(color_primaries=12, transfer_characteristics=13))
    np.testing.assert_allclose(found[0, 0] * 255, SRGB, atol=5)
    with pytest.raises(Unreadable, match="HDR"):
        read(heic(color_primaries=9, transfer_characteristics=16))


def test_other_profiles_are_applied_or_ignored_as_viewers_do():
    noise, grey = Image.fromarray(as_integers(RGB, "u1")), Image.new("L", (8, 8), 55)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for content in (srgb, LINEAR_GREY, b"garbage"):
        found, notes = read(saved(noise, "PNG", icc_profile=content))
        assert np.array_equal(as_integers(found, "u1"), noise)
        assert not notes
    assert read(saved(grey, "PNG", icc_profile=LINEAR_GREY))[0].mean() == pytest.approx(0.5, 0.02)


def test_a_profile_is_applied_in_16_bits():
    deep = np.full((1, 200, 3), P3, "u2") * 257 + np.arange(200, dtype="u2")[:, None]
    found, notes = read(tiff(deep, photometric="rgb", iccprofile=DISPLAY_P3))
    np.testing.assert_allclose(found[0, 0] * 255, SRGB, atol=2)
    assert len(np.unique(found[:, :, 0])) > 100
    assert not notes


def test_an_index_that_was_stored_with_fewer_frames_is_decoded_again_to_fit(tmp_path, cache):
    (data := tmp_path / "data").mkdir()
    for name, level in (("a", 100), ("a", 150), ("b", 200)):
        tifffile.imwrite(data / f"{name}.tif", np.full((8, 8), level, "u2"), append=True)
    record = decoded(data).to_json() | {"key": "0" * 32}
    record["format"]["version"] = 3
    del record["frames"]  # that decoder read only the first of appended frames
    stored = Cache.from_json(record)
    shutil.rmtree(cache)
    rebuilt = np.fromfile(files.reopen(stored, [data], moved=False).path, "u2").reshape(2, 8, 8, 1)
    uncached = InPlace(files.reopen(stored, [data], moved=False, wish=False))
    for pixels in (rebuilt, np.stack(uncached.read(np.arange(2), keep=False))):
        assert pixels[:, 0, 0, 0].tolist() == [100, 200]


def test_a_cache_from_a_newer_decoding_is_refused(tmp_path):
    cache = decoded(write_noise(tmp_path / "data" / "a.png").parent)
    newer = cache.to_json()
    newer["format"]["version"] += 1
    with pytest.raises(UserError, match="Upgrade"):
        Cache.from_json(newer)


def test_a_dataset_of_pillow_images_is_read_as_their_files_are():
    stored = Image.new("RGB", (16, 8), P3)
    stored.paste("black", (8, 0, 16, 8))
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    content = saved(stored, "PNG", exif=exif, icc_profile=DISPLAY_P3)

    def first(image):
        data = datasets.from_dataset([image], DataSettings(normalize="none"), 64)
        return (data.train.batch(np.arange(1))["image"][0].permute(1, 2, 0).numpy() + 1) / 2

    for image in (Image.open(io.BytesIO(content)), Image.open(io.BytesIO(content)).convert("RGB")):
        np.testing.assert_allclose(first(image), read(content)[0], atol=1e-6)
    with pytest.raises(UserError, match="from -1024 to 3071"):
        first(Image.fromarray(np.array([[-1024, 3071]], "i4")))


def test_a_dataset_is_told_what_is_shrunk_dark_or_ignored():
    items = [(Image.fromarray(np.full((128, 128), 4095, "u2")), np.array([3]))]
    spec = datasets.from_dataset(items, DataSettings(normalize="none"), 64).spec
    shrunk, dark, label = datasets.notes_on(items, DataSettings(), spec)
    assert "from 128x128 to 64x64" in shrunk
    assert dark.startswith("item 0: the values use little")
    assert "int(label)" in label


def test_a_tiff_that_is_cut_off_or_has_no_rows_is_damaged():
    content = tiff(RGB, photometric="rgb", metadata=None)
    rows = struct.pack("<HHI", ExifTags.Base.ImageLength, 4, 1)
    for damaged in (content[:-99], content.replace(rows + b"\6", rows + b"\0")):
        with pytest.raises(Unreadable, match="damaged"):
            decoding.load(damaged)


def test_check_and_every_start_get_the_same_notes(tmp_path, cache):
    (data := tmp_path / "data").mkdir()
    for name, level in {"bright": 65_535, "dim": 15_000, "twelve": 4095, "void": 0}.items():
        Image.fromarray(np.full((128, 192), level, "u2")).save(data / f"{name}.png")
    listing = files.list_roots([data])
    examined = decode_all(listing, files.plan(listing, DataSettings(normalize="none"), 64))
    assert not list(cache.glob("*"))
    shrunk, dark = examined.notes
    assert "4 of 4 images are shrunk, from 128x192 to 48x72. A larger data.size" in shrunk
    assert dark.startswith("twelve.png: the values")
    assert examined.sizes == ((128, 192), (128, 192))
    for _ in range(2):
        assert decoded(data, normalize="none").notes == examined.notes
    assert decoded(data, size="32x48", normalize="none").notes == [dark]
    assert decoded(data).notes == [shrunk]


def test_data_that_would_be_nearly_black_is_refused(tmp_path):
    Image.fromarray(np.full((8, 8), 4095, "u2")).save(tmp_path / "twelve.png")
    with pytest.raises(UserError, match=r"twelve\.png.*data\.normalize=bounded"):
        decoded(tmp_path, normalize="none")


def test_clean_data_has_no_notes_and_cropping_has_one(tmp_path):
    for name in "abc":
        write_noise(tmp_path / "data" / f"{name}.png")
    assert decoded(tmp_path / "data").notes == []
    write_noise(tmp_path / "data" / "wide.png", (8, 16))
    (note,) = decoded(tmp_path / "data").notes
    assert note.startswith("1 of 4 have another shape")
    assert "loses 50%" in note
    assert decoded(tmp_path / "data", size=8).notes == [note]


def test_a_kept_scan_repeats_what_the_first_one_said(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "_FEWEST_FILES", 1)
    data = write_noise(tmp_path / "data" / "a.png").parent
    for find_captions in (lambda listing, *_: listing.notes.append("a guess"), None):
        monkeypatch.setattr(scans, "captions_in", find_captions)
        assert scans.scan([data], "auto", None)[0].notes == ["a guess"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_members_of_a_zip_file_that_share_a_name_are_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("a.png", "b.png", "a.png"):
            archive.writestr(name, b"")
    (doubt,) = sources.open_source(tmp_path / "a.zip").doubts()
    assert "only the last is read: a.png." in doubt


def test_a_file_over_its_limit_is_refused_by_its_size(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(2**26 + 1)
    tracemalloc.start()
    try:
        with pytest.raises(sources.TooLarge):
            sources.read_at_most(sources.Folder(tmp_path), "a.csv", 2**26)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_picture_is_converted_in_strips_and_a_gif_takes_any_iterable(tmp_path):
    image = torch.rand(3, 700, 600) * 1.2 - 0.1
    expected = (image.clamp(0, 1) * 255).round().permute(1, 2, 0)
    assert np.array_equal(to_picture(image), expected)
    save_gif((torch.full((1, 8, 8), n / 5) for n in range(3)), tmp_path / "a.gif")
    gif = Image.open(tmp_path / "a.gif")
    assert (gif.size, gif.n_frames) == ((128, 128), 4)
