"""Diffusion and flow matching on images."""

from typing import Any

from impasto.core.options import DenoisedSamples, DenoisedWalk, Inpainted, in_few_steps
from impasto.core.plugin import Family


class DiffusionFamily(Family):
    title = "diffusion"
    classes = {
        "recipe": {
            "diffusion": ".recipe:DiffusionRecipe",
            "distill": ".distillation:DistillRecipe",
        },
        "model": {"diffusion": ".model:Diffusion", "student": ".student:Student"},
        "denoiser": {"unet": "impasto.nn.unet:UNet"},
    }
    options = {"sample": DenoisedSamples, "walk": DenoisedWalk, "inpaint": Inpainted}
    exporters = {"onnx": ".onnx:write", "diffusers": ".published.diffusers_export:write"}
    importers = (".published.diffusers_import",)

    def card_samples(self, model: Any, **options: Any) -> Any:
        return super().card_samples(model, **in_few_steps(model))
