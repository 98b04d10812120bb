"""Labels and captions in the forms that tools write them are read right, or refused."""

import io
import json
import shutil
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.pictures import write_noise

from impasto import UserError
from impasto.data.layout.images import list_images
from impasto.data.pixels.cache import cache_key
from impasto.data.shards.source import open_roots
from impasto.data.text import prompts
from impasto.data.text.caption_files import find_captions


@pytest.fixture
def read(tmp_path):
    """Gives the listing, and the captions. Neither opens a picture, so those stay empty."""

    def read(files, pictures=("a.png", "b.png"), column=None, lines="auto"):
        for name, content in (dict.fromkeys(pictures, "") | files).items():
            (path := tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        listing = list_images(open_roots([tmp_path / "data"]))
        found = find_captions(listing, column, lines)
        return listing, found and {key[2:]: texts for key, texts in found.texts.items()}

    return read


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def labels(listing):
    return [file.label for file in listing.files]


CHUNKS = [f"{n // 2:05d}/img{n:08d}.png" for n in range(4)]


@pytest.mark.parametrize(
    "written", [[0, 1, 2, 0], [0.0, 1.0, 2.0, 0.0], [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]]
)
def test_stylegans_labels_are_the_classes(read, tmp_path, written):
    table = json.dumps({"labels": list(zip(CHUNKS, written, strict=True))})
    listing, _ = read({"dataset.json": table}, CHUNKS)
    archive = shutil.make_archive(tmp_path / "z", "zip", tmp_path, "data")
    for own in (listing, list_images(open_roots([archive]))):
        assert (labels(own), own.notes) == (["0", "1", "2", "0"], [])


def test_other_labels_need_another_cache(read):
    tables = (json.dumps({"labels": [[name, k] for name in CHUNKS]}) for k in (0, 1))
    (first, _), (second, _) = (read({"dataset.json": table}, CHUNKS) for table in tables)
    assert cache_key(first.files) != cache_key(second.files)


@pytest.mark.parametrize(
    ("table", "note"),
    [
        ('{"labels": null}', None),
        ('{"labels": [', "cannot be read"),
        (json.dumps({"labels": [[name, [0.3, 0.7]] for name in CHUNKS]}), "is no class"),
        ('{"labels": [["other.png", 1]]}', "has no label for 00000/"),
    ],
)
def test_stylegans_folders_are_never_classes(read, table, note):
    listing, _ = read({"dataset.json": table}, CHUNKS)
    assert labels(listing) == [None] * 4
    assert [note in line for line in listing.label_faults] == ([True] if note else [])


def test_another_tools_dataset_json_leaves_the_classes(read):
    listing, _ = read({"dataset.json": '{"labels": {"0": "cat"}}'}, ["cat/a.png", "dog/a.png"])
    assert (labels(listing), listing.notes) == (["cat", "dog"], [])


@pytest.mark.parametrize("name", ["prompt.json", "prompt.jsonl", "metadata.jsonl"])
@pytest.mark.parametrize(
    ("hint", "result"),
    [("source", "target"), ("conditioning_image", "image"), ("input_image", "edited_image")],
)
def test_a_controlnet_table_describes_its_targets(read, name, hint, result):
    rows = [{hint: f"x/{n}.png", result: f"y/{n}.png", "prompt": f"tile {n}"} for n in "ab"]
    listing, texts = read({name: lines(rows)}, [f"{f}/{n}.png" for f in "xy" for n in "ab"])
    assert texts == {"y/a.png": ["tile a"], "y/b.png": ["tile b"]}
    (note,) = listing.notes
    assert f"{name} go to the pictures in its column {result}, and not to those in {hint}" in note


def test_two_columns_of_pictures_with_no_telling_names_are_refused(read):
    with pytest.raises(UserError, match=r"in left or in right. Rename"):
        read({"metadata.csv": "left,right,text\na.png,b.png,a cat\n"})


WRAP = "A red owl sits on a long branch in the snow, and looks at"


@pytest.mark.parametrize(
    "text",
    [
        "**Subject:**\nA red owl.\n\n**Style:**\nWatercolour.",
        "# Owl\nA red owl",
        "Subject: a red owl\nStyle: watercolour",
        "A red owl\n- in snow\n- at night",
        "An owl sits.\n\nIt is red.",
        f"{WRAP}\nthe moon.",
        "owl,\nred,\nsnow",
        "{\n'subject': 'a door'\n}",
    ],
)
def test_lines_that_may_be_one_description_need_the_setting(read, text):
    files = {"a.txt": text, "b.txt": "a cat"}
    with pytest.raises(UserError, match=r"a\.txt hold one caption or several.*data\.caption_lines"):
        read(files)
    assert read(files, lines="joined")[1] == {"a.png": [" ".join(text.split())], "b.png": ["a cat"]}
    assert read(files, lines="separate")[1]["a.png"] == list(filter(None, text.split("\n")))


FIELDS = {"subject": "a café door", "light": {"time": "evening"}}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (json.dumps(FIELDS, indent=4), [json.dumps(FIELDS, ensure_ascii=False)]),
        (f"```json\n{json.dumps(FIELDS, indent=2)}\n```", [json.dumps(FIELDS, ensure_ascii=False)]),
        (json.dumps({"caption": "a door", "model": "x"}, indent=2), ["a door"]),
        (json.dumps([{"text": "a door"}, {"text": "a gate"}], indent=2), ["a door", "a gate"]),
        (json.dumps(["a door", "a gate"], indent=2), ["a door", "a gate"]),
        ("{red|blue} door", ["{red|blue} door"]),
        ("[trigger] a door", ["[trigger] a door"]),
    ],
)
def test_json_in_a_text_file_is_read_as_json(read, text, expected):
    assert read({"a.txt": text})[1] == {"a.png": expected}


