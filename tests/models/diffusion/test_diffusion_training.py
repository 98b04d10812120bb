"""Diffusion on images with classes: what it learns, and that each option acts."""

import numpy as np
import pytest
import torch
from PIL import Image
from support.float64 import WithoutFloat64
from support.learning import assert_draws_the_squares, assert_only_overfits
from support.places import PIXELS
from support.runs import rows_of
from support.tiny import train_tiny

import impasto
from impasto import UserError

LEARNING = {"train.steps": 400, "log.every": 100}


@pytest.fixture(scope="module")
def learned(shapes, tmp_path_factory):
    return impasto.load(
        train_tiny("diffusion", shapes, tmp_path_factory.mktemp("learned"), LEARNING)
    )


def test_diffusion_learns_its_classes(learned):
    assert_draws_the_squares(learned)


@pytest.mark.slow
@pytest.mark.parametrize(("process", "prediction"), [("flow", "v"), ("ddpm", "v"), ("ddpm", "x0")])
def test_the_other_forms_learn_too(shapes, tmp_path, process, prediction):
    form = {"model.process": {"type": process, "prediction": prediction}}
    run = train_tiny("diffusion", shapes, tmp_path, LEARNING | form)
    assert_draws_the_squares(impasto.load(run))
    assert_only_overfits(run)


@pytest.mark.slow
def test_alpha_is_learned_and_written(tmp_path):
    pixels = np.full((8, 8, 4), (200, 40, 40, 255), np.uint8)
    pixels[:, :4, 3] = 0
    (tmp_path / "data").mkdir()
    Image.fromarray(pixels).save(tmp_path / "data" / "a.png")
    settings = {"train.steps": 100, "train.batch_size": 4, "log.every": None}
    run = train_tiny("diffusion", tmp_path / "data", tmp_path / "run", settings)
    (path,) = impasto.sample(run, out=tmp_path / "out", n=1)
    found = np.array(Image.open(path))
    assert found[:, :4, 3].mean() < 40
    assert found[:, 4:].mean((0, 1)) == pytest.approx(pixels[0, 7], abs=40)


def test_inpainting_continues_what_is_kept(learned):
    images = torch.zeros(40, 3, 8, 8)
    images[:20, 0, 2:6, 2:6] = images[20:, 2, 2:6, 2:6] = 0.9
    mask = torch.zeros(8, 8, dtype=torch.bool)
    mask[:, 4:] = True
    result = learned.inpaint(images, mask, steps=10)
    assert torch.equal(result[..., :4], images[..., :4])
    strongest = result[:, :, 2:6, 4:6].mean((2, 3)).argmax(1)
    meant = torch.tensor([0] * 20 + [2] * 20)
    assert (strongest == meant).float().mean() > 0.7  # chance is a half
    options = [{}, {"repeats": 1}, {"label": "blue"}, {"seed": 1}]
    plain, *others = (learned.inpaint(images[:2], mask, steps=4, **own) for own in options)
    assert not any(torch.equal(plain, other) for other in others)
    with pytest.raises(UserError, match="shape"):
        learned.inpaint(images[..., :5], mask)


def test_guidance_extrapolates_from_the_unconditional_prediction(learned, monkeypatch):
    monkeypatch.setitem(vars(learned.config.sampling), "clip", False)
    none, plain, half = (learned.sample(4, label="red", steps=1, guidance=g) for g in (0, 1, 0.5))
    inside = (none > 0) & (none < 1) & (plain > 0) & (plain < 1)
    torch.testing.assert_close(half[inside], ((none + plain) / 2)[inside])
    assert torch.equal(none, learned.sample(4, label="blue", steps=1, guidance=0))
    assert not torch.equal(none, plain)


@pytest.mark.parametrize(
    "option",
    [{"sampler": "ddim"}, {"sampler": "ddpm"}, {"steps": 7}, {"guidance": 3}, {"seed": 1}],
    ids=str,
)
def test_each_sampling_option_acts(trained, option):
    model = impasto.load(trained["diffusion"])
    assert not torch.equal(model.sample(2, **option), model.sample(2))


def test_a_model_without_classes_refuses_a_label_and_guidance(shapes, tmp_path):
    model = impasto.load(train_tiny("diffusion", shapes, tmp_path, {"condition": "none"}))
    for option in ({"label": "red"}, {"guidance": 2}):
        with pytest.raises(UserError, match="classes"):
            model.sample(1, **option)


ACTING = {
    "model.network.blocks": 2,
    "model.network.patch": 1,
    "model.network.skips": "block",
    "model.network.attention": "transformer",
    "model.network.attention_levels": [0],
    "model.network.heads": 4,
    "model.network.groups": 2,
    "model.network.modulation": "add",
    "model.network.dropout": 0.5,
    "model.network.zero_init": False,
    "model.process.shift": 3,
    "model.process.prediction": "v",
    "model.conditioner.width": 5,
    "model.conditioner.dropout": 0.6,
    "model.conditioner.guidance": 4,
    "model.sampling.sampler": "ddpm",
    "model.sampling.steps": 2,
    "data.flip": True,
    "data.holdout": 0.4,
}


@pytest.mark.slow(but=["model.network.dropout", "model.process.shift", "data.flip"])
@pytest.mark.parametrize("key", ACTING)
def test_each_setting_changes_the_samples(shapes, trained, tmp_path, key):
    run = train_tiny("diffusion", shapes, tmp_path, {key: ACTING[key], "preview.every": None})
    assert not torch.equal(*(impasto.load(own).sample(2) for own in (run, trained["diffusion"])))


def test_no_process_sampler_or_score_sends_float64_to_the_device(tmp_path):
    dataset = list(np.random.default_rng(0).random((10, 8, 8, 3)))
    scores = {"metrics": "all", "samples": 4, "backbone": PIXELS}
    settings = {"train.steps": 2, "model.process": "ddpm", "data.holdout": 0.5}
    with WithoutFloat64():
        run = train_tiny("diffusion", dataset, tmp_path, settings | {"evaluation": scores})
        for sampler in ("multistep", "ddim", "ddpm"):
            assert impasto.load(run).sample(1, sampler=sampler).dtype == torch.float32
    assert any(key.startswith("evaluation/") for key in rows_of(run)[-1])


def test_inpainting_takes_a_users_float64(trained):
    images = torch.from_numpy(np.random.default_rng(0).random((2, 3, 8, 8)))
    with WithoutFloat64():
        model = impasto.load(trained["diffusion"])
        assert model.inpaint(images, images[0, 0].round()).dtype == torch.float32
