"""The presets are the published networks: their sizes, and the outputs of their own code."""

import pytest
import torch
from support.foreign import assert_close, beside_preset, reference

from impasto import DataSpec
from impasto.core.settings import nest
from impasto.planning.completion import preliminary
from impasto.planning.config import layered, presets, read_recipe, recipe_class


def build(preset, settings=()):
    recipe, given = read_recipe(preset)
    config = preliminary(recipe, layered(given, nest(dict(settings))))
    (height, width), channels = config.shared.data.size, config.shared.data.channels
    spec = DataSpec(channels=channels, height=height, width=width)
    return recipe_class(recipe)(config.of_recipe, spec).model.eval()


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


@pytest.mark.parametrize("file", ["model/best.pt", "snapshot/epoch3_snapshot.pt"])
def test_unitables_outputs_are_reproduced(file):
    model, expected = reference("dvae", file)
    sizes = {"codes": 40, "code_width": 10, "network.width": 8}
    assert beside_preset(model, "dvae/unitable-1m") == sizes
    images = expected["input"]
    assert_close(model.logits(images), expected["logits"])
    assert_close(model.probabilities(images), expected["logits"].softmax(1))
    (tokens,) = model.encode(images)
    assert torch.equal(tokens, expected["tokens"])
    assert_close(model.decode(tokens, clip=False), expected["output"])


@pytest.mark.parametrize(
    ("case", "preset"), [("two-level", "cifar10"), ("three-level", "ffhq1024")]
)
def test_the_outputs_of_vvvm23s_vqvae_are_reproduced(case, preset):
    model, expected = reference(f"vqvae2/{case}")
    sizes = {
        "rates",
        "network.width",
        "network.residual_width",
        "quantizer.codes",
        "quantizer.width",
    }
    assert beside_preset(model, f"vqvae/{preset}").keys() <= sizes
    tokens = model.encode((expected["input"] + 1) / 2)
    assert len(tokens) == len(expected) - 2
    for level, found in enumerate(tokens):
        assert torch.equal(found, expected[f"tokens_{level}"])
    assert_close(2 * model.decode(tokens, clip=False) - 1, expected["output"])


@pytest.mark.slow(but=["prior/mnist"])
@pytest.mark.parametrize("preset", [name for name in presets() if name.startswith("prior/")])
def test_a_prior_preset_fits_the_tokenizer_of_its_name(preset):
    tokenizer = build(preset.replace("prior", "vqvae"))
    spec = tokenizer.spec.model_copy(update={"tokenizer": tokenizer.described()})
    recipe, given = read_recipe(preset)
    with torch.device("meta"):
        levels = recipe_class(recipe)(preliminary(recipe, given, spec).of_recipe, spec).model.levels
    assert len(levels) == len(tokenizer.levels)
    assert levels[-1].network.config.attention
    assert levels[0].network.config.attention == ("ffhq" not in preset)
