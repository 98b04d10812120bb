# The public interface. `__init__.py` reads this file, and imports each name on its first use.

from .commands.caption import (
    caption as caption,
    list_captions as list_captions,
    save_caption as save_caption,
)
from .commands.check import check as check
from .commands.demo import demo as demo
from .commands.doctor import doctor as doctor
from .commands.evaluate import evaluate as evaluate
from .commands.experiments import compare as compare, sweep as sweep
from .commands.export import export as export
from .commands.import_checkpoint import import_checkpoint as import_checkpoint
from .commands.inference import (
    inpaint as inpaint,
    sample as sample,
    translate as translate,
    walk as walk,
)
from .commands.info import info as info
from .commands.load import load as load
from .commands.recipes import recipe_settings as recipe_settings, recipes as recipes
from .commands.tokenize import decode as decode, encode as encode, reconstruct as reconstruct
from .commands.train import dry_run as dry_run, resume as resume, train as train
from .core.condition import Condition as Condition, ConditionSpec as ConditionSpec
from .core.errors import (
    Diverged as Diverged,
    ImpastoError as ImpastoError,
    Interrupted as Interrupted,
    UserError as UserError,
)
from .core.model import Model as Model
from .core.phases import Loss as Loss, Phase as Phase, Step as Step
from .core.plugin import Family as Family, Flag as Flag
from .core.recipe import Recipe as Recipe
from .core.recipe_defaults import FirstStage as FirstStage
from .core.recipe_monitoring import Sheet as Sheet
from .core.settings import Settings as Settings
from .core.specs import Budget as Budget, DataSpec as DataSpec
from .data.kind import DataKind as DataKind, TrainingData as TrainingData
from .engine.trainer import Trainer as Trainer
from .models.diffusion.distillation import DistillRecipe as DistillRecipe
from .models.diffusion.recipe import Denoising as Denoising, DiffusionRecipe as DiffusionRecipe
from .models.gan.recipe import GanRecipe as GanRecipe
from .models.lora.recipe import LoraRecipe as LoraRecipe
from .models.music.recipe import MusicRecipe as MusicRecipe
from .models.prior.combine import combine as combine
from .models.prior.recipe import PriorRecipe as PriorRecipe
from .models.prior.scoring import score as score
from .models.tokenizers.continuous.recipe import AutoencoderRecipe as AutoencoderRecipe
from .models.tokenizers.dvae.recipe import DvaeRecipe as DvaeRecipe
from .models.tokenizers.vqvae.recipe import VqvaeRecipe as VqvaeRecipe
from .models.tokenizers.vqvae.vqgan import VqganRecipe as VqganRecipe
from .models.translation.cut import CutRecipe as CutRecipe
from .models.translation.cyclegan import CycleganRecipe as CycleganRecipe
from .models.translation.denoise import DenoiseRecipe as DenoiseRecipe
from .models.translation.model import Translator as Translator, TwoWayTranslator as TwoWayTranslator
from .models.translation.munit import MunitRecipe as MunitRecipe
from .models.translation.palette import PaletteRecipe as PaletteRecipe
from .models.translation.pix2pix import Pix2pixRecipe as Pix2pixRecipe
from .models.translation.recipe import Translation as Translation
from .models.translation.ugatit import UgatitRecipe as UgatitRecipe
from .training.run import Run as Run
from .web.server import ui as ui

__version__: str
