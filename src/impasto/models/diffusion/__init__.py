"""Diffusion and flow matching on images."""

from pathlib import Path
from typing import Annotated, Any, TypedDict

from impasto.core.options import Conditioned, Denoised, Seed, Solved, in_few_steps
from impasto.core.plugin import Family, Flag


class _Negative(TypedDict, total=False):
    negative_prompt: Annotated[str, Flag("A text to steer away from.")]


class SampleOptions(Conditioned, Solved, _Negative):
    pass


class InpaintOptions(Denoised, _Negative, total=False):
    seed: Seed
    mask: Annotated[Path, Flag("An image that is white where to redo, and black elsewhere.")]
    label: Annotated[str, Flag("The class of what is drawn.")]
    prompt: Annotated[str, Flag("A text for the whole picture.")]
    repeats: Annotated[int, Flag("Passes per step. More blends better.")]


class DiffusionFamily(Family):
    title = "diffusion"
    classes = {
        "recipe": {"diffusion": ".recipe:DiffusionRecipe"},
        "model": {"diffusion": ".model:Diffusion"},
        "denoiser": {"unet": "impasto.nn.unet:UNet"},
    }
    options = {"sample": SampleOptions, "inpaint": InpaintOptions}
    exporters = {"onnx": ".onnx:write", "diffusers": ".diffusers_export:write"}
    importers = (".diffusers_import",)

    def card_samples(self, model: Any, **options: Any) -> Any:
        return super().card_samples(model, **in_few_steps(model))
