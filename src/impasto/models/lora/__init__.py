"""Low-rank adaptation of a pretrained diffusers pipeline (Hu et al. 2022)."""

from typing import Annotated, TypedDict

from impasto.core.options import DenoisedSamples, DenoisedWalk, Inpainted
from impasto.core.plugin import Family, Flag
from impasto.models.lora.guide import LoraGuide


class _Scaled(TypedDict, total=False):
    lora_scale: Annotated[float, Flag("How strongly it acts: 0 is the base, and 1 as trained.")]


class _Sized(_Scaled, total=False):
    size: Annotated[str, Flag("768, or 512x768 as height x width.")]


class SampleOptions(DenoisedSamples, _Sized):
    pass


class WalkOptions(DenoisedWalk, _Sized):
    pass


class InpaintOptions(Inpainted, _Scaled):
    pass


class LoraFamily(Family):
    title = "lora"
    classes = {"recipe": {"lora": ".recipe:LoraRecipe"}, "model": {"lora": ".model:Lora"}}
    options = {"sample": SampleOptions, "walk": WalkOptions, "inpaint": InpaintOptions}
    exporters = {"diffusers": ".export:for_diffusers", "comfyui": ".export:for_comfyui"}
    guide = LoraGuide()
    demo = ".demo"
