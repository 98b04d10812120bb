"""The GAN with a pretrained critic: when it is chosen, its anchor, and what it learns."""

import shutil
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file
from support.networks import tiny_backbone, write_resnet
from support.runs import assert_same_bits, rows_of, stopped_at
from support.tiny import train_tiny

import impasto
from impasto import Budget, DataSpec, UserError
from impasto.core.settings import nest
from impasto.engine.learner import Learner
from impasto.models.gan.anchor import Anchor
from impasto.models.gan.recipe import GanRecipe
from impasto.planning.completion import complete

PHOTOS, MINUTES = DataSpec(channels=3, height=48, width=80), Budget(1e13, "cpu", 600)
LEARNING = {"train.steps": 150, "log.every": 50}
LEARNING |= {"optimizers.generator.type": "muon", "optimizers.generator.lr": 1e-2}


def completed(given, spec=PHOTOS):
    return complete("gan", nest(given), spec, MINUTES, torch.device("cpu")).of_recipe


@pytest.mark.parametrize(
    "given",
    [{}, {"optimizers.generator.lr": 1e-3}, {"critic.width": 8}, {"model.network.widths": [8, 8]}],
)
def test_small_photographs_get_a_critic_and_are_drawn_whole(given):
    own = completed(given)
    assert (own.discriminator, own.model.network.type) == (None, "thin")
    assert own.critic is not None
    assert not GanRecipe.advice(PHOTOS, MINUTES, nest(given))


@pytest.mark.parametrize(
    "given", [{"loss": "hingegan"}, {"r1.weight": 0}, {"optimizers.generator.type": "adam"}]
)
def test_no_other_setting_takes_the_critic_away(given):
    assert completed(given).critic == completed({}).critic is not None


def test_a_setting_of_the_gan_from_scratch_is_refused_with_the_switch():
    with pytest.raises(UserError, match=r"(?s)no setting model.network.patch.*add critic=null"):
        completed({"model.network.patch": 2})
    assert completed({"model.network.patch": 2, "critic": None}).model.network.config.patch == 2


def test_thumbnails_and_whoever_declines_get_none():
    thumbnails = DataSpec(channels=3, height=32, width=32)
    assert completed({}, thumbnails).critic is completed({"critic": None}).critic is None


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("gan+critic", {"r1.weight": 1, "d_steps": 2}, "d_steps, r1 cannot be set"),
        ("gan+critic", {"r1.every": 4}, "r1 cannot be set"),
        ("gan+critic", {"model.noise_width": 5}, "take 6 numbers of the noise"),
        ("gan", {"anchor.look": 2}, "anchor needs a critic"),
        ("gan", {"discriminator": None}, "needs a critic"),
    ],
)
def test_settings_that_would_do_nothing_are_refused(name, given, message, shapes, tmp_path):
    with pytest.raises(UserError, match=message):
        train_tiny(name, shapes, tmp_path / "run", given)


def described(images, labels, **settings):
    spec = DataSpec(channels=1, height=4, width=4, classes=("a", "b"))
    anchor = Anchor(Anchor.Config(layout=5, look=2, **settings), spec, layout=16, look=3)
    looks = images.square().view(-1, 4, 4)[:, :3].mean(2)
    batch, descriptors = (
        {"image": images, "label": labels},
        torch.cat([images.flatten(1), looks], 1),
    )
    anchor.measure([(batch, descriptors)])
    normal = torch.randn(len(images), 9)
    return anchor.described(normal, batch, descriptors), normal


def test_descriptions_are_like_normal_noise_and_do_not_tell_the_class():
    torch.manual_seed(0)
    labels = torch.arange(2000) % 2
    images = torch.randn(2000, 1, 4, 4) * torch.rand(4, 4) + labels.view(-1, 1, 1, 1)
    found, normal = described(images, labels)
    torch.testing.assert_close(found.T.cov(), torch.eye(9), atol=0.1, rtol=0)
    assert found[labels == 1].mean(0).abs().max() < 0.1
    assert torch.equal(found[:, 7:], normal[:, 7:])


