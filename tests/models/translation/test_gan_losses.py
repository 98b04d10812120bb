"""A subclass may override the adversarial losses."""

import torch

from impasto import DataSpec, Step
from impasto.core.seeds import Noise
from impasto.core.settings import validate
from impasto.models.translation.pix2pix import Pix2pixRecipe


def test_an_override_reaches_the_built_in_methods():
    overrides = {
        "generator_gan_loss": lambda self, name, fake, step, given=None: 7 * fake.mean(),
        "discriminator_gan_loss": lambda self, name, real, fake, step, given: {name: given.mean()},
    }
    settings = {"model": {"network": {"width": 2, "blocks": 1}}, "discriminator": {"layers": 1}}
    spec = DataSpec(channels=3, height=8, width=8, domains={"channels_b": 3, "paired": True})
    recipe = type("Own", (Pix2pixRecipe,), overrides)(
        validate(Pix2pixRecipe.Config, settings), spec
    )
    ones, step = torch.ones(1, 3, 8, 8), Step(0, Noise(0, "test", rows=range(1), total=1))
    results = {"a": 2 * ones, "b": ones, "fake_b": ones}
    assert recipe.generator_losses(results, step)["adversarial"] == 7
    assert recipe.discriminator_losses(results, step) == {"b": 2}
