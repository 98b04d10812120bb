"""Autoregressive priors, which draw new images as a tokenizer's tokens."""

from typing import Annotated

from impasto.core.options import Conditioned, Guided
from impasto.core.plugin import Family, Flag
from impasto.models.prior.guide import PriorGuide


class SampleOptions(Conditioned, Guided, total=False):
    temperature: Annotated[float, Flag("Lower is more typical, and less varied.")]
    top_k: Annotated[int, Flag("Draw from so many of the likeliest codes.")]
    top_p: Annotated[float, Flag("Draw from the likeliest codes that hold this share.")]
    cuda_graphs: Annotated[
        bool, Flag("Capture the token loop, for many samples on a GPU.", offered="as a flag")
    ]


class PriorFamily(Family):
    title = "prior"
    classes = {
        "recipe": {"prior": ".recipe:PriorRecipe"},
        "model": {"prior": ".model:Prior"},
        "prior network": {
            "pixelsnail": ".published.pixelsnail:PixelSnail",
            "transformer": ".transformer:CausalTransformer",
        },
    }
    options = {"sample": SampleOptions}
    own_commands = (".cli:combine",)
    evaluator = ".evaluator:PriorEvaluator"
    exporters = {"onnx": ".onnx:write"}
    guide = PriorGuide()
    demo_tokenizer = "vqvae"
