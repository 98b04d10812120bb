"""kohya's folders give their pictures a caption and a weight."""

import json
from collections import Counter

import numpy as np
import pytest
from support.pictures import write_noise

from impasto import UserError
from impasto.data.images.buckets import Buckets, BucketSettings
from impasto.data.kind import DataRequest, StoredData

pytestmark = pytest.mark.usefixtures("cache")


def request_for(root, folders, condition="auto", **settings):
    for folder in folders:
        for name in ("a.png", "b.png"):
            write_noise(root / folder / name)
    return DataRequest((str(root),), BucketSettings(size=8, **settings), condition=condition)


def drawn(data, count):
    indices, seeds = data.order(0, range(count))
    return Counter(data.choices(indices, seeds)[1])


def test_the_words_are_the_caption_and_the_number_is_the_weight(tmp_path):
    request = request_for(tmp_path / "img", ["10_zorb teapot", "4_quill lamp"])
    (tmp_path / "img" / "4_quill lamp" / "a.txt").write_text("a lit lamp")
    kind = Buckets.prepare(request)
    data = kind.open(request).train
    assert (kind.items, len(data)) == (4, 4)
    assert drawn(data, 28) == {"zorb teapot": 20, "quill lamp": 4, "a lit lamp": 4}

    record = json.loads(json.dumps(kind.record()))
    stored = StoredData(tmp_path, kind.spec, kind.items, request.roots, record, {})
    resumed = Buckets.reopen(request, stored).open(request).train
    for whole, part in zip(data.order(3, range(99)), resumed.order(3, range(37, 99)), strict=True):
        assert np.array_equal(whole[37:], part)
    assert not np.array_equal(data.order(3, range(99))[0], data.order(4, range(99))[0])


def test_the_weights_act_without_captions(tmp_path):
    request = request_for(tmp_path / "img", ["1_a", "3_b"], condition="none")
    data = Buckets.prepare(request).open(request).train
    assert (data.captions, np.bincount(data.order(0, range(8))[0]).tolist()) == (None, [1, 1, 3, 3])


@pytest.mark.parametrize(
    ("root", "folders", "captions"),
    [
        ("10_zorb teapot", [""], {"zorb teapot"}),
        ("1_project", ["img/5_ohwx_man"], {"ohwx_man"}),
        ("01_portraits", [""], None),
        ("img", ["2019_holiday", "20240501_trip"], None),
    ],
)
def test_which_folders_are_kohyas(tmp_path, root, folders, captions):
    texts = Buckets.prepare(request_for(tmp_path / root, folders)).texts
    assert (texts and {text for found in texts.values() for text in found}) == captions


@pytest.mark.parametrize(
    "folders", [["01_cats", "02_dogs"], ["10_cats", "more"], ["img/10_ohwx man", "reg/1_man"]]
)
def test_unclear_folders_are_refused_until_the_setting_decides(tmp_path, folders):
    with pytest.raises(UserError, match=r"data\.repeats=true"):
        Buckets.prepare(request_for(tmp_path, folders))
    plain = Buckets.prepare(request_for(tmp_path, folders, repeats=False))
    assert (plain.texts, plain.weights) == (None, {})
    assert Buckets.prepare(request_for(tmp_path, folders, repeats=True)).weights
