"""Generative adversarial networks that draw images from noise, a class or a text."""

from typing import Annotated, TypedDict

from impasto.core.options import Conditioned, Varied, Walked
from impasto.core.plugin import Family, Flag

Truncation = Annotated[float, Flag("Limit the noise to this many standard deviations.")]


class SampleOptions(Conditioned, Varied, total=False):
    truncation: Truncation


class WalkOptions(Walked, total=False):
    truncation: Truncation


class ImportOptions(TypedDict, total=False):
    noise: Annotated[
        str, Flag("The noise of an efficient-t2i: normal, censored_normal, uniform or bernoulli.")
    ]
    unit_noise: Annotated[bool, Flag("With --noise: it was trained with --normalize_prior.")]


class GanFamily(Family):
    title = "gan"
    classes = {
        "recipe": {"gan": ".recipe:GanRecipe"},
        "model": {"gan": ".model:Gan"},
        "generator": {
            "residual": ".generator:Generator",
            "thin": ".thin:ThinGenerator",
            "sketch": ".sketch.generator:SketchGenerator",
            "biggan_deep": ".published.biggan:DeepGenerator",
        },
        "discriminator": {"biggan_deep": ".published.biggan:DeepDiscriminator"},
    }
    options = {"sample": SampleOptions, "walk": WalkOptions, "import": ImportOptions}
    exporters = {"onnx": ".onnx:write"}
    importers = (".published.efficient_t2i",)
    demo = ".demo"
    demo_minutes = 2.5