def test_pictures_that_are_all_alike_are_described_by_noise_alone():
    found, normal = described(torch.ones(6, 1, 4, 4), torch.arange(6) % 2, noise=0.25)
    torch.testing.assert_close(found[:, :7], normal[:, :7] / 2)


def test_it_learns_the_layout_and_samples_without_the_backbone(shapes, tmp_path):
    backbone = shutil.copytree(tiny_backbone(), tmp_path / "backbone")
    settings = LEARNING | {"train.steps": 50, "log.every": 10, "critic.backbone": str(backbone)}
    run = train_tiny("gan+critic", shapes, tmp_path / "run", settings)
    shutil.rmtree(backbone)
    first, *_, last = rows_of(run)
    assert last["generator/layout"] < 0.6 * first["generator/layout"]
    model = impasto.load(run)
    assert not torch.equal(model.sample(2, label="red"), model.sample(2, label="blue"))
    stored = load_file(run.path / "model" / "model.safetensors")
    assert all(key.startswith(("network.", "conditioner.")) for key in stored)


@pytest.mark.slow
def test_it_learns_its_classes_and_keeps_their_variety(shapes, tmp_path):
    run = train_tiny("gan+critic", shapes, tmp_path, LEARNING | {"train.steps": 300})
    red = impasto.load(run).sample(32, label="red")
    assert (red[:, 0].sum((1, 2)) > 2 * red[:, 2].sum((1, 2))).float().mean() > 0.9
    columns = red[:, 0].sum(1)
    assert (columns @ torch.arange(8.0) / columns.sum(1)).std() > 0.6  # the data's centres: 1.4


def test_a_caption_reaches_the_picture(captioned, encoder, tmp_path):
    settings = {"text.encoder": str(encoder), "train.steps": 2}
    model = impasto.load(train_tiny("gan+critic", captioned, tmp_path, settings))
    assert not torch.equal(*(model.sample(1, prompt=f"a {word} bar") for word in ("red", "blue")))


@pytest.mark.slow
def test_it_learns_what_its_captions_say(captioned, encoder, tmp_path):
    settings = {"text.encoder": str(encoder)} | LEARNING
    model = impasto.load(train_tiny("gan+critic", captioned, tmp_path / "run", settings))
    for channel, colour in enumerate(("red", "green", "blue")):
        assert model.sample(8, prompt=f"a {colour} bar").mean((0, 2, 3)).argmax() == channel


def test_a_resume_takes_the_backbone_from_a_new_place_but_no_other(shapes, tmp_path):
    with stopped_at(1):
        train_tiny("gan+critic", shapes, tmp_path / "run", {"train.steps": 2})
    other, moved = write_resnet(tmp_path / "other", 1), write_resnet(tmp_path / "moved")
    with pytest.raises(UserError, match="has other weights"):
        impasto.resume(tmp_path / "run", settings={"critic.backbone": str(other)})
    assert impasto.resume(tmp_path / "run", settings={"critic.backbone": str(moved)}).step == 2


@pytest.mark.slow
def test_onnx_draws_what_the_model_does_with_its_grain(shapes, tmp_path):
    from onnxruntime import InferenceSession

    settings = {"model.network.widths": [8, 8, 8, 8], "condition": "none"}
    model = impasto.load(run := train_tiny("gan+critic", shapes, tmp_path / "run", settings))
    assert model.network.grains
    impasto.export(run, out=tmp_path / "onnx", format="onnx")
    noise, session = torch.randn(3, 8), InferenceSession(tmp_path / "onnx" / "generator.onnx")
    expected = ((model.draw_from(noise, None) + 1) / 2).clamp(0, 1)
    found = torch.from_numpy(session.run(None, {"noise": noise.numpy()})[0])
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_run_that_died_before_its_first_step_measures_the_data_again(shapes, tmp_path):
    with mock.patch.object(Learner, "advance", side_effect=SystemExit), pytest.raises(SystemExit):
        train_tiny("gan+critic", shapes, tmp_path / "died", {"train.steps": 2})
    assert list((tmp_path / "died").glob("checkpoints/step-00000000.*"))
    again, straight = (
        train_tiny("gan+critic", shapes, tmp_path / name, {"train.steps": 2})
        for name in ("died", "straight")
    )
    assert_same_bits(again, straight)
