"""Train generative models on your own data.

    run = impasto.train("diffusion", "photos/", out="runs/photos", settings={"train.minutes": 10})
    images = impasto.load("runs/photos").sample(16, label="tulips", seed=0)

The names in `__all__` are the public interface; everything else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from impasto.commands.check import check
    from impasto.commands.demo import demo
    from impasto.commands.doctor import doctor
    from impasto.commands.evaluate import evaluate
    from impasto.commands.experiments import compare, sweep
    from impasto.commands.export import export
    from impasto.commands.import_checkpoint import import_checkpoint
    from impasto.commands.inference import inpaint, sample, translate, walk
    from impasto.commands.info import info
    from impasto.commands.load import load
    from impasto.commands.recipes import recipe_settings, recipes
    from impasto.commands.tokenize import decode, encode, reconstruct
    from impasto.commands.train import dry_run, resume, train
    from impasto.core.condition import Condition, ConditionSpec
    from impasto.core.errors import Diverged, ImpastoError, Interrupted, UserError
    from impasto.core.model import Model
    from impasto.core.plugin import Family, Flag
    from impasto.core.recipe import FirstStage, Loss, Phase, Recipe, Sheet, Step
    from impasto.core.settings import Settings
    from impasto.core.specs import Budget, DataSpec
    from impasto.data.kind import DataKind, TrainingData
    from impasto.engine.trainer import Trainer
    from impasto.models.diffusion.distillation import DistillRecipe
    from impasto.models.diffusion.recipe import Denoising, DiffusionRecipe
    from impasto.models.gan.recipe import GanRecipe
    from impasto.models.lora.recipe import LoraRecipe
    from impasto.models.music.recipe import MusicRecipe
    from impasto.models.prior.combine import combine
    from impasto.models.prior.recipe import PriorRecipe
    from impasto.models.tokenizers.continuous.recipe import AutoencoderRecipe
    from impasto.models.tokenizers.dvae.recipe import DvaeRecipe
    from impasto.models.tokenizers.vqvae.recipe import VqvaeRecipe
    from impasto.models.tokenizers.vqvae.vqgan import VqganRecipe
    from impasto.models.translation.cut import CutRecipe
    from impasto.models.translation.cyclegan import CycleganRecipe
    from impasto.models.translation.model import Translator, TwoWayTranslator
    from impasto.models.translation.munit import MunitRecipe
    from impasto.models.translation.palette import PaletteRecipe
    from impasto.models.translation.pix2pix import Pix2pixRecipe
    from impasto.models.translation.recipe import Translation
    from impasto.models.translation.ugatit import UgatitRecipe
    from impasto.runs.folder import Run
    from impasto.web.server import ui

__all__ = [
    "AutoencoderRecipe",
    "Budget",
    "Condition",
    "ConditionSpec",
    "CutRecipe",
    "CycleganRecipe",
    "DataKind",
    "DataSpec",
    "Denoising",
    "DiffusionRecipe",
    "DistillRecipe",
    "Diverged",
    "DvaeRecipe",
    "Family",
    "FirstStage",
    "Flag",
    "GanRecipe",
    "ImpastoError",
    "Interrupted",
    "LoraRecipe",
    "Loss",
    "Model",
    "MunitRecipe",
    "MusicRecipe",
    "PaletteRecipe",
    "Phase",
    "Pix2pixRecipe",
    "PriorRecipe",
    "Recipe",
    "Run",
    "Settings",
    "Sheet",
    "Step",
    "Trainer",
    "TrainingData",
    "Translation",
    "Translator",
    "TwoWayTranslator",
    "UgatitRecipe",
    "UserError",
    "VqganRecipe",
    "VqvaeRecipe",
    "check",
    "combine",
    "compare",
    "decode",
    "demo",
    "doctor",
    "dry_run",
    "encode",
    "evaluate",
    "export",
    "import_checkpoint",
    "info",
    "inpaint",
    "load",
    "recipe_settings",
    "recipes",
    "reconstruct",
    "resume",
    "sample",
    "sweep",
    "train",
    "translate",
    "ui",
    "walk",
]

# Each is imported on first use, so that `impasto --help` does not wait for PyTorch.
_HOMES = {
    "core.condition": ("Condition", "ConditionSpec"),
    "core.errors": ("Diverged", "ImpastoError", "Interrupted", "UserError"),
    "core.model": ("Model",),
    "core.recipe": ("FirstStage", "Loss", "Phase", "Recipe", "Sheet", "Step"),
    "core.settings": ("Settings",),
    "core.specs": ("Budget", "DataSpec"),
    "engine.trainer": ("Trainer",),
    "models.translation.model": ("Translator", "TwoWayTranslator"),
    "models.translation.recipe": ("Translation",),
    "commands.experiments": ("compare", "sweep"),
    "models.diffusion.recipe": ("Denoising", "DiffusionRecipe"),
    "models.gan.recipe": ("GanRecipe",),
    "models.tokenizers.dvae.recipe": ("DvaeRecipe",),
    "models.tokenizers.vqvae.recipe": ("VqvaeRecipe",),
    "models.tokenizers.vqvae.vqgan": ("VqganRecipe",),
    "models.tokenizers.continuous.recipe": ("AutoencoderRecipe",),
    "models.prior.recipe": ("PriorRecipe",),
    "models.music.recipe": ("MusicRecipe",),
    "models.lora.recipe": ("LoraRecipe",),
    "models.diffusion.distillation": ("DistillRecipe",),
    "models.translation.pix2pix": ("Pix2pixRecipe",),
    "models.translation.palette": ("PaletteRecipe",),
    "models.translation.cyclegan": ("CycleganRecipe",),
    "models.translation.cut": ("CutRecipe",),
    "models.translation.ugatit": ("UgatitRecipe",),
    "models.translation.munit": ("MunitRecipe",),
    "commands.check": ("check",),
    "commands.tokenize": ("decode", "encode", "reconstruct"),
    "models.prior.combine": ("combine",),
    "commands.demo": ("demo",),
    "commands.doctor": ("doctor",),
    "commands.evaluate": ("evaluate",),
    "commands.export": ("export",),
    "web.server": ("ui",),
    "runs.folder": ("Run",),
    "commands.import_checkpoint": ("import_checkpoint",),
    "commands.load": ("load",),
    "commands.inference": ("inpaint", "sample", "translate", "walk"),
    "core.plugin": ("Family", "Flag"),
    "data.kind": ("DataKind", "TrainingData"),
    "commands.recipes": ("recipe_settings", "recipes"),
    "commands.info": ("info",),
    "commands.train": ("dry_run", "resume", "train"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"impasto.{module}"), name)
        raise AttributeError(f"module 'impasto' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
