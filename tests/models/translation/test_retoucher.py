"""Translators that learn from the pretrained critic, and the generator that holds a copy of it."""

import shutil

import pytest
import torch
from support.foreign import stirred
from support.networks import tiny_backbone
from support.tiny import TINY, train_tiny
from torch.testing import assert_close

import impasto
from impasto import Budget, UserError
from impasto.core.settings import nest
from impasto.data.pairs.spec import PairSpec
from impasto.inference.tiling import Tiler
from impasto.migrations.run_settings import upgraded_settings
from impasto.models.translation.cut import CutRecipe
from impasto.models.translation.networks.reader import Reader
from impasto.models.translation.networks.retoucher import Retoucher
from impasto.models.translation.networks.texture import PERIOD, phasor_noise
from impasto.nn.adversary.pretrained import Pretrained
from impasto.nn.critic import FeaturePyramid
from impasto.nn.frozen import Role
from impasto.planning.completion import complete
from impasto.planning.config import read_recipe

UNPAIRED = ["cyclegan", "cut", "ugatit", "munit"]
MINUTES, HOUR = Budget(9e12, "cpu", 600), Budget(1.08e14, "cpu", 600)
COUNTS = {"low": [0], "high": [9], "least": [0], "most": [9], "file": {"format": "tiff"}}
SMALL = Retoucher.Config(widths=(8, 8, 8), reader=(8, 12), reader_depth=1)


def planned(recipe, given=(), side=128, budget=MINUTES, **domains):
    domains = {"channels_b": 3, "paired": False} | domains
    spec = PairSpec(channels=3, height=side, width=side, domains=domains)
    return complete(recipe, nest(dict(given)), spec, budget, torch.device("cpu")).of_recipe


def pyramid():
    return FeaturePyramid(str(tiny_backbone()), Role("A test", "nothing"), 3)


@pytest.mark.parametrize("recipe", UNPAIRED)
def test_photographs_get_the_critic_and_thumbnails_and_measurements_do_not(recipe):
    assert planned(recipe).critic
    assert not planned(recipe).discriminator
    for config in (
        planned(recipe, side=32),
        planned(recipe, channels_b=1, values_b=COUNTS | {"bounded": True}),
        planned(recipe, {"critic": None}),
        planned(recipe, read_recipe(f"{recipe}/paper")[1]),
    ):
        assert config.discriminator
        assert not config.critic


@pytest.mark.parametrize("given", [{"pool": 50}, {"model.network.halvings": 2}])
def test_a_setting_of_training_from_scratch_is_refused_with_its_switch(given):
    with pytest.raises(UserError, match="critic=null") as refusal:
        planned("cyclegan", given)
    assert str(refusal.value).count("critic=null") == 1


def test_an_hour_buys_256_pixels_which_are_learned_on_crops():
    assert [CutRecipe.largest_side(budget, {}) for budget in (MINUTES, HOUR)] == [128, 256]
    assert planned("cut").crop is None
    assert planned("cut", side=256, budget=HOUR).crop == 128


@pytest.mark.parametrize(("network", "has_critic"), [("resnet", False), ("retoucher", True)])
def test_a_model_that_is_started_from_keeps_its_kind_of_adversary(network, has_critic):
    spec = PairSpec(channels=3, height=64, width=64, domains={"channels_b": 3, "paired": False})
    settings = CutRecipe.inherited({"model": {"network": {"type": network}}}, spec)
    assert bool(planned("cut", settings).critic) == has_critic


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("cut+critic", {"model.network.reader": [8, 16]}, "differ from its model.network.reader"),
        ("cut+critic", {"critic.stages": 1}, "differ from its model.network.reader"),
        ("cut", {"model.network": TINY["cut+critic"]["model.network"]}, "which this run lacks"),
        ("ugatit", {"model.network.light": False, "crop": 4}, "only whole pictures"),
    ],
)
def test_settings_that_do_not_fit_are_refused(name, given, message, shapes, tmp_path):
    with pytest.raises(UserError, match=message):
        train_tiny(name, shapes, tmp_path / "run", given)


