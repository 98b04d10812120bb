"""Continuous autoencoders, ours and diffusers', and diffusion on them."""

import shutil
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from support.runs import assert_same_bits, stopped_at
from support.tiny import TINY, train_tiny

import impasto
from impasto import UserError
from impasto.inference import coder
from impasto.models.diffusion.augmentation import changed
from impasto.models.diffusion.cached_views import CachedViews, FreshViews
from impasto.models.diffusion.recipe import DiffusionRecipe
from impasto.models.tokenizers.published.autoencoder_kl import AutoencoderKl

IMAGES = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def autoencoder(shapes, tmp_path_factory):
    longer = {"train.steps": 200, "crop": None, "log.every": 100}
    return train_tiny("autoencoder", shapes, tmp_path_factory.mktemp("autoencoder"), longer).path


@pytest.fixture(scope="module")
def kl(tmp_path_factory):
    """A pipeline's folder with a random AutoencoderKL, and that network."""
    from diffusers import AutoencoderKL

    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = AutoencoderKL(block_out_channels=[8, 8], norm_num_groups=2, **blocks).eval()
    network.save_pretrained((folder := tmp_path_factory.mktemp("pipeline")) / "vae")
    return folder, network


def test_it_restores_held_out_pictures_through_bounded_latents(autoencoder, shapes):
    scores = impasto.evaluate(autoencoder, shapes)["metrics"]
    assert set(scores) == {"psnr", "ssim"}
    assert scores["psnr"] > 16
    latents = impasto.load(autoencoder).encode(IMAGES[:, :, :7])
    torch.testing.assert_close(latents.square().mean(1), torch.ones(2, 4, 4))


def test_latents_made_in_tiles_are_those_of_the_whole_picture(autoencoder, monkeypatch):
    model, image = impasto.load(autoencoder), torch.rand(1, 3, 151, 130)
    whole = model.reconstruct(image)
    monkeypatch.setattr(coder, "_SURELY_FITS", 64**2)
    monkeypatch.setattr(coder, "_TILE_BYTES", 2**10)
    torch.testing.assert_close(model.reconstruct(image), whole)


def test_what_needs_tokens_says_so(autoencoder, shapes, tmp_path, cli):
    with pytest.raises(UserError, match="token file cannot hold"):
        impasto.encode(autoencoder, shapes, out=tmp_path / "tokens.npz")
    with pytest.raises(UserError, match="continuous autoencoder"):
        train_tiny("prior", shapes, tmp_path / "prior", tokenizer=autoencoder)
    with pytest.raises(UserError, match=r"floats \(N, 4, h, w\)"):
        impasto.load(autoencoder).decode(IMAGES)
    assert "4 numbers every 2 px" in cli("info", autoencoder).out


def test_diffusion_on_it_draws_and_inpaints(autoencoder, shapes, tmp_path):
    model = impasto.load(train_tiny("diffusion+latent", shapes, tmp_path, tokenizer=autoencoder))
    assert not torch.equal(model.sample(1, label="red"), model.sample(1, label="blue"))
    mask = torch.arange(8).expand(8, 8) < 4
    assert torch.equal(model.inpaint(IMAGES, mask)[..., 4:], IMAGES[..., 4:])


@pytest.mark.slow
def test_diffusion_on_it_learns_its_classes(autoencoder, shapes, tmp_path):
    settings = {"train.steps": 150, "log.every": 75, "model.augmentation": 0}
    model = impasto.load(train_tiny("diffusion+latent", shapes, tmp_path, settings, autoencoder))
    red = model.sample(16, label="red")
    assert (red[:, 0].sum((1, 2)) > 2 * red[:, 2].sum((1, 2))).float().mean() > 0.8


def test_cached_latents_train_as_those_made_at_each_step(
    autoencoder, shapes, tmp_path, monkeypatch
):
    settings = {"model.augmentation": 0, "data.flip": True}
    cached = train_tiny("diffusion+latent", shapes, tmp_path / "cached", settings, autoencoder)
    monkeypatch.setattr("impasto.training.building.tokenized", lambda data, _: data)
    fresh = train_tiny("diffusion+latent", shapes, tmp_path / "fresh", settings, autoencoder)
    losses = ([row["main/loss"] for row in run.metrics()] for run in (cached, fresh))
    assert next(losses) == pytest.approx(next(losses), 1e-3)


@pytest.mark.slow
def test_onnx_restores_what_the_model_does(autoencoder, tmp_path):
    from onnxruntime import InferenceSession

    impasto.export(autoencoder, out=tmp_path / "onnx", format="onnx")
    encoder, decoder = (
        InferenceSession(tmp_path / "onnx" / f"{n}.onnx") for n in ("encoder", "decoder")
    )
    (latents,) = encoder.run(None, {"image": IMAGES.numpy()})
    expected = impasto.load(autoencoder).reconstruct(IMAGES)
    np.testing.assert_allclose(decoder.run(None, {"latents": latents})[0], expected, atol=1e-4)


