"""Train generative models on your own data.

    run = impasto.train("diffusion", "photos/", out="runs/photos", settings={"train.minutes": 10})
    images = impasto.load("runs/photos").sample(16, label="tulips", seed=0)

The names in `__all__` are the public interface; everything else may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from impasto.core.condition import Condition, ConditionSpec
    from impasto.core.errors import Diverged, ImpastoError, Interrupted, UserError
    from impasto.core.model import Model
    from impasto.core.recipe import Loss, Phase, Recipe, Sheet, Step
    from impasto.core.settings import Settings
    from impasto.core.specs import Budget, DataSpec
    from impasto.engine.trainer import Trainer
    from impasto.models.translation.model import Translator, TwoWayTranslator
    from impasto.models.translation.recipe import Translation
    from impasto.runs.checking import check
    from impasto.runs.coding import decode, encode, reconstruct
    from impasto.runs.combining import combine
    from impasto.runs.demos import demo
    from impasto.runs.evaluating import evaluate
    from impasto.runs.exporting import export
    from impasto.runs.folder import Run
    from impasto.runs.importing import import_checkpoint
    from impasto.runs.inference import load
    from impasto.runs.inpainting import inpaint
    from impasto.runs.listing import recipe_settings, recipes
    from impasto.runs.sampling import sample, walk
    from impasto.runs.summary import info
    from impasto.runs.training import resume, train
    from impasto.runs.translating import translate
    from impasto.web.serving import ui

__all__ = [
    "Budget",
    "Condition",
    "ConditionSpec",
    "DataSpec",
    "Diverged",
    "ImpastoError",
    "Interrupted",
    "Loss",
    "Model",
    "Phase",
    "Recipe",
    "Run",
    "Settings",
    "Sheet",
    "Step",
    "Trainer",
    "Translation",
    "Translator",
    "TwoWayTranslator",
    "UserError",
    "check",
    "combine",
    "decode",
    "demo",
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
    "core.recipe": ("Loss", "Phase", "Recipe", "Sheet", "Step"),
    "core.settings": ("Settings",),
    "core.specs": ("Budget", "DataSpec"),
    "engine.trainer": ("Trainer",),
    "models.translation.model": ("Translator", "TwoWayTranslator"),
    "models.translation.recipe": ("Translation",),
    "runs.checking": ("check",),
    "runs.coding": ("decode", "encode", "reconstruct"),
    "runs.combining": ("combine",),
    "runs.demos": ("demo",),
    "runs.evaluating": ("evaluate",),
    "runs.exporting": ("export",),
    "web.serving": ("ui",),
    "runs.folder": ("Run",),
    "runs.importing": ("import_checkpoint",),
    "runs.inference": ("load",),
    "runs.inpainting": ("inpaint",),
    "runs.sampling": ("sample", "walk"),
    "runs.listing": ("recipe_settings", "recipes"),
    "runs.summary": ("info",),
    "runs.training": ("resume", "train"),
    "runs.translating": ("translate",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"impasto.{module}"), name)
        raise AttributeError(f"module 'impasto' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
