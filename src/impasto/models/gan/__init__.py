"""Generative adversarial networks that draw images from noise, a class or a text."""

from typing import Annotated

from impasto.core.options import Conditioned, Varied, Walked
from impasto.core.plugin import Family, Flag

Truncation = Annotated[float, Flag("Limit the noise to this many standard deviations.")]


class SampleOptions(Conditioned, Varied, total=False):
    truncation: Truncation


class WalkOptions(Walked, total=False):
    truncation: Truncation


class GanFamily(Family):
    title = "gan"
    classes = {
        "recipe": {"gan": ".recipe:GanRecipe"},
        "model": {"gan": ".model:Gan"},
        "generator": {
            "residual": ".generator:Generator",
            "thin": ".thin:ThinGenerator",
            "biggan_deep": ".published.biggan:DeepGenerator",
        },
        "discriminator": {"biggan_deep": ".published.biggan:DeepDiscriminator"},
    }
    options = {"sample": SampleOptions, "walk": WalkOptions}
    exporters = {"onnx": ".onnx:write"}
    importers = (".published.efficient_t2i",)
