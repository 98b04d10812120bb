"""The default networks for half an hour on a GPU, built from sizes alone: they need no data."""

from pathlib import Path

import torch

from impasto.core.recipe import Recipe
from impasto.core.settings import nest
from impasto.core.specs import Budget, DataSpec, latent_shape
from impasto.data.pairs.spec import Domains, PairSpec
from impasto.engine.settings import TrainerSettings
from impasto.planning.completion import complete
from impasto.planning.config import recipe_class
from impasto.planning.hardware import NOMINAL_FLOPS

MINUTES = {"gan": 29, "autoencoder": 8, "diffusion": 22, "cyclegan": 29}
"""Just too few to repay compiling, or a stage's share of thirty."""
_ITEMS = 5000


def sized_for_a_gpu(
    name: str, backbone: Path, *, side: int = 512, share: float = 1
) -> tuple[Recipe, TrainerSettings, dict[str, tuple[int, ...]]]:
    """A recipe, its settings, and the shapes of an example's floats, for a `share` of the time."""
    spec = DataSpec(channels=3, height=side, width=side)
    settings = {"train.precision": "bf16"}
    if name == "diffusion":
        coder = sized_for_a_gpu("autoencoder", backbone, side=side, share=share)[0].model
        spec = spec.model_copy(update={"tokenizer": coder.described()})
        settings["model.augmentation"] = 0
    else:
        settings["critic.backbone"] = str(backbone)
    if name == "cyclegan":
        spec = PairSpec(**dict(spec), domains=Domains(channels_b=3, paired=False))
    budget = Budget(NOMINAL_FLOPS["cuda"] * 60 * MINUTES[name] * share, "cuda", _ITEMS)
    config = complete(name, nest(settings), spec, budget, torch.device("cpu"))
    recipe = recipe_class(name)(config.of_recipe, spec)
    shapes = {"image": spec.shape}
    if name == "gan":
        method = recipe.method
        shapes |= {"sketch": method.shape, "look": (sum(method.critic.pyramid.widths),)}
    elif name == "diffusion":
        shapes = {"latents": latent_shape(spec)}
    elif name == "cyclegan":
        shapes = {"a": spec.shape, "b": spec.shape}
    return recipe, config.shared, shapes


def write_resnet18(folder: Path) -> Path:
    """The critic's backbone with random weights, which cost the same and need no download."""
    from transformers import ResNetConfig, ResNetModel, logging

    logging.disable_progress_bar()
    config = ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")
    ResNetModel(config).save_pretrained(folder)
    return folder
