"""Partners whose names differ by a mark, and which pairs `eval` scores."""

import shutil

import numpy as np
import pytest
from PIL import Image

from impasto import UserError
from impasto.data.kind import DataRequest, StoredData
from impasto.data.pairs.kind import Pairs, TwoDomains, list_sides
from impasto.data.pairs.layout import require_pairs
from impasto.data.pairs.settings import DomainSettings

pytestmark = pytest.mark.usefixtures("cache")


def write(root, pattern, numbers=range(1, 13)):
    """Flat pictures, whose grey level is their number."""
    for number in numbers:
        path = root / f"{pattern.format(number)}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), number).save(path)


def paired_names(*roots, **settings):
    sides = list_sides(roots, DomainSettings(**settings))
    require_pairs(sides)
    partner = {file.label: file.name for file in sides.b.files}
    return {file.name: partner[file.label] for file in sides.a.files if file.label in partner}


def expected(a, b, numbers=range(1, 13)):
    return {f"{a.format(n)}.png": f"{b.format(n)}.png" for n in numbers}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("LR/{:04}x4", "HR/{:04}"),
        ("A/{:04}x4m", "B/{:04}"),
        ("DIV2K_train_LR_bicubic/X4/{:04}x4", "DIV2K_train_HR/{:04}"),
        ("set/train/lr_x2/{}_2x", "set/train/hr/{}"),
        ("input/input_{:03}", "target/target_{:03}"),
        ("trainA/Input-{}", "trainB/target_{:03}"),
        ("input_{:03}", "target_{:03}"),
        ("img_{:03}_SRF_4_LR", "img_{:03}_SRF_4_HR"),
        ("{}_A", "{}_B"),
        ("LR/Canon_{:03}_LR4", "HR/Canon_{:03}_HR"),
        ("noisy/{:04}_NOISY_SRGB_010", "gt/{:04}_GT_SRGB_010"),
        ("low/{}", "high/{:05}"),
    ],
)
def test_customary_marks_are_read(tmp_path, a, b):
    write(tmp_path, a)
    write(tmp_path, b)
    assert paired_names(tmp_path) == expected(a, b)


def test_two_folders_and_a_missing_file(tmp_path):
    write(tmp_path / "small", "{:04}x3", range(2, 13))
    write(tmp_path / "full", "{:04}")
    found = paired_names(tmp_path / "small", tmp_path / "full")
    assert found == expected("{:04}x3", "{:04}", range(2, 13))


@pytest.mark.parametrize(
    ("a", "b", "first"),
    [
        ("A/cat_{}", "B/dog_{}", 1),
        ("A/img_{}", "B/photo_{}", 1),
        ("LR/scene20_{}", "HR/scene21_{}", 1),
        ("A/{}_ch00", "B/{}_ch01", 1),
        ("input/input_{}", "target/target_{}", 0),
        ("input_{}", "target_{}", 0),
    ],
)
def test_a_doubtful_pairing_is_left_to_the_user(tmp_path, a, b, first):
    write(tmp_path, a, range(first, first + 12))
    write(tmp_path, b)
    with pytest.raises(UserError, match=r"If those two are a pair, set data\.layout=matched"):
        paired_names(tmp_path)
    assert list_sides([tmp_path], DomainSettings()).layout == "unpaired"
    assert paired_names(tmp_path, layout="matched") == expected(a, b, range(1, first + 12))


@pytest.mark.parametrize(
    ("patterns", "cause"),
    [
        (["LR/X2/{}x2", "LR/X4/{}x4", "HR/{}"], "several scales: x2, x4"),
        (["LR/{}x2", "LR/{}x4", "HR/{}"], "several scales: x2, x4"),
        (["LR/{}", "HR/77{}"], "24 of 24 files have no partner of the same name"),
    ],
)
def test_a_refusal_gives_the_cause(tmp_path, patterns, cause):
    for pattern in patterns:
        write(tmp_path, pattern)
    with pytest.raises(UserError, match=cause) as refusal:
        paired_names(tmp_path)
    assert "cyclegan" not in str(refusal.value)


def levels(batches):
    sides = (side.batch(np.arange(len(side)))["image"] for side in batches.sides.values())
    return [{round(127.5 * (float(picture.mean()) + 1)) for picture in side} for side in sides]


@pytest.mark.slow(but=["Pairs-*", "*-x*"])
@pytest.mark.parametrize(
    ("kind", "names"), [(Pairs, "{}"), (TwoDomains, "{}"), (TwoDomains, "x{}y")]
)
def test_test_files_are_for_eval_alone_and_training_files_never(tmp_path, kind, names):
    data = tmp_path / "data"
    write(data, "trainA/{}", range(1, 13))
    write(data, f"trainB/{names}", range(1, 13))

    def scored(root, **settings):
        request = DataRequest((str(data),), DomainSettings(**settings), None)
        found = kind.prepare(request)
        stored = StoredData(tmp_path, found.spec, found.items, request.roots, found.record(), {})
        opened = found.open(request)
        part = kind.held_out(DataRequest((str(root),), request.settings, None), found.spec, stored)
        return levels(opened.train), levels(opened.validation), levels(part.validation)

    trained, validated, found = scored(data)
    assert found == validated == scored(shutil.copytree(data, tmp_path / "copy"))[2]
    assert not found[0] & trained[0]
    with pytest.raises(UserError, match="Nothing in this data was held out"):
        scored(data, holdout=0)
    write(data, "testA/{}", [100, 101])
    write(data, f"testB/{names}", [100, 101])
    assert scored(data) == (trained, validated, [{100, 101}] * 2)
