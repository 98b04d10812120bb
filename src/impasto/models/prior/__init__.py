"""Priors, which draw, complete and score images as a tokenizer's tokens."""

from typing import Annotated, TypedDict

from impasto.core.options import Conditioned, Guided, Input, Masked, Pictured
from impasto.core.plugin import Family, Flag
from impasto.models.prior.guide import PriorGuide


class _Picked(TypedDict, total=False):
    temperature: Annotated[float, Flag("Lower is more typical, and less varied.")]
    top_k: Annotated[int, Flag("Draw from so many of the likeliest codes.")]
    top_p: Annotated[float, Flag("Draw from the likeliest codes that hold this share.")]


class InpaintOptions(Masked, _Picked):
    pass


class SampleOptions(Conditioned, Guided, _Picked, Pictured, total=False):
    cuda_graphs: Annotated[
        bool, Flag("Capture the token loop, for many samples on a GPU.", offered="as a flag")
    ]


class ScoreOptions(TypedDict, total=False):
    """The web page's form. The command line has a function of its own."""

    input: Input
    label: Annotated[str, Flag("Score them as pictures of this class.")]
    prompt: Annotated[str, Flag("Score them as pictures of this text.")]


class PriorFamily(Family):
    title = "prior"
    classes = {
        "recipe": {"prior": ".recipe:PriorRecipe"},
        "model": {"prior": ".model:Prior"},
        "prior network": {
            "masked": ".masked:MaskedNetwork",
            "pixelsnail": ".published.pixelsnail:PixelSnail",
            "transformer": ".transformer:CausalTransformer",
        },
    }
    options = {"sample": SampleOptions, "inpaint": InpaintOptions, "score": ScoreOptions}
    own_commands = (".cli:score", ".cli:combine")
    evaluator = ".evaluator:PriorEvaluator"
    exporters = {"onnx": ".onnx:write"}
    guide = PriorGuide()
    demo_tokenizer = "vqvae"
