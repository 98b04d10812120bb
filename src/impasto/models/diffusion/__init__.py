"""Diffusion and flow matching on images."""

from typing import Any

from impasto.core.guide import Guide
from impasto.core.options import DenoisedSamples, DenoisedWalk, Inpainted, in_few_steps
from impasto.core.plugin import Family


class DiffusionGuide(Guide):
    export_advice = {
        "diffusers": "Or train one that diffusers has too: "
        "impasto train diffusion/diffusers DATA --out RUN"
    }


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
    guide = DiffusionGuide()
    importers = (".published.diffusers_import",)

    def card_samples(self, model: Any, **options: Any) -> Any:
        return super().card_samples(model, **in_few_steps(model))
