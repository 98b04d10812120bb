"""The translation presets, against the checkpoints of the projects that published them."""

import pytest
import torch
from support.foreign import assert_close, beside_preset, reference, translated

from impasto import Budget
from impasto.core.catalog import find
from impasto.core.settings import merge, nest
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.planning.completion import complete
from impasto.planning.config import read_recipe

SPEC = PairSpec(channels=3, height=256, width=256, domains=Domains(channels_b=3, paired=True))


def preset(name, settings=()):
    recipe, below = read_recipe(name)
    given, budget = merge(below, nest(dict(settings))), Budget(1e13, "cpu", 100)
    config = complete(recipe, given, SPEC, budget, torch.device("cpu"))
    return find("recipe", recipe)(config.of_recipe, SPEC)


@pytest.mark.parametrize("file", ["latest_net_G_A.pth", "latest_net_G_B.pth"])
def test_cyclegan(file):
    model, arrays = reference("cyclegan", file)
    assert beside_preset(model, "cyclegan/paper") == {"network.width": 4}
    assert_close(translated(model, arrays["input"]), arrays["output_a2b"])
    assert_close(translated(model, arrays["input"], reverse=True), arrays["output_b2a"])


def test_cut():
    model, arrays = reference("cut")
    for name in ("cut/paper", "cut/fast"):
        assert beside_preset(model, name) == {"network.width": 4}
    assert_close(translated(model, arrays["input"]), arrays["output"])
    layers = model.a_to_b.features(arrays["input"])
    assert [layer.shape[1:3] for layer in layers] == [(3, 24), (8, 24), (16, 12), (16, 6), (16, 6)]


def test_pix2pix():
    model, arrays = reference("pix2pix")
    assert beside_preset(model, "pix2pix/paper") == {"network.widths": [3, 6, 12, *[24] * 5]}
    assert_close(translated(model, arrays["input"]), arrays["output"])


def test_ugatit():
    model, arrays = reference("ugatit")
    assert beside_preset(model, "ugatit/light") == {"network.width": 3}
    for way, network in {"a2b": model.a_to_b, "b2a": model.b_to_a}.items():
        _, logits, heat = network(arrays["input"], attention=True)
        assert_close(logits, arrays[f"cam_logit_{way}"])
        assert_close(heat, arrays[f"heatmap_{way}"])
        drawn = translated(model, arrays["input"], reverse=way == "b2a")
        assert_close(drawn, arrays[f"output_{way}"])


def test_munit():
    model, arrays = reference("munit")
    assert beside_preset(model, "munit/paper") == {"network.width": 4, "network.mlp_width": 20}
    for domain in "ab":
        style = getattr(model, domain).style(arrays["input"])
        assert_close(style, arrays[f"style_{domain}"].flatten(1))
    assert_close(model.a.content(arrays["input"]), arrays["content_a"])
    for way in ("a2b", "b2a"):
        drawn = model.draw(arrays["input"], arrays["style"].flatten(1), reverse=way == "b2a")
        assert_close(drawn, arrays[f"output_{way}"])


@pytest.mark.parametrize(
    ("name", "millions"),
    [
        ("pix2pix/paper", {"model.a_to_b": 54.41, "discriminators.b": 2.77}),
        ("cyclegan/paper", {"model.b_to_a": 11.38, "discriminators.a": 2.76}),
        ("cut/paper", {"model.a_to_b": 11.38, "discriminators.b": 2.76, "helpers": 0.56}),
        ("ugatit/paper", {"model.a_to_b": 278.96, "discriminators.global_a": 53.13}),
        ("ugatit/light", {"model.a_to_b": 10.59, "discriminators.a": 3.29}),
        ("munit/paper", {"model.a": 15.03, "discriminators.a": 8.27}),
    ],
)
def test_the_presets_have_the_published_numbers_of_weights(name, millions):
    """Up to the biases before instance norms, which do nothing and which we leave out."""
    with torch.device("meta"):
        recipe = preset(name)
    for part, expected in millions.items():
        count = sum(p.numel() for p in recipe.get_submodule(part).parameters())
        assert count / 1e6 == pytest.approx(expected, abs=0.011)