def test_a_resume_refuses_a_discriminators_weight_beside_the_critic(shapes, tmp_path):
    run = train_tiny("cut+critic", shapes, tmp_path / "run", {"train.steps": 1})
    with pytest.raises(UserError, match=r"weights\.discriminator cannot be set"):
        impasto.resume(run, settings={"train.steps": 2, "weights.discriminator": 1})


@pytest.mark.parametrize(("critic", "weight"), [({"stages": 3}, 0.5), (None, 2)])
def test_an_earlier_pix2pix_loses_the_weight_that_its_critic_ignored(critic, weight):
    stored = {"critic": critic, "detail_gain": 0, "head_start": 0, "weights": {"discriminator": 2}}
    assert upgraded_settings(stored)["weights"] == {"discriminator": weight}


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_reader_gives_the_backbones_own_features(channels):
    images, backbone = torch.randn(2, channels, 32, 48), pyramid()
    reader = Reader([8, 12], 1)
    reader.take(backbone, [images])
    assert_close(reader(images), backbone(images)[:2], atol=1e-4, rtol=1e-4)
    before = reader(images)
    reader.take(backbone, [images / 2])  # as when a new run starts from this model
    assert_close(reader(images), before)


def test_the_waves_have_full_contrast_and_tile_without_a_seam():
    torch.manual_seed(0)
    waves = phasor_noise()
    assert_close(waves.square().mean((0, 1)), torch.full([18], 0.5), atol=0.02, rtol=0)
    steps = (waves - waves.roll(1, 0)).abs().mean((1, 2))
    assert steps[0] < 1.2 * steps[1:].median()


def test_it_starts_as_a_copy_and_its_tiles_are_the_whole():
    torch.manual_seed(0)
    images, network = 1.6 * torch.rand(1, 3, 21, 3 * PERIOD + 5) - 0.8, retoucher()
    assert_close(network(images), images)
    with torch.no_grad():
        whole = stirred(network)(images)
        tiler = Tiler(network, channels=3, stride=network.stride, device=torch.device("cpu"))
        assert (whole - images).abs().mean() > 0.02
        assert_close(tiler(images, PERIOD), whole, atol=1e-4, rtol=0)


def retoucher():
    network = Retoucher(SMALL, shape=(3, 16, 16), channels=3)
    network.reader.take(pyramid(), [torch.randn(2, 3, 16, 16)])
    return network


@pytest.mark.slow(but=["cut"])
@pytest.mark.parametrize("recipe", [*UNPAIRED, "pix2pix"])
def test_it_learns_to_recolour_and_then_needs_no_backbone(recipe, shapes, tmp_path):
    backbone = shutil.copytree(tiny_backbone(), tmp_path / "backbone")
    settings = {"train.steps": 200, "train.batch_size": 4, "train.device": "cpu", "data.holdout": 0}
    settings["critic"] = {"backbone": str(backbone), "stages": 2, "width": 16, "jitter": 0.3}
    settings["model.network"] = {"widths": [16] * 3, "reader": [8, 12], "reader_depth": 1}
    if recipe == "pix2pix":
        settings["weights.adversarial"] = 1
    data = [shapes / "blue", shapes / "red"]
    run = impasto.train(recipe, data, out=tmp_path / "run", settings=settings)
    shutil.rmtree(backbone)
    results = impasto.load(run).translate(sorted((shapes / "blue").iterdir()))
    red, _, blue = results.mean((0, 2, 3))
    assert red > 1.5 * blue


def test_the_critic_sees_crops_of_the_side_that_is_set(shapes, tmp_path, monkeypatch):
    sides, look = set(), Pretrained.look

    def watched(adversary, real, step):
        sides.add(tuple(real.shape[2:]))
        return look(adversary, real, step)

    monkeypatch.setattr(Pretrained, "look", watched)
    train_tiny("cut+critic", shapes, tmp_path / "run", {"crop": 5, "train.steps": 1})
    assert sides == {(5, 5)}
