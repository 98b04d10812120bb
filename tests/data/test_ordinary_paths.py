"""Folders and zip files as macOS and Windows leave them give what clean ones give."""

import shutil
import unicodedata
import zipfile

import pytest
from support.pictures import write_noise
from support.runs import assert_same_bits
from support.tiny import train_tiny

import impasto
from impasto.data.pixels.inputs import png_names

LITTER = [".DS_Store", "Thumbs.db", "desktop.ini", "__MACOSX/._0.png", "._0.png", "._0.txt"]
LITTER += ["$RECYCLE.BIN/0.png", ".ipynb_checkpoints/0-checkpoint.png", "~$metadata.csv"]
BRIEFLY = {"train.steps": 2, "data.holdout": 0}


def decomposed(name):
    return unicodedata.normalize("NFD", name)


@pytest.fixture(scope="module")
def messy(shapes, tmp_path_factory):
    """`shapes` in the same order, under other names, half of it behind links, among litter."""
    folder = tmp_path_factory.mktemp("messy") / "Мои фото [2024] 100%"
    for colour, name in {"blue": decomposed("blå färg"), "red": "赤 #1"}.items():
        (own := folder.with_name(colour)).mkdir()
        for path in (shapes / colour).iterdir():
            put = shutil.copy if colour == "red" else lambda source, link: link.symlink_to(source)
            put(path, own / f"{path.stem} it's {name}.v2.PNG")
        for litter in LITTER:
            (own / litter).parent.mkdir(exist_ok=True)
            (own / litter).write_bytes(b"\0\5\x16\7")
        folder.mkdir(exist_ok=True)
        (folder / name).symlink_to(own)
    with zipfile.ZipFile(folder.with_name("Архив.ZIP"), "w") as archive:
        for name in folder.iterdir():
            for path in name.rglob("*"):
                archive.write(path, path.relative_to(folder.parent))
        archive.writestr(f"__MACOSX/._{folder.name}", b"\0\5\x16\7")
    return {"folder": folder, "zip": folder.with_name("Архив.ZIP")}


@pytest.mark.slow(but=["zip"])
@pytest.mark.parametrize("form", ["folder", "zip"])
def test_they_train_and_encode_as_clean_data_does(messy, form, shapes, tokenizer, tmp_path):
    report = impasto.check(messy[form])
    assert (report["usable"], report["skipped"], len(report["classes"])) == (20, [], 2)
    run = train_tiny("gan", messy[form], tmp_path / "mein Lauf ü 猫", BRIEFLY)
    assert_same_bits(run, train_tiny("gan", shapes, tmp_path / "clean", BRIEFLY))

    impasto.encode(tokenizer, messy[form], out=tmp_path / "коды.NPZ")
    decoded = impasto.decode(tokenizer, tmp_path / "коды.NPZ", out=tmp_path / "из кодов")
    clean = impasto.reconstruct(tokenizer, shapes, out=tmp_path / "plain")
    assert [path.read_bytes() for path in decoded] == [path.read_bytes() for path in clean]
    assert decoded[-1].name == "9 it's 赤 #1.v2.png"


def test_results_stay_apart_where_a_file_system_ignores_case_and_the_form_of_accents():
    names = png_names(["é.jpg", decomposed("é.jpg"), "É.jpg"])
    assert len({unicodedata.normalize("NFC", name).lower() for name in names}) == 3


def test_a_caption_finds_its_picture_whichever_way_accents_are_stored(tmp_path):
    write_noise(tmp_path / decomposed("é.PNG"))
    write_noise(tmp_path / "한.png")
    (tmp_path / "é.TXT").write_text("one")
    (tmp_path / "metadata.csv").write_bytes(decomposed("file_name,text\n한.png,two").encode())
    assert list(impasto.check(tmp_path)["captions"]["examples"].values()) == [["one"], ["two"]]


def test_pairs_match_whichever_way_accents_are_stored(tmp_path):
    for name in ("A/é.png", decomposed("B/é.JPG"), "A/x.png", "B/x.png"):
        write_noise(tmp_path / "data" / name)
    report = impasto.check(tmp_path / "data")
    assert (report["domains"]["pairs"], report["skipped"]) == (2, [])


def test_a_name_as_long_as_names_may_be_has_a_result(tokenizer, tmp_path):
    source = write_noise(tmp_path / f"{'long ' * 50}a.png")
    (path,) = impasto.reconstruct(tokenizer, source, out=tmp_path / "out")
    assert (path.name, path.is_file()) == (source.name, True)


def test_a_class_from_macos_is_found_as_it_is_typed(messy, tmp_path):
    model = impasto.load(train_tiny("gan", messy["zip"], tmp_path, BRIEFLY))
    typed, stored = (model.sample(1, label=name) for name in ("blå färg", decomposed("blå färg")))
    assert typed.equal(stored)
