"""The GAN's losses, noise priors, initialisations and BigGAN-deep networks."""

import copy
from unittest import mock

import pytest
import torch
from PIL import Image
from support.foreign import assert_close, beside_preset, reference
from support.runs import assert_same_bits, rows_of, stopped_at
from support.tiny import train_tiny
from torch import nn
from torch.nn.functional import relu, softplus

import impasto
from impasto import Budget, Condition, ConditionSpec, DataSpec, Step, UserError
from impasto.core.batch_norm import batch_norms
from impasto.core.seeds import CPU, Noise
from impasto.core.settings import merge, nest
from impasto.core.specs import TextSpec
from impasto.engine.distributed.sync_norm import SynchronizedBatchNorm, synchronize
from impasto.inference.walks import Route, blend_normals
from impasto.models.gan.noise_priors import from_normal
from impasto.models.gan.published.biggan import DeepDiscriminator, DeepGenerator
from impasto.models.gan.recipe import GanRecipe
from impasto.nn.adversarial import OBJECTIVES
from impasto.nn.initialization import initialize
from impasto.nn.spectral import add_spectral_norms
from impasto.planning.completion import complete
from impasto.planning.config import read_recipe

DEEP = {
    "data.size": 16,
    "model.network": {"type": "biggan_deep", "width": 8},
    "discriminator": {"type": "biggan_deep", "width": 8},
}


def recipe_for(name, settings, spec):
    recipe, given = read_recipe(name)
    config = complete(recipe, merge(given, nest(settings)), spec, Budget(1e9, "cpu", 9), CPU)
    return GanRecipe(config.of_recipe, spec)


def formulas(r, f, squared_gradient):
    """The discriminator's and the generator's losses, as the papers give them."""
    r_, f_ = r - f.mean(), f - r.mean()
    return {
        "hingegan": (relu(1 - r) + relu(1 + f), -f),
        "sgan": (-r.sigmoid().log() - (1 - f.sigmoid()).log(), -f.sigmoid().log()),
        "r1sgan": (softplus(-r) + softplus(f) + 10 * squared_gradient, softplus(-f)),
        "wgan": (f - r, -f),
        "wgangp": (f - r + 10 * (squared_gradient**0.5 - 1) ** 2, -f),
        "lsgan": (((r - 1) ** 2 + f**2) / 2, (f - 1) ** 2 / 2),
        "rasgan": ((softplus(-r_) + softplus(f_)) / 2, (softplus(r_) + softplus(-f_)) / 2),
        "ralsgan": (((r_ - 1) ** 2 + (f_ + 1) ** 2) / 2, ((r_ + 1) ** 2 + (f_ - 1) ** 2) / 2),
        "rahingegan": ((relu(1 - r_) + relu(1 + f_)) / 2, (relu(1 + r_) + relu(1 - f_)) / 2),
    }


class LinearCritic(nn.Linear):
    def forward(self, images, condition):
        shift = 0 if condition.vector is None else condition.vector[:, 0]
        return super().forward(images.flatten(1))[:, 0] + shift


@pytest.mark.parametrize("loss", OBJECTIVES)
def test_each_loss_and_its_gradient_follow_the_formula(loss):
    torch.manual_seed(0)
    plain = {} if loss in ("r1sgan", "wgangp") else {"r1.weight": 0}
    spec = DataSpec(channels=1, height=4, width=4)
    recipe = recipe_for("gan", {"loss": loss, "augment": [], **plain}, spec)
    recipe.method.adversary.trained = critic = LinearCritic(16, 1)
    batch, step = {"image": torch.randn(6, 1, 4, 4)}, Step(0, Noise(rows=range(6), total=6))
    generator, discriminator = (sum(p.loss(batch, step).terms.values()) for p in recipe.phases())

    r, f = (critic(images, Condition()) for images in (batch["image"], step.kept("fake")))
    expected = [values.mean() for values in formulas(r, f, critic.weight.square().sum())[loss]]
    torch.testing.assert_close([discriminator, generator], expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(value, critic.weight) for value in (discriminator, expected[0]))
    )


