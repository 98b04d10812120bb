"""The data chooses the method of pix2pix, and only its switches choose otherwise."""

import pytest
import torch

from impasto import UserError
from impasto.core.settings import flatten, merge, nest
from impasto.core.specs import Budget
from impasto.data.pairs.spec import PairSpec
from impasto.models.translation.pix2pix import Pix2pixRecipe
from impasto.planning.completion import complete
from impasto.planning.config import read_recipe

COUNTS = {"low": [0], "high": [9], "least": [0], "most": [9], "bounded": False}
DOMAINS = {
    "sketches": {},
    "enlarging": {"factor": 2},
    "measured": {"channels_b": 1, "values_b": COUNTS | {"file": {"format": "tiff"}}},
}
SHARP = {"weights.adversarial": 1}
RUNS = [
    ("sketches", {}, ("retoucher", "critic")),
    ("sketches", {"critic": None}, ("unet", "discriminator")),
    ("sketches", {"weights.adversarial": 0}, ("unet", None)),
    ("enlarging", {}, ("restorer", None)),
    ("enlarging", SHARP, ("restorer", "critic")),
    ("enlarging", SHARP | {"critic": None}, ("restorer", "discriminator")),
    ("measured", {}, ("restorer", None)),
    ("measured", SHARP, ("restorer", "discriminator")),
]


BUDGET = Budget(1e13, "cpu", 500)


def spec_of(data):
    domains = {"channels_b": 3, "paired": True, "in_pairs": True} | DOMAINS[data]
    return PairSpec(channels=3, height=64, width=64, domains=domains)


def planned(data, overrides, recipe="pix2pix"):
    return complete(recipe, nest(overrides), spec_of(data), BUDGET, torch.device("cpu")).tree()


@pytest.mark.parametrize(("data", "switches", "method"), RUNS)
def test_restating_any_value_keeps_the_run(data, switches, method):
    plain = planned(data, switches)
    judge = next((key for key in ("discriminator", "critic") if plain[key]), None)
    assert (plain["model"]["network"]["type"], judge) == method
    defaults = Pix2pixRecipe.defaults(spec_of(data), BUDGET, nest(switches))
    for key, value in flatten(plain):
        restated = merge(nest(switches), nest({key: value}))
        assert Pix2pixRecipe.defaults(spec_of(data), BUDGET, restated) == defaults, key
    assert planned(data, plain) == plain


@pytest.mark.parametrize(
    ("data", "overrides", "switch"),
    [
        ("measured", {"discriminator.width": 8}, "weights.adversarial=1"),
        ("measured", {"optimizers.discriminator.lr": 1e-4}, "weights.adversarial=1"),
        ("enlarging", {"critic.stages": 2}, "weights.adversarial=1"),
        ("sketches", {"weights.adversarial": 0, "pool": 50}, "weights.adversarial=1"),
        ("enlarging", SHARP | {"loss": "hingegan"}, "critic=null"),
        ("enlarging", SHARP | {"discriminator": "patch"}, "critic=null"),
    ],
)
def test_a_setting_that_the_method_lacks_is_refused_with_its_switch(data, overrides, switch):
    with pytest.raises(UserError, match=switch):
        planned(data, overrides)


@pytest.mark.parametrize("data", DOMAINS)
def test_a_preset_chooses_its_method_on_any_data(data):
    assert planned(data, read_recipe("pix2pix/paper")[1])["discriminator"]["type"] == "patch"
    assert planned(data, read_recipe("pix2pix/l1")[1])["discriminator"] is None


def test_palette_keeps_its_steps_when_its_sampler_is_restated():
    plain = planned("sketches", {}, "palette")
    sampler = plain["model"]["sampling"]["sampler"]
    assert planned("sketches", {"model.sampling.sampler": sampler}, "palette") == plain
