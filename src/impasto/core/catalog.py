"""Every built-in name, and the way from a name or an import path to a class."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from impasto.core.errors import UserError, suggestion

BUILT_IN: dict[str, dict[str, str]] = {
    "recipe": {
        "diffusion": "impasto.models.diffusion.recipe:DiffusionRecipe",
        "gan": "impasto.models.gan.recipe:GanRecipe",
        "dvae": "impasto.models.dvae.recipe:DvaeRecipe",
        "vqvae": "impasto.models.vqvae.recipe:VqvaeRecipe",
        "vqgan": "impasto.models.vqvae.adversarial:VqganRecipe",
        "prior": "impasto.models.prior.recipe:PriorRecipe",
        "music": "impasto.models.music.recipe:MusicRecipe",
        "pix2pix": "impasto.models.translation.pix2pix:Pix2pixRecipe",
        "cyclegan": "impasto.models.translation.cyclegan:CycleganRecipe",
        "cut": "impasto.models.translation.cut:CutRecipe",
        "ugatit": "impasto.models.translation.ugatit:UgatitRecipe",
        "munit": "impasto.models.translation.munit:MunitRecipe",
    },
    "model": {
        "diffusion": "impasto.models.diffusion.model:Diffusion",
        "gan": "impasto.models.gan.model:Gan",
        "dvae": "impasto.models.dvae.model:Dvae",
        "vqvae": "impasto.models.vqvae.model:Vqvae",
        "prior": "impasto.models.prior.model:Prior",
        "music": "impasto.models.music.model:Music",
        "translator": "impasto.models.translation.model:Translator",
        "two_way_translator": "impasto.models.translation.model:TwoWayTranslator",
        "style_translator": "impasto.models.translation.styles:StyleTranslator",
    },
    "denoiser": {"unet": "impasto.nets.unet:UNet"},
    "roll denoiser": {
        "mixer": "impasto.nets.roll_mixer:RollMixer",
        "unet": "impasto.nets.unet:UNet",
    },
    "generator": {
        "residual": "impasto.nets.generator:Generator",
        "biggan_deep": "impasto.nets.biggan:DeepGenerator",
    },
    "discriminator": {
        "projection": "impasto.nets.discriminator:ProjectionDiscriminator",
        "biggan_deep": "impasto.nets.biggan:DeepDiscriminator",
        "patch": "impasto.nets.patch_discriminator:PatchDiscriminator",
    },
    "translation network": {
        "resnet": "impasto.nets.resnet:Resnet",
        "unet": "impasto.nets.paired_unet:PairedUNet",
        "ugatit": "impasto.nets.ugatit:AttentionTranslator",
    },
    "style autoencoder": {"munit": "impasto.nets.munit:StyleAutoencoder"},
    "translation discriminator": {
        "patch": "impasto.nets.patch_discriminator:PatchDiscriminator",
        "attention": "impasto.nets.ugatit:AttentionDiscriminator",
        "multiscale": "impasto.nets.munit:MultiscaleDiscriminator",
    },
    "autoencoder": {
        "compact": "impasto.nets.autoencoders:Compact",
        "unitable": "impasto.nets.published_autoencoders:Unitable",
        "rezero": "impasto.nets.published_autoencoders:Rezero",
    },
    "quantizer": {
        "ema": "impasto.layers.quantizers:EmaCodebook",
        "fsq": "impasto.layers.quantizers:Fsq",
    },
    "prior network": {
        "pixelsnail": "impasto.nets.pixelsnail:PixelSnail",
        "transformer": "impasto.nets.transformer:CausalTransformer",
    },
    "process": {
        "flow": "impasto.maths.processes:Flow",
        "ddpm": "impasto.maths.processes:Ddpm",
    },
    "optimizer": {
        "adam": "torch.optim:Adam",
        "adamw": "torch.optim:AdamW",
        "muon": "impasto.engine.muon:Muon",
    },
    "schedule": {
        "constant": "impasto.core.schedules:Constant",
        "cosine": "impasto.core.schedules:Cosine",
        "linear": "impasto.core.schedules:Linear",
        "exponential": "impasto.core.schedules:Exponential",
        "step": "impasto.core.schedules:Stepped",
    },
}


def find(kind: str, name: str, *, trust_code: bool = True) -> Any:
    """The class behind a built-in name, `package.module:Class` or `file.py:Class`."""
    names = BUILT_IN[kind]
    if name in names:
        return import_class(names[name])
    if ":" not in name:
        raise UserError(
            f"There is no {kind} called {name!r}.{suggestion(name, names)} Choose from "
            f"{', '.join(names)}, or name a class as package.module:Class or file.py:Class."
        )
    if not trust_code:
        raise UserError(
            f"This model's {kind} is the Python class {name}, and loading it would run that code. "
            "If you trust it, pass --trust-code (in Python, trust_code=True)."
        )
    return import_class(name)


def anchored(name: str) -> str:
    """`file.py:Class` with the file's full path, to be found from any folder. Else `name`."""
    source, _, attribute = name.rpartition(":")
    return f"{_full_path(source)}:{attribute}" if source.endswith(".py") else name


def _full_path(source: str) -> Path:
    """A link in the hub's cache is kept, as what it leads to is named by a hash alone."""
    path = Path(source).expanduser()
    return path.resolve() if path.resolve().suffix == ".py" else path.absolute()


def name_of(kind: str, cls: type) -> str:
    """The name under which `find` gives `cls` back."""
    path = import_path(cls)
    return next((name for name, known in BUILT_IN[kind].items() if known == path), path)


def import_path(cls: type) -> str:
    if "<locals>" in cls.__qualname__:
        raise UserError(
            f"{cls.__name__} is defined inside a function, so it could not be found again. "
            "Move it to the top level of its file."
        )
    return f"{_FILES.get(cls.__module__, cls.__module__)}:{cls.__qualname__}"


# Module name -> the path that it was imported by. It belongs with `sys.modules`.
_FILES: dict[str, str] = {}


def import_class(path: str) -> type:
    source, _, attribute = path.rpartition(":")
    try:
        found: Any = _import_file(source) if source.endswith(".py") else _import_module(source)
    except (ImportError, OSError, SyntaxError) as error:
        raise UserError(
            f"Cannot import {path}: {error}. Run from the folder that holds it, or install it."
        ) from error
    for part in attribute.split("."):
        if not hasattr(found, part):
            raise UserError(f"{source} has no class {attribute!r}.{suggestion(part, dir(found))}")
        found = getattr(found, part)
    if not isinstance(found, type):
        raise UserError(f"{path} is not a class. Name a class, as package.module:Class.")
    return found


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise ImportError(f"{name!r} is not a module name")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError:
        # Unlike `python`, an installed command does not look in the current folder.
        here = str(Path.cwd())
        if here in sys.path:
            raise
        sys.path.append(here)
        return importlib.import_module(name)


def _import_file(source: str) -> ModuleType:
    file = _full_path(source)
    name = "impasto_file_" + "".join(c if c.isalnum() else f"_{ord(c)}_" for c in str(file))
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file)
        if spec is None or spec.loader is None:
            raise ImportError(f"{file} is no Python file")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    _FILES[name] = str(file)
    return sys.modules[name]