def test_the_mismatch_term_counts_only_pairs_that_differ():
    spec = DataSpec(channels=1, height=4, width=4, classes=("a", "b"))
    recipe = recipe_for("gan", {"mismatch": 3, "augment": []}, spec)
    recipe.method.adversary.trained = critic = LinearCritic(16, 1)
    batch = {"image": torch.randn(5, 1, 4, 4), "label": torch.tensor([0, 1, 1, 1, 0])}
    loss = recipe.phases()[1].loss(batch, Step(0, Noise(rows=range(5), total=5)))
    wrong = critic(batch["image"][:2], recipe.conditioner(torch.tensor([1, 0])))
    torch.testing.assert_close(loss.terms["mismatch"], 3 * softplus(wrong).sum() / 5)


@pytest.mark.parametrize("loss", OBJECTIVES)
@pytest.mark.slow(but=["wgangp"])
def test_each_loss_trains_with_its_penalty(shapes, tmp_path, loss):
    run = train_tiny("gan", shapes, tmp_path, {"loss": loss, "r1.every": 1})
    last = rows_of(run)[-1]
    assert last["skipped"] == 0
    assert last[f"discriminator/{loss if loss in ('r1sgan', 'wgangp') else 'r1'}"] > 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mismatch": 1, "train.micro_batch_size": 1}, "two images"),
        ({"penalty.weight": 3}, "penalty does nothing"),
        ({"mismatch": 1, "condition": "none"}, "mismatch needs"),
        ({"model.noise": "bernoulli", "model.unit_noise": True}, "does not apply"),
        ({"model.conditioner.width": "raw"}, "for sentence vectors"),
        (DEEP | {"data.size": 28}, "data.size=32"),
        (DEEP | {"model.network.attention": 16}, r"one of \[8\]"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(shapes, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train_tiny("gan", shapes, tmp_path, settings)


def test_the_noise_priors_have_their_distributions():
    normal = torch.randn(2000, 50, generator=torch.Generator().manual_seed(0))
    uniform, bernoulli = (from_normal(normal, p, unit=False) for p in ("uniform", "bernoulli"))
    quartiles = uniform.quantile(torch.linspace(0, 1, 5))
    torch.testing.assert_close(quartiles, torch.linspace(-1, 1, 5), atol=0.01, rtol=0)
    assert bernoulli.unique().tolist() == [0, 1]
    assert bernoulli.mean().item() == pytest.approx(0.5, abs=0.01)
    unit = from_normal(normal, "normal", unit=True)
    torch.testing.assert_close(unit.norm(dim=1), torch.ones(2000))
    assert torch.equal(from_normal(normal, "censored_normal", unit=True), unit.relu())


@pytest.mark.parametrize(
    "settings",
    [
        *({"model.noise": prior} for prior in ("censored_normal", "uniform", "bernoulli")),
        {"model.unit_noise": True},
        {"initialization": "xavier_normal"},
        {"reuse_fakes": False},
    ],
    ids=str,
)
@pytest.mark.slow(but=["*uniform*", "*initialization*", "*reuse_fakes*"])
def test_each_option_acts_in_training(shapes, trained, tmp_path, settings):
    assert rows_of(train_tiny("gan", shapes, tmp_path, settings)) != rows_of(trained["gan"])


@pytest.mark.parametrize(
    ("kind", "spread", "is_uniform"),
    [
        ("orthogonal", (1 / 900) ** 0.5, False),
        ("xavier_uniform", (2 / 1350) ** 0.5, True),
        ("xavier_normal", (2 / 1350) ** 0.5, False),
        ("kaiming_uniform", (2 / 900) ** 0.5, True),
        ("kaiming_normal", (2 / 900) ** 0.5, False),
        ("normal", 0.02, False),
    ],
)
def test_initialisations_reach_the_weight_under_spectral_norm(kind, spread, is_uniform):
    torch.manual_seed(0)
    layer = nn.Conv2d(100, 50, 3).to(memory_format=torch.channels_last)
    add_spectral_norms(layer)
    initialize(layer, kind)
    weight = layer.parametrizations.weight.original.detach().flatten(1)
    assert weight.std().item() == pytest.approx(spread, 0.02)
    assert (weight.abs().max() < 1.8 * spread) == is_uniform
    assert torch.allclose(weight @ weight.T, torch.eye(50), atol=1e-4) == (kind == "orthogonal")
    assert torch.linalg.matrix_norm(layer.weight.flatten(1), 2).item() == pytest.approx(1, 0.05)


def test_the_preset_has_the_published_numbers_of_weights():
    spec = DataSpec(channels=3, height=256, width=256, text=TextSpec(width=256))
    with torch.device("meta"):
        recipe = recipe_for("gan/efficient-t2i", {"initialization": "default"}, spec)
    counts = [sum(p.numel() for p in n.parameters()) for n in (recipe.model, recipe.discriminator)]
    assert [round(count / 1e6, 2) for count in counts] == [36.72, 20.76]


def test_the_preset_reproduces_the_reference():
    model, arrays = reference("text-to-image", noise="normal")
    assert beside_preset(model, "gan/efficient-t2i") == {"network.width": 4, "noise_width": 16}
    output = model.network(arrays["z"], model.conditioner(model.request(prompt=arrays["sentence"])))
    assert_close(output[:1], arrays["output"].float(), atol=5e-4)
    assert_close(output[:, :, 3::8, 3::8], arrays["output_strided"])


@torch.no_grad()
@pytest.mark.parametrize("side", [16, 32, 64, 128, 256, 512])
@pytest.mark.slow(but=["16", "32", "64"])
def test_biggan_deep_works_at_each_size(side):
    known = {"shape": (1, side, side), "condition": ConditionSpec(vector=3)}
    generator = DeepGenerator(DeepGenerator.Config(width=2), noise_width=5, **known)
    discriminator = DeepDiscriminator(DeepDiscriminator.Config(width=2), **known)
    condition = Condition(torch.randn(2, 3))
    images = generator(torch.randn(2, 5), condition)
    assert images.shape == (2, 1, side, side)
    assert discriminator(images, condition).isfinite().tolist() == [True, True]


@pytest.mark.parametrize(("norm", "shared"), [("batch", 17), ("local_batch", 0), ("instance", 0)])
def test_only_the_batch_norm_is_synchronised(norm, shared):
    config = DeepGenerator.Config(width=4, norm=norm)
    network = DeepGenerator(config, noise_width=5, shape=(3, 16, 16), condition=ConditionSpec())
    for layer in batch_norms(network):
        synchronize(layer)
    assert len(batch_norms(network)) == (0 if norm == "instance" else 17)
    assert sum(isinstance(m, SynchronizedBatchNorm) for m in network.modules()) == shared


@pytest.mark.slow
def test_biggan_deep_resumes_exactly_through_its_penalty(captioned, tmp_path):
    settings = DEEP | {"loss": "wgangp", "penalty.every": 2}
    straight = train_tiny("gan+text", captioned, tmp_path / "straight", settings)
    with stopped_at(3):
        train_tiny("gan+text", captioned, tmp_path / "resumed", settings | {"preview.every": 1})
    assert_same_bits(straight, impasto.resume(tmp_path / "resumed"))


@torch.no_grad()
@pytest.mark.slow
def test_the_exported_statistics_and_spectral_vectors_fit_the_average(captioned, tmp_path):
    slow = {"ema": {"decay": 0.95, "warmup": False}, "optimizers.generator.lr": 0.02}
    forward, inputs = DeepGenerator.forward, []

    def watched(network, *arguments):
        if network.training:
            inputs.append(arguments)
        return forward(network, *arguments)

    with mock.patch.object(DeepGenerator, "forward", watched):
        run = train_tiny("gan+text", captioned, tmp_path, DEEP | slow | {"train.steps": 30})
    network = impasto.load(run).network
    gain = torch.linalg.matrix_norm(network.blocks[0].convs[1].weight.flatten(1), 2)
    assert gain.item() == pytest.approx(1, 0.05)

    # The exported weights, given the last batches again, must measure the exported statistics.
    again = copy.deepcopy(network).train()
    for norm in batch_norms(again):
        norm.reset_running_stats()
        norm.momentum = None
    for arguments in inputs[-int(batch_norms(network)[0].num_batches_tracked) :]:
        again(*arguments)
    torch.testing.assert_close(again.state_dict(), network.state_dict(), rtol=1e-3, atol=1e-3)

    live, averaged = (Image.open(p) for p in sorted(tmp_path.glob("previews/*00000030.png")))
    assert live.size == averaged.size
    assert live.tobytes() != averaged.tobytes()


def test_a_walk_through_noise_keeps_its_length():
    normals = torch.randn(3, 400, generator=torch.Generator().manual_seed(0))
    path = blend_normals(Route(9).weights(3), normals)
    torch.testing.assert_close(path[::4], normals)
    torch.testing.assert_close(path.norm(dim=1), torch.full((9,), 20.0), atol=1.5, rtol=0)
