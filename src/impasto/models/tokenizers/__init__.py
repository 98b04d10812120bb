"""Tokenizers, which turn images into grids of codes and back, and continuous autoencoders."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypedDict

from impasto.core.errors import UserError
from impasto.core.options import Input, Resize
from impasto.core.plugin import Family, Flag

_BUILD_ON = "impasto train {} DATA --out RUN tokenizer={}"


class ReconstructOptions(TypedDict, total=False):
    input: Input
    resize: Resize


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
            "autoencoder_kl": ".continuous.kl:AutoencoderKl",
        },
        "autoencoder": {
            "compact": ".autoencoders:Compact",
            "smooth": ".smooth:Smooth",
            "unitable": ".published_autoencoders:Unitable",
            "rezero": ".published_autoencoders:Rezero",
        },
        "quantizer": {"ema": ".vqvae.quantizers:EmaCodebook", "fsq": ".vqvae.quantizers:Fsq"},
    }
    options = {"reconstruct": ReconstructOptions, "import": ImportOptions}
    evaluator = ".evaluator:TokenizerEvaluator"
    exporters = {"onnx": ".onnx:write"}
    importers = (".dvae.importer", ".vqvae.importer")
    foreign_tokenizers = (".continuous.kl:load",)
    demo = ".demo"
    use = "reconstruct"
    usage = ("reconstruct {} IMAGES --out reconstructions", "model.encode(images)")
    other_use = f"Train a prior, or diffusion, on it first: {_BUILD_ON.format('prior', 'MODEL')}"
    preview = "reconstructions"

    def form(self, command: str, model: Any) -> dict[str, Any]:
        return {"input": None, "resize": False}

    def next_steps(self, model: str, summary: Mapping[str, Any]) -> list[str]:
        command = _BUILD_ON.format(
            "diffusion" if summary["model"] == "autoencoder" else "prior", model
        )
        return [*super().next_steps(model, summary), f"To draw new images: {command}"]

    def describe(self, folder: Path) -> dict[str, Any]:
        from impasto.storage.model_folder import load_model

        with suppress(UserError):  # it may name a user's class
            spec = load_model(folder, trust_code=False).described()
            return {"tokenizer": spec.model_dump(mode="json", exclude={"config", "data"})}
        return {}
