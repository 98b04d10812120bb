"""The limits of docs/data.md: what exceeds one is refused before it can fill memory."""

import io
import tracemalloc
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise
from support.places import ROOT
from support.songs import triads, write_midi

import impasto
from impasto import UserError
from impasto.core.settings import MAX_DEPTH
from impasto.data import sources
from impasto.data.layout import classes
from impasto.data.layout.images import list_images
from impasto.data.midi import prepared_songs, scores, songs
from impasto.data.text import caption_files, prompts, reader
from impasto.inference.results import token_files
from impasto.io.reading.headers import MAX_PIXELS, MAX_SIDE
from impasto.planning import yaml_settings
from impasto.planning.config import read_recipe


@contextmanager
def within(mebibytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < mebibytes * 2**20
    finally:
        tracemalloc.stop()


def write_zeros(path, size):
    with path.open("wb") as file:
        file.truncate(size)


def reasons(report):
    return " ".join(f"{entry['path']}: {entry['reason']}" for entry in report["skipped"])


def notes(folder):
    caption_files.find_captions(listing := list_images([sources.open_source(folder)]))
    return " ".join(listing.notes)


def test_the_table_states_the_limits_that_hold():
    counts = [MAX_PIXELS, MAX_SIDE, sources.MAX_MEMBERS, sources.MAX_EXPANSION]
    counts += [songs.MOST_STEPS // 16, songs.MOST_NOTES, songs.MOST_TRACKS, MAX_DEPTH]
    counts += [yaml_settings._MAX_VALUES, reader.MAX_LETTERS, token_files.MAX_IMAGES]
    sizes = [sources.MAX_FILE_BYTES, sources.FREE_MEMBER_BYTES, sources.FREE_ARCHIVE_BYTES]
    sizes += [scores.MAX_BYTES, prepared_songs.MAX_SONG_BYTES, yaml_settings._MAX_BYTES]
    sizes += [reader.MAX_TABLE_BYTES, reader.MAX_SIDECAR_BYTES, token_files.MAX_BYTES]
    sizes += [classes.MAX_LABEL_BYTES, prompts.MAX_TEXT_BYTES, prompts.MAX_VECTOR_BYTES]
    stated = [f" {count:,} " for count in counts]
    stated += [f" {size >> 30} GiB" if size >> 30 else f" {size >> 20} MiB" for size in sizes]
    page = (ROOT / "docs" / "data.md").read_text()
    assert [text for text in stated if text not in page] == []


@pytest.mark.parametrize("pillows", [Image.MAX_IMAGE_PIXELS, None])
@pytest.mark.parametrize("size", ["20000 20000", "1 1000000"])
def test_too_many_pixels_are_refused_by_the_header(tmp_path, monkeypatch, pillows, size):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", pillows)
    write_noise(tmp_path / "a.png")
    (tmp_path / "huge.pgm").write_text(f"P5 {size} 255 ")
    assert "huge.pgm: it has over 178,956,970 pixels" in reasons(impasto.check(tmp_path))


def aliases(first, levels, each):
    rows = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * each)}]" for n in range(levels))
    return "\n".join([f"a0: &a0 {first}", *rows])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#" * 2**20, "over 1 MiB"),
        ("a: " + "[" * 40 + "]" * 40, "over 32 levels"),
        ("a." * 500 + "b: 1", "over 32 levels"),
        (aliases("x", 9, 9), "aliases written out"),
        (aliases(list(range(100)), 8, 2), "aliases written out"),
        (aliases("x" * 5000, 8, 2), "aliases written out"),
    ],
    ids=["size", "nesting", "dots", "many aliases", "a long list", "a long text"],
)
def test_settings(tmp_path, text, message):
    (tmp_path / "a.yaml").write_text(f"recipe: gan\n{text}\n")
    with within(8), pytest.raises(UserError, match=message):
        read_recipe(tmp_path / "a.yaml")


def test_many_small_aliases_are_ordinary():
    assert yaml_settings.parse_overrides(["a=[&x [1]" + ", *x" * 99 + "]"]) == {"a": [[1]] * 100}


def test_a_caption_or_its_file_that_is_too_long_is_named_and_left_out(tmp_path):
    for name in "abc":
        write_noise(tmp_path / f"{name}.png")
    (tmp_path / "a.txt").write_text("long " * 4001 + "\nshort")
    (tmp_path / "b.txt").write_text("long " * 4000)
    write_zeros(tmp_path / "c.txt", 2**28)
    impasto.check(write_noise(tmp_path / ".first" / "a.png").parent)  # which imports all
    with within(8):
        report = impasto.check(tmp_path)
    assert report["captions"]["examples"]["a.png"] == ["short"]
    assert len(report["captions"]["examples"]["b.png"][0]) == 19_999
    assert "a.png has 20,004 characters" in reasons(report)
    assert "c.txt: it is larger than 1 MiB" in reasons(report)


