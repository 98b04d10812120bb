"""The presets are the published networks: their sizes, and the outputs of their own code."""

import numpy as np
import pytest
import torch
from support import SHARED

from impasto import DataSpec
from impasto.core.settings import nest
from impasto.runs.config import layered, presets, read_recipe, recipe_class
from impasto.runs.sizing import preliminary


def build(preset, settings=()):
    recipe, given = read_recipe(preset)
    config = preliminary(recipe, layered(given, nest(dict(settings))))
    (height, width), channels = config.shared.data.size, config.shared.data.channels
    spec = DataSpec(channels=channels, height=height, width=width)
    return recipe_class(recipe)(config.own, spec).model.eval()


def reference(*parts):
    folder = SHARED.joinpath("reference", *parts)
    if not folder.exists():
        pytest.skip("the reference checkpoints are not beside this checkout")
    weights = torch.load(min(folder.rglob("*.pt")), weights_only=True)
    with np.load(folder / "expected.npz") as file:
        return weights, {name: torch.from_numpy(array) for name, array in file.items()}


def take(module, weights, prefix):
    """Both projects hold their layers in the order in which they run, as we do."""
    theirs = [weights.pop(name) for name in list(weights) if name.startswith(prefix)]
    pairs = zip(module.state_dict().items(), theirs, strict=True)
    module.load_state_dict({name: tensor.view(own.shape) for (name, own), tensor in pairs})


@pytest.mark.parametrize(
    ("preset", "millions"),
    [
        ("dvae/unitable-1m", 20.08),
        ("dvae/unitable-2m", 67.69),
        ("vqvae/cifar10", 1.48),
        ("vqvae/ffhq128", 1.69),
        ("vqvae/ffhq256", 1.69),
        ("vqvae/ffhq1024", 2.99),
        ("vqvae/ffhq1024-large", 5.21),
    ],
)
def test_a_preset_has_the_published_number_of_weights(preset, millions):
    with torch.device("meta"):
        model = build(preset)
    assert round(sum(p.numel() for p in model.parameters()) / 1e6, 2) == millions


def test_unitables_outputs_are_reproduced():
    weights, expected = reference("dvae")
    sizes = {"model.codes": 40, "model.code_width": 10, "model.network.width": 8}
    model = build("dvae/unitable-1m", sizes)
    take(model.head, weights, "encoder.6.")
    for ours, theirs in (("encoder",) * 2, ("decoder",) * 2, ("embedding", "codebook")):
        take(getattr(model, ours), weights, theirs)
    assert not weights

    images, close = expected["input"], {"atol": 1e-4, "rtol": 0}
    torch.testing.assert_close(model.logits(images), expected["logits"], **close)
    torch.testing.assert_close(model.probabilities(images), expected["logits"].softmax(1), **close)
    (tokens,) = model.encode(images)
    assert torch.equal(tokens, expected["tokens"])
    torch.testing.assert_close(model.decode(tokens, clip=False), expected["output"], **close)


@pytest.mark.parametrize(
    ("case", "preset", "rates", "width", "inner", "codes"),
    [
        ("two-level", "vqvae/cifar10", [2, 2], 16, 6, 24),
        ("three-level", "vqvae/ffhq1024", [4, 4, 2], 12, 4, 20),
    ],
)
def test_the_outputs_of_vvvm23s_vqvae_are_reproduced(case, preset, rates, width, inner, codes):
    weights, expected = reference("vqvae2", case)
    network, quantizer = {"width": width, "residual_width": inner}, {"codes": codes, "width": 5}
    model = build(preset, {"model": {"rates": rates, "network": network, "quantizer": quantizer}})
    take(model.encoders, weights, "encoders.")
    take(model.decoders, weights, "decoders.")
    top = len(rates) - 1
    for level in range(top + 1):
        take(model.projections[level], weights, f"codebooks.{level}.conv_in.")
        model.quantizers[level].vectors.copy_(weights[f"codebooks.{level}.embed"].T)
        for index, upscaler in enumerate(model.upscalers[level]):
            take(upscaler, weights, f"upscalers.{index}.stages.{top - index - level - 1}.")
    assert all(name.startswith("codebooks.") for name in weights)

    tokens = model.encode((expected["input"] + 1) / 2)
    for level, found in enumerate(tokens):
        assert torch.equal(found, expected[f"tokens_{level}"])
    output = 2 * model.decode(tokens, clip=False) - 1
    torch.testing.assert_close(output, expected["output"], atol=1e-4, rtol=0)


@pytest.mark.parametrize("preset", [name for name in presets() if name.startswith("prior/")])
def test_a_prior_preset_fits_the_tokenizer_of_its_name(preset):
    tokenizer = build(preset.replace("prior", "vqvae"))
    spec = tokenizer.spec.model_copy(update={"tokenizer": tokenizer.described()})
    recipe, given = read_recipe(preset)
    with torch.device("meta"):
        levels = recipe_class(recipe)(preliminary(recipe, given, spec).own, spec).model.levels
    assert len(levels) == len(tokenizer.levels)
    assert levels[-1].network.config.attention
    assert levels[0].network.config.attention == ("ffhq" not in preset)