def test_a_diffusers_autoencoder_serves_resumes_and_travels_with_the_model(kl, shapes, tmp_path):
    folder, network = shutil.copytree(kl[0], tmp_path / "pipeline"), kl[1]
    straight = train_tiny("diffusion+latent", shapes, tmp_path / "straight", tokenizer=folder)
    with stopped_at(3):
        train_tiny("diffusion+latent", shapes, tmp_path / "resumed", tokenizer=folder)
    shutil.rmtree(folder)
    assert_same_bits(straight, impasto.resume(tmp_path / "resumed"))
    model = impasto.load(straight)
    assert model.sample(2).shape == (2, 3, 8, 8)  # the data's size, not the autoencoder's
    expected = network.decode(network.encode(2 * IMAGES - 1).latent_dist.mean).sample
    torch.testing.assert_close(
        model.tokenizer.reconstruct(IMAGES), (expected / 2 + 0.5).clamp(0, 1)
    )


def test_a_dear_encoder_sees_each_augmented_view_once(kl, shapes, tmp_path):
    settings = {"model.augmentation": 0.5, "cached_views": 3, "data.holdout": 0}
    straight = train_tiny("diffusion+latent", shapes, tmp_path / "straight", settings, kl[0])
    with mock.patch.object(AutoencoderKl, "to_latents", side_effect=AssertionError):
        with stopped_at(3):
            train_tiny("diffusion+latent", shapes, tmp_path / "resumed", settings, kl[0])
        assert_same_bits(straight, impasto.resume(tmp_path / "resumed"))


def test_cached_views_are_the_pictures_changed_as_their_labels_say(autoencoder, shapes, tmp_path):
    seen, settings = [], {"model.augmentation": 0.5, "cached_views": 4}

    def views_of(images, **options):
        seen.append((images, views := CachedViews(images, **options)))
        return views

    with mock.patch("impasto.models.diffusion.recipe.CachedViews", views_of):
        train_tiny("diffusion+latent", shapes, tmp_path, settings, autoencoder)
    images, views = seen[0]
    batch = views.batch(*(chosen := views.order(0, range(400))))
    is_plain = ~batch["changes"].any(1)
    assert is_plain.float().mean() == pytest.approx(0.5, abs=0.08)
    plain = impasto.load(autoencoder).to_latents(images.batch(*chosen)["image"])
    is_same = (batch["latents"] - plain).abs().amax((1, 2, 3)) < 1e-4
    assert is_same[is_plain].all()
    assert is_same[~is_plain].float().mean() < 0.1


def test_a_step_encodes_only_the_pictures_that_it_augments(autoencoder, shapes, tmp_path):
    seen = []

    def views_of(images, **options):
        seen.append((images, views := FreshViews(images, **options)))
        return views

    with mock.patch("impasto.models.diffusion.recipe.FreshViews", views_of):
        train_tiny("diffusion+augmented", shapes, tmp_path, {"train.steps": 1}, autoencoder)
    ((images, views),) = seen
    chosen, coder = views.order(0, range(400)), impasto.load(autoencoder)
    expected = coder.to_latents(
        changed(images.batch(*chosen)["image"], views.batch(*chosen)["changes"])
    )
    recipe = SimpleNamespace(model=SimpleNamespace(tokenizer=coder))
    for views.multiple in (1, 8):
        batch = views.batch(*chosen)
        count = int(batch["changes"].any(1).sum())
        assert count == pytest.approx(200, abs=35)
        assert len(batch["fresh"]["image"]) == count + -count % views.multiple
        latents = DiffusionRecipe._with_fresh_latents(recipe, batch)
        torch.testing.assert_close(latents, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("diffusion", {"cached_views": 2, "model.augmentation": 0.5}, "an autoencoder as the"),
        ("diffusion", {"cached_latents": True}, "cached_latents needs model.augmentation"),
        ("autoencoder", {"model.sketch": True}, "model.sketch needs a critic"),
        ("autoencoder+sketch+critic", {"model.latent_width": 3}, "colours take 3 numbers"),
    ],
)
def test_settings_that_cannot_act_are_refused(name, settings, message, shapes, tmp_path):
    with pytest.raises(UserError, match=message):
        train_tiny(name, shapes, tmp_path, settings)


def test_a_sketchs_colours_are_exact_and_its_features_are_learned(shapes, tmp_path):
    settings = {"train.steps": 100, "log.every": 20, "optimizers.main.lr": 1e-2}
    run = train_tiny("autoencoder+sketch+critic", shapes, tmp_path, settings)
    first, *_, last = run.metrics()
    assert last["main/sketch"] < 0.8 * first["main/sketch"]
    colours = impasto.load(run).encode(IMAGES)[:, :3]
    torch.testing.assert_close(colours, 2 * torch.nn.functional.avg_pool2d(2 * IMAGES - 1, 2))


def test_pickled_weights_of_a_diffusers_autoencoder_are_not_read(kl, shapes, tmp_path):
    kl[1].save_pretrained(tmp_path / "vae", safe_serialization=False)
    with pytest.raises(UserError, match="could run code"):
        train_tiny("diffusion+latent", shapes, tmp_path / "run", tokenizer=tmp_path / "vae")


def test_weights_of_a_critic_need_one(shapes, tmp_path):
    settings = TINY["autoencoder"] | {"weights.perceptual": 2}
    with pytest.raises(UserError, match="need a critic"):
        impasto.train("autoencoder", shapes, out=tmp_path, settings=settings)
