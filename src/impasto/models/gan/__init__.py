"""Generative adversarial networks that draw images from noise, a class or a text."""

from typing import Annotated, TypedDict

from impasto.core.options import Conditioned, PromptFile, Vectors
from impasto.core.plugin import Family, Flag

Truncation = Annotated[float, Flag("Limit the noise to this many standard deviations.")]


class SampleOptions(Conditioned, total=False):
    truncation: Truncation


class WalkOptions(TypedDict, total=False):
    frames: Annotated[int, Flag("By default 10 in a strip, and 40 in a GIF.")]
    prompt: Annotated[list[str], Flag("A text to pass through. Repeat it.")]
    prompt_file: PromptFile
    vectors: Vectors
    label: Annotated[list[str], Flag("A class to pass through. Repeat it.")]
    seed: Annotated[list[int], Flag("A noise to pass through. Repeat it.")]
    truncation: Truncation


class GanFamily(Family):
    title = "gan"
    classes = {
        "recipe": {"gan": ".recipe:GanRecipe"},
        "model": {"gan": ".model:Gan"},
        "generator": {
            "residual": ".generator:Generator",
            "thin": ".thin:ThinGenerator",
            "biggan_deep": ".biggan:DeepGenerator",
        },
        "discriminator": {"biggan_deep": ".biggan:DeepDiscriminator"},
    }
    options = {"sample": SampleOptions, "walk": WalkOptions}
    exporters = {"onnx": ".onnx:write"}
    importers = (".importer",)
