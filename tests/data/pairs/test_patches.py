"""Patches of pairs at their own resolution, the choice of those, and inputs that are made."""

import math
import mmap
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support.pictures import write_noise

from impasto import UserError
from impasto.core.settings import validate
from impasto.data.kind import DataRequest
from impasto.data.pairs.kind import Pairs, TwoDomains
from impasto.data.pairs.settings import DomainSettings
from impasto.nn.resampling import enlarged, shrunk


def opened(source, kind=Pairs, **settings):
    roots, dataset = ((), source) if isinstance(source, list) else ((str(source),), None)
    request = DataRequest(roots, validate(DomainSettings, settings), dataset)
    found = kind.prepare(request)
    return found, found.open(request)


def batch_of(data, count=64):
    return data.train.batch(*data.train.order(0, range(count)))


def noise(size, seed=0):
    return np.random.default_rng(seed).integers(0, 256, size, np.uint8)


def write_pairs(folder, sizes, target=lambda a: 255 - a):
    for name in "AB":
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, size in enumerate(sizes):
        Image.fromarray(a := noise(size, number)).save(folder / "A" / f"{number}.png")
        Image.fromarray(target(a)).save(folder / "B" / f"{number}.png")
    return folder


def doubled(a):
    return a.repeat(2, 0).repeat(2, 1)


@pytest.mark.parametrize("cache", [True, False])
def test_a_pair_of_any_size_gets_one_crop_flip_and_turn(cache, tmp_path):
    folder = write_pairs(tmp_path, [(40, 24), (16, 64), (5, 9)])
    data = opened(folder, patch=8, flip=True, turns=True, cache=cache)[1]
    assert len(data.train) == 15 + 16 + 1  # as many as would cover each
    batch = batch_of(data)
    assert batch["a"].shape == (64, 1, 8, 8)
    torch.testing.assert_close(batch["b"], -batch["a"])
    assert len(batch["a"].unique(dim=0)) > 56
    assert torch.equal(batch["a"], batch_of(opened(folder, patch=8, flip=True, turns=True)[1])["a"])


@pytest.mark.parametrize(("flip", "turns", "forms"), [(0, 0, 1), (1, 0, 2), (0, 1, 4), (1, 1, 8)])
def test_flips_and_turns_come_only_on_request(flip, turns, forms, tmp_path):
    data = opened(write_pairs(tmp_path, [(8, 8)]), patch=8, flip=bool(flip), turns=bool(turns))[1]
    assert len(batch_of(data, 128)["a"].unique(dim=0)) == forms


def test_patches_are_the_pictures_own_pixels_from_all_over_it(tmp_path):
    data = opened(write_pairs(tmp_path, [(10, 10)]), patch=8)[1]
    windows = torch.from_numpy(noise((10, 10))).unfold(0, 8, 1).unfold(1, 8, 1).flatten(0, 1)
    found = (127.5 * (batch_of(data, 200)["a"][:, 0] + 1)).round().byte().unique(dim=0)
    assert torch.equal(found, windows.unique(dim=0))


@pytest.mark.parametrize("source", ["files", "dataset"])
def test_a_whole_factor_enlarges_and_the_two_sides_line_up(source, tmp_path):
    sizes = [(20, 12), (9, 30)]
    if source == "files":  # a remainder is left over, as when the small one was made by division
        data = write_pairs(tmp_path, sizes, lambda a: np.pad(doubled(a), (0, 1)))
    else:
        data = [(noise(size), doubled(noise(size))) for size in sizes]
    data = opened(data, patch=8, flip=True, turns=True)[1]
    batch = batch_of(data)
    assert data.spec.domains.factor == 2
    torch.testing.assert_close(batch["a"], enlarged(batch["b"][:, :, ::2, ::2], 2))


@pytest.mark.parametrize("source", ["files", "dataset"])
@pytest.mark.parametrize("rounding", [math.ceil, math.floor, round])
@pytest.mark.parametrize("is_stretched", [False, True])
def test_inputs_of_rounded_sizes_enlarge_and_line_up(source, rounding, is_stretched, tmp_path):
    pairs = []
    for number, size in enumerate([(67, 51), (49, 65), (63, 53), (57, 46)]):
        large = Image.fromarray(noise((16, 16), number)).resize(size, Image.Resampling.BICUBIC)
        width, height = (rounding(side / 4) for side in size)
        padded = np.pad(large, (0, 4), "symmetric")[: 4 * height, : 4 * width]
        small = (large if is_stretched else Image.fromarray(padded)).resize((width, height))
        pairs.append((small, large))
        for name, picture in {"LR": small, "HR": large}.items():
            (tmp_path / name).mkdir(exist_ok=True)
            picture.save(tmp_path / name / f"{number}.png")
    found, data = opened(tmp_path if source == "files" else pairs, patch=24)
    assert (data.spec.domains.factor, list(found.skipped)) == (4, [])
    a, b = batch_of(data).values()
    assert (a - shrunk_and_enlarged(b))[..., 6:-6, 6:-6].abs().mean() < 0.01