def test_a_table_that_is_too_large_is_refused_if_it_is_for_captions(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_TABLE_BYTES", 2**20)
    write_noise(tmp_path / "a.png")
    write_zeros(tmp_path / "boxes.json", 2**28)
    with pytest.raises(UserError, match=r"boxes.json .* larger than 1 MiB.*condition=none"):
        notes(tmp_path)
    write_zeros(tmp_path / "metadata.csv", 2**28)
    with within(8), pytest.raises(UserError, match=r"metadata.csv: it is larger.*Split it"):
        impasto.check(tmp_path)


def test_a_table_or_a_prompt_file_is_refused_by_its_size_before_it_is_read(tmp_path):
    write_noise(tmp_path / "a.png")
    write_zeros(tmp_path / "metadata.csv", 513 * 2**20)
    with within(8), pytest.raises(UserError, match=r"metadata.csv: it is larger than 512 MiB"):
        notes(tmp_path)
    with within(8), pytest.raises(UserError, match="larger than 64 MiB"):
        prompts.lines(tmp_path / "metadata.csv")


def test_a_table_cannot_name_a_picture_outside_the_data(tmp_path):
    data, outside = write_noise(tmp_path / "data" / "a.png").parent, write_noise(tmp_path / "b.png")
    names = ["../b.png", "..\\b.png", "sub/../../b.png", str(outside), outside.as_uri()]
    rows = "".join(f"{name},a secret\n" for name in names)
    (data / "metadata.csv").write_text(f"file_name,text\na.png,a cat\n{rows}")
    report = impasto.check(data)
    assert (report["usable"], report["captions"]["examples"]) == (1, {"a.png": ["a cat"]})
    assert sorted(entry["path"] for entry in report["skipped"]) == sorted(names)


def test_songs(tmp_path, monkeypatch):
    monkeypatch.setattr(songs, "MOST_NOTES", 100)
    write_midi(tmp_path / "fine.mid", triads([0, 5, 7, 0]), ticks=32_767)
    write_midi(tmp_path / "busy.mid", triads([0] * 20))
    write_midi(tmp_path / "long.mid", {"": [(2**25, 60, 1)]}, ticks=4)
    write_zeros(tmp_path / "large.mid", 2**28)
    arrays = {"notes": np.zeros(2**26, np.uint8), "db_pos": [0, 16], "chord": [0]}
    np.savez_compressed(tmp_path / "packed.npz", **arrays)
    impasto.check(tmp_path)
    with within(16):
        report = impasto.check(tmp_path)
    assert report["usable"] == 1
    for reason in ("over 100 notes", "longer than 10,000 bars", "larger than 8", "more than 64"):
        assert reason in reasons(report)


@pytest.mark.parametrize(
    ("name", "kind", "shape"),
    [
        ("level_0", "|u1", (2**11, 2**10, 2**10)),
        ("level_0", "<i4", (10**8, 1, 1)),
        ("names", "<U100000000", (20,)),
        ("format_version", "<i8", (2**16, 2**16)),
    ],
)
def test_a_token_file_is_refused_by_what_it_claims(tokenizer, tmp_path, name, kind, shape):
    header = {"descr": kind, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr(f"{name}.npy", buffer.getvalue())
    model = impasto.load(tokenizer)
    with within(8), pytest.raises(UserError, match="10,000,000 images and 4 GiB"):
        token_files.TokenFile(tmp_path / "a.npz", model)


def test_no_token_file_is_written_that_could_not_be_read(tokenizer, tmp_path):
    grids = [torch.zeros(1, *shape, dtype=torch.long) for shape in ((1, 2**15), (2**15, 1))]
    items = [token_files.Encoded("a", (1, 1), [grid, grid]) for grid in grids]
    model = impasto.load(tokenizer)
    with within(8), pytest.raises(UserError, match="--resize"):
        token_files.write_tokens(tmp_path / "a.npz", items, model)


def test_a_token_file_from_the_future_is_told_as_that_whatever_it_holds(tokenizer, tmp_path):
    np.savez(tmp_path / "a.npz", format_version=2, names=np.array([{}]))
    with pytest.raises(UserError, match=r"format version 2.*Upgrade impasto"):
        impasto.decode(tokenizer, tmp_path / "a.npz", out=tmp_path / "out")
