"""Tokenizers, which turn images into grids of codes and back, and continuous autoencoders."""

from typing import Annotated, TypedDict

from impasto.core.plugin import Family, Flag
from impasto.models.tokenizers.guide import TokenizerGuide


class ImportOptions(TypedDict, total=False):
    pixels: Annotated[str, Flag("The range of a VQ-VAE-2: signed (-1 to 1) or unit (0 to 1).")]


class TokenizerFamily(Family):
    title = "tokenizers"
    classes = {
        "recipe": {
            "dvae": ".dvae.recipe:DvaeRecipe",
            "vqvae": ".vqvae.recipe:VqvaeRecipe",
            "vqgan": ".vqvae.vqgan:VqganRecipe",
            "autoencoder": ".continuous.recipe:AutoencoderRecipe",
        },
        "model": {
            "dvae": ".dvae.model:Dvae",
            "vqvae": ".vqvae.model:Vqvae",
            "autoencoder": ".continuous.model:ContinuousAutoencoder",
            "autoencoder_kl": ".published.autoencoder_kl:AutoencoderKl",
        },
        "autoencoder": {
            "compact": ".autoencoders:Compact",
            "smooth": ".smooth:Smooth",
            "unitable": ".published.autoencoders:Unitable",
            "rezero": ".published.autoencoders:Rezero",
        },
        "quantizer": {"ema": ".vqvae.quantizers:EmaCodebook", "fsq": ".vqvae.quantizers:Fsq"},
    }
    options = {"import": ImportOptions}
    evaluator = ".evaluator:TokenizerEvaluator"
    exporters = {"onnx": ".onnx:write"}
    guide = TokenizerGuide()
    importers = (".published.unitable", ".published.vqvae2")
    foreign_tokenizers = (".published.autoencoder_kl:load",)
    demo = ".demo"