def shrunk_and_enlarged(images):
    return enlarged(shrunk(images, 4), 4)


def test_larger_targets_without_a_whole_factor_are_refused_by_their_sizes(tmp_path):
    write_pairs(tmp_path, [(16, 20)] * 2, lambda a: noise((24, 30)))
    with pytest.raises(UserError, match=r"16x20 and 24x30.*data\.patch=none"):
        opened(tmp_path)
    assert opened(tmp_path, patch="none")[1].spec.domains.factor == 1


def test_a_pair_that_does_not_line_up_is_named(tmp_path):
    write_noise(write_pairs(tmp_path, [(16, 16)] * 3) / "B" / "2.png", (16, 17), "L")
    found, data = opened(tmp_path, patch=8)
    assert "A is 16x16 and B is 16x17" in found.skipped[0][1]
    assert len(data.train) == 8


def test_the_recorded_settings_of_patches_have_no_size_that_would_undo_them(tmp_path):
    found, _ = opened(write_pairs(tmp_path, [(100, 100)] * 2, lambda a: a // 2))
    for key, value in Pairs.settings_of(found.spec)["data"].items():
        assert opened(tmp_path, **{key: value})[0].spec == found.spec, key


def unrelated(a):
    return noise(a.shape, 99)


@pytest.mark.parametrize(
    ("side", "target", "settings", "reason"),
    [
        (64, unrelated, {}, None),
        (100, unrelated, {}, None),
        (200, unrelated, {}, "large and few"),
        (100, lambda a: a // 2, {}, "fine detail"),
        (100, lambda a: a.astype("u2"), {}, "measured values"),
        (20, doubled, {}, "enlarges 2 times"),
        (20, doubled, {"patch": "none"}, None),
        (200, unrelated, {"size": 32}, None),
    ],
)
def test_the_choice_follows_from_the_data_and_is_told(side, target, settings, reason, tmp_path):
    found, _ = opened(write_pairs(tmp_path, [(side, side)] * 2, target), **settings)
    assert found.spec.domains.patches == bool(reason)
    assert found.spec.domains.shrunk == (side > 64 and not reason)
    assert not reason or any(reason in note for note in found.notes)


@pytest.mark.parametrize("source", ["files", "dataset"])
@pytest.mark.parametrize("kind", ["shrunk2", "shrunk4", "grey", "noisy", "edges"])
def test_an_input_is_made_from_its_target(kind, source, tmp_path):
    picture = Image.new("RGB", (32, 32), (60, 90, 120))
    picture.paste((220, 200, 90), (16, 0, 32, 32))
    picture.save(tmp_path / "0.png")
    data = opened(tmp_path if source == "files" else [picture], input=kind)[1]
    a, b = batch_of(data).values()
    levels = 127.5 * (a[0] + 1).permute(1, 2, 0).squeeze(2)
    assert len(b.unique(dim=0)) == 1
    if kind == "grey":
        np.testing.assert_allclose(levels, picture.convert("L"), atol=1)
    elif kind == "noisy":
        assert len(a.unique(dim=0)) == 64
        assert (a - b).std((1, 2, 3)).mean() / 2 == pytest.approx(0.1, rel=0.2)
    elif kind == "edges":
        assert (levels[:, 15:17] < 1).all()
        assert (levels[:, :13] == 255).all()
    else:
        small = picture.resize((32 // int(kind[-1]),) * 2, Image.Resampling.BICUBIC)
        np.testing.assert_allclose(
            levels, small.resize((32, 32), Image.Resampling.BICUBIC), atol=1.5
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"patch": 7}, "multiple of that"),
        ({"patch": 8, "size": 16}, "Give only one"),
        ({"patch": 8, "margin": 2}, "Leave data.margin out"),
        ({"patch": "8x4", "turns": True}, "cannot be turned"),
        ({"noise": 0.3}, "for data.input=noisy"),
        ({"masks": "keep"}, "for data.input"),
        ({"caption_lines": "joined"}, "no captions"),
        ({"input": "grey"}, "have no colours"),
        ({"input": "noisy", "kind": TwoDomains}, "Train pix2pix"),
    ],
)
def test_what_cannot_be_done_is_refused(settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        opened(write_pairs(tmp_path, [(8, 8)], doubled), **settings)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="it asks Linux for the memory")
@pytest.mark.slow
def test_the_pictures_do_not_stay_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("impasto.data.pixels.ragged._BYTES_KEPT", 0)
    for end, number in product("AB", range(8)):
        (tmp_path / end).mkdir(exist_ok=True)
        Image.new("L", (2000, 2000)).save(tmp_path / end / f"{number}.png")
    data = opened(tmp_path, patch=64)[1]

    def megabytes_of_files(batches):
        for start in range(0, 4 * batches, 4):
            data.train.batch(*data.train.order(0, range(start, start + 4)))
        return int(Path("/proc/self/statm").read_text().split()[2]) * mmap.PAGESIZE / 1e6

    before = megabytes_of_files(1)
    assert megabytes_of_files(300) - before < 24  # of 64
