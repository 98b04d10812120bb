"""The translation presets, against the checkpoints of the projects that published them."""

import re

import numpy as np
import pytest
import torch
from support import SHARED

from impasto import Budget, DataSpec
from impasto.core.catalog import find
from impasto.core.settings import merge, nest
from impasto.core.specs import Domains
from impasto.runs import sizing
from impasto.runs.config import read_recipe

SPEC = DataSpec(channels=3, height=256, width=256, domains=Domains(channels_b=3, paired=True))


def preset(name, settings=()):
    recipe, below = read_recipe(name)
    given, budget = merge(below, nest(dict(settings))), Budget(1e13, "cpu", 100)
    config = sizing.complete(recipe, given, SPEC, budget, torch.device("cpu"))
    return find("recipe", recipe)(config.own, SPEC)


def small(name, settings):
    with torch.device("meta"):
        config = preset(name, settings).model
    return type(config)(config.config, SPEC).eval()


def reference(name, file):
    folder = SHARED / "reference" / name
    if not folder.exists():
        pytest.skip("the reference checkpoints are not beside this checkout")
    with np.load(folder / "expected.npz") as arrays:
        expected = {key: torch.from_numpy(array) for key, array in arrays.items()}
    return torch.load(folder / file, weights_only=True), expected


def fill(network, theirs, *, idle="$^", first=()):
    """Ours are in the order of theirs, once those that `first` matches are moved to the front."""
    names = [name for name in theirs if not re.search(idle, name)]
    names.sort(key=lambda name: [not re.match(pattern, name) for pattern in first])
    pairs = zip(network.state_dict().items(), names, strict=True)
    network.load_state_dict({key: theirs[name].reshape(own.shape) for (key, own), name in pairs})


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def translated(model, images, **options):
    return 2 * model.translate((images + 1) / 2, **options) - 1


@pytest.mark.parametrize(("file", "way"), [("A", "a2b"), ("B", "b2a")])
def test_cyclegan(file, way):
    weights, arrays = reference("cyclegan", f"latest_net_G_{file}.pth")
    model = small("cyclegan/paper", {"model.network.width": 4})
    fill(model.a_to_b if way == "a2b" else model.b_to_a, weights, idle=r"(?<!26)\.bias")
    assert_close(translated(model, arrays["input"], reverse=way == "b2a"), arrays[f"output_{way}"])


@pytest.mark.parametrize("name", ["cut/paper", "cut/fast"])
def test_cut(name):
    weights, arrays = reference("cut", "latest_net_G.pth")
    model = small(name, {"model.network.width": 4})
    fill(model.a_to_b, weights, idle=r"(?<!30)\.bias|filt")
    assert_close(translated(model, arrays["input"]), arrays["output"])
    layers = model.a_to_b.features(arrays["input"])
    assert [layer.shape[1:3] for layer in layers] == [(3, 24), (8, 24), (16, 12), (16, 6), (16, 6)]


def test_pix2pix():
    weights, arrays = reference("pix2pix", "latest_net_G.pth")
    model = small("pix2pix/paper", {"model.network.widths": [3, 6, 12, *[24] * 5]})
    fill(model.a_to_b, weights)
    assert_close(translated(model, arrays["input"]), arrays["output"])


@pytest.mark.parametrize("way", ["a2b", "b2a"])
def test_ugatit(way):
    weights, arrays = reference("ugatit", "tiny_params_0001000.pt")
    model = small("ugatit/light", {"model.network.width": 3})
    network, theirs = model.a_to_b if way == "a2b" else model.b_to_a, weights[f"gen{way.upper()}"]
    convolutions, norms = (rf"UpBlock1_{{}}\.{kind}" for kind in ("conv", "norm"))
    blocks = [kind.format(n) for n in range(1, 5) for kind in (convolutions, norms)]
    up = [rf"UpBlock2\.{part}" for n in (2, 7) for part in (n, f"{n + 1}.[gb]", n + 1)]
    first = ["DownBlock", "g.p_fc|conv1x1", "FC", "gamma|beta", *blocks, *up]
    fill(network, theirs, first=first)
    _, logits, heat = network(arrays["input"], attention=True)
    assert_close(logits, arrays[f"cam_logit_{way}"])
    assert_close(heat, arrays[f"heatmap_{way}"])
    assert_close(translated(model, arrays["input"], reverse=way == "b2a"), arrays[f"output_{way}"])


def test_munit():
    weights, arrays = reference("munit", "checkpoints/gen_00010000.pt")
    model = small("munit/paper", {"model.network.width": 4, "model.network.mlp_width": 20})
    idle = r"running|(enc_content|dec\.model\.0).*bias"
    up = [rf"dec\.model\.{part}" for part in ("0", "2.conv", "2", "4.conv", "4")]
    for domain in "ab":
        network = getattr(model, domain)
        fill(network, weights[domain], idle=idle, first=["enc_content", "enc_style", "mlp", *up])
        assert_close(network.style(arrays["input"]), arrays[f"style_{domain}"].flatten(1))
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