def test_a_field_of_json_files_that_may_hold_captions_must_be_named(read):
    files = dict.fromkeys(["a.json", "b.json"], '{"long_caption": "a red door", "width": 8}')
    with pytest.raises(UserError, match=r"text\.column=long_caption"):
        read(files)
    assert read(files, column="long_caption")[1]["a.png"] == ["a red door"]


def test_a_field_of_json_can_be_named_and_prompts_may_be_json(read, tmp_path):
    files = {"a.txt": json.dumps(FIELDS, indent=2)}
    assert read(files, column="subject")[1] == {"a.png": ["a café door"]}
    assert prompts.lines(tmp_path / "data" / "a.txt") == read(files)[1]["a.png"]


@pytest.mark.parametrize(
    "captions",
    [
        ["a red owl", "an owl in snow"],
        ["A red owl. It sits.", "An owl in snow."],
        [WRAP.lower(), "this owl is red,", "an owl in snow."],
        ["photo: a red owl", "photo: an owl in snow"],
    ],
)
def test_a_caption_on_each_line_stays_so_in_silence(read, captions):
    listing, texts = read({"a.txt": "\n".join(captions) + "\n\n"})
    assert (texts, listing.notes) == ({"a.png": captions}, [])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"all.json": '{"data": [{"image": "a.png", "caption": "a cat"}]}'}, ["a cat"]),
        ({"captions.json": '{"a.png": "a cat", "a.png": "a pet"}'}, ["a cat", "a pet"]),
        ({"train.csv": "image_id,caption\na,a cat\n"}, ["a cat"]),
        ({"a.json": '{"prompt": "a cat", "seed": 1}'}, ["a cat"]),
        ({"a.txt": "\x1b[32ma cat\x1b[0m"}, ["a cat"]),
        ({"metadata.csv": "file_name,text\na.png,a cat\nb.png,NaN\n"}, ["a cat"]),
        ({"metadata.csv": "url,picture,text\nhttp://x/9.png,a.png,a cat\n"}, ["a cat"]),
    ],
)
def test_other_ways_to_write_a_caption(read, files, expected):
    listing, texts = read(files)
    assert (texts, listing.notes) == ({"a.png": expected}, [])


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.txt": "a cat\n1 2 3 4 go"}, "lines of numbers"),
        ({"a_text.txt": "a cat", "b_text.txt": "a dog"}, "no picture beside them has"),
        ({"list.txt": "a.png\ta small cat\n"}, "rename it to captions.txt"),
        ({"captions.xlsx": "x"}, "save it as CSV"),
        ({"captions.json": '[["a.png", "a cat"]]'}, "form is unknown"),
        ({"train.csv": 'image,text\na.png,"a cat\nb.png,a dog\n'}, "never closed"),
        ({"prompt.json": '{"target": "a.png", "prompt": "a cat"}\n{oh'}, "line 2"),
        ({"train.csv": "image,title\na.png,a small cat\n"}, "text.column=title"),
        ({"train.csv": "key,caption\na,a cat\n"}, "column key names the pictures"),
    ],
)
def test_captions_that_cannot_be_read_are_refused(read, files, words):
    with pytest.raises(UserError, match=f"{words}.*condition=none") as refusal:
        read(files)
    assert all(name in str(refusal.value) for name in files)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"a.txt": "café".encode("cp1252"), "b.txt": "thé".encode("cp1252")}, "Windows-1252"),
        ({"a.txt": "", "b.txt": ""}, "no captions in"),
        ({"metadata.csv": "file_name,text\na.png,\n"}, "no captions in"),
        ({"metadata.json": ""}, "no captions in"),
    ],
)
def test_empty_files_and_old_encodings_are_named(read, files, words):
    (note,) = read(files)[0].notes
    assert words in note
    assert all(name in note for name in files)


@pytest.mark.parametrize(
    "files",
    [
        {"README.txt": "About these", "LICENSE.txt": "Free to use", "notes.txt": "to do, soon"},
        {"terms/zlib.txt": "Free to use", "terms/mit.txt": "Free to use", "SOURCE.txt": "Mine"},
        {"labels/a.txt": "0 0.5 0.5 0.1 0.1", "labels/b.txt": "1 0.5 0.5 0.1 0.1"},
        {"boxes.csv": "filename,xmin,ymin\na.png,1,2\n", "sales.csv": 'a,"b\n1,2'},
        {"info.json": '{"description": "my data set", "image": "a.png"}'},
    ],
)
def test_files_that_hold_no_captions_make_no_noise(read, files):
    listing, texts = read(files)
    assert (texts, listing.notes) == (None, [])


def test_parquet_shards_name_the_columns_that_are_not_used_once(read):
    columns = {"image": [b"x"], "image_2": [b"y"], "label": [3.0], "class": ["cat"]}
    pq.write_table(pa.table(columns), file := io.BytesIO())
    listing, _ = read({f"{n}.parquet": file.getvalue() for n in range(5)}, [])
    assert labels(listing) == ["3"] * 5
    images, classes = listing.notes
    assert "each sample's image_2" in images
    assert "column label, and not of class" in classes


@pytest.mark.parametrize(
    ("fields", "words"), [(b"{oh", "cannot be read"), (b'{"labels": [1, 2]}', "holds lists")]
)
def test_a_tar_shard_tells_of_fields_that_it_cannot_use(read, tmp_path, fields, words):
    picture = write_noise(tmp_path / "a.png")
    (tmp_path / "a.json").write_bytes(fields)
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for path in (picture, tmp_path / "a.json"):
            archive.add(path, path.name)
    (note,) = read({"0.tar": file.getvalue()}, [])[0].notes
    assert "0.tar" in note
    assert words in note
