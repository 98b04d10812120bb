"""The catalogue: every family, kind of data and class that can be chosen by name."""

import importlib
import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from impasto.core.errors import UserError, suggestion
from impasto.core.plugin import Family, Plugin

# Another package adds its own through an entry point in the group `impasto.plugins`.
PLUGINS = (
    "impasto.models.diffusion:DiffusionFamily",
    "impasto.models.lora:LoraFamily",
    "impasto.models.gan:GanFamily",
    "impasto.models.tokenizers:TokenizerFamily",
    "impasto.models.prior:PriorFamily",
    "impasto.models.music:MusicFamily",
    "impasto.models.translation:TranslationFamily",
    "impasto.data.images:ImageData",
    "impasto.data.pairs:PairData",
    "impasto.data.midi:MidiData",
)

MAIN = "__main__"
"""The module of a class that is defined in a script or a notebook."""

_SHARED = {
    "process": {"flow": "impasto.nn.processes:Flow", "ddpm": "impasto.nn.processes:Ddpm"},
    "discriminator": {
        "projection": "impasto.nn.projection_discriminator:ProjectionDiscriminator",
        "patch": "impasto.nn.patch_discriminator:PatchDiscriminator",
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


@cache
def plugins() -> tuple[Plugin, ...]:
    """List our families and kinds of data, and then those of other installed packages."""
    outside = sorted(point.value for point in entry_points(group="impasto.plugins"))
    return tuple(import_class(path)() for path in (*PLUGINS, *outside))


def families() -> list[Family]:
    return [plugin for plugin in plugins() if isinstance(plugin, Family)]


def family_of(kind: str, name: str) -> Family:
    """The family that declares a recipe or a model. A user's own class gets the defaults."""
    return next((f for f in families() if name in f.classes.get(kind, ())), Family())


@cache
def table() -> dict[str, dict[str, str]]:
    """For each role, such as recipe or denoiser: the import path behind each name."""
    merged = {kind: dict(known) for kind, known in _SHARED.items()}
    for plugin in plugins():
        for kind, known in plugin.classes.items():
            if taken := known.keys() & merged.setdefault(kind, {}).keys():
                raise UserError(
                    f"{type(plugin).__module__} adds the {kind} {min(taken)!r}, which exists "
                    "already. Rename it there, or uninstall that package."
                )
            merged[kind] |= {name: plugin.absolute(path) for name, path in known.items()}
    return merged


def names(kind: str) -> dict[str, str]:
    return table().get(kind, {})


def find(kind: str, name: str, *, trust_code: bool = True) -> Any:
    """The class behind a built-in name, `package.module:Class` or `file.py:Class`."""
    if name in (known := names(kind)):
        return import_class(known[name])
    if ":" not in name:
        raise UserError(
            f"There is no {kind} called {name!r}.{suggestion(name, known)} Choose from "
            f"{', '.join(known)}, or name a class as package.module:Class or file.py:Class."
        )
    if not trust_code:
        raise UserError(
            f"This model's {kind} is the Python class {name}, and loading it would run that code. "
            "If you trust it, pass --trust-code (in Python, trust_code=True)."
        )
    return import_class(name)


def anchored(name: str) -> str:
    """Make the file of `file.py:Class` absolute, so that it is found from any folder."""
    source, _, attribute = name.rpartition(":")
    return f"{_full_path(source)}:{attribute}" if source.endswith(".py") else name


def _full_path(source: str) -> Path:
    """Resolve a file's path, but keep a link in the hub's cache, whose target has no suffix."""
    path = Path(source).expanduser()
    return path.resolve() if path.resolve().suffix == ".py" else path.absolute()


def name_of(kind: str, cls: type) -> str:
    """The name under which `find` gives `cls` back."""
    path = import_path(cls)
    return next((name for name, known in names(kind).items() if known == path), path)


def import_path(cls: type) -> str:
    if "<locals>" in cls.__qualname__:
        raise UserError(
            f"{cls.__name__} is defined inside a function, so it could not be found again. "
            "Move it to the top level of its file."
        )
    return f"{source_of(cls.__module__)}:{cls.__qualname__}"


# Module name -> the path that it was imported by. It belongs with `sys.modules`.
_FILES: dict[str, str] = {"__mp_main__": MAIN}
_STAND_IN: ContextVar[Path | None] = ContextVar("stand-in for __main__", default=None)


def source_of(module: str) -> str:
    """What stands for a module in an import path."""
    return _FILES.get(module, module)


@contextmanager
def standing_in_for_main(file: Path | None) -> Iterator[None]:
    """Inside, classes of `__main__` are those of this file, if there is one."""
    token = _STAND_IN.set(file or _STAND_IN.get())
    try:
        yield
    finally:
        _STAND_IN.reset(token)


def is_import_path(text: str) -> bool:
    """Whether `text` has the form `package.module:Class` or `file.py:Class`."""
    source, _, attribute = text.rpartition(":")
    dotted = attribute if source.endswith(".py") else f"{source}.{attribute}"
    return all(part.isidentifier() for part in dotted.split("."))


def import_class(path: str) -> type:
    if not is_import_path(path):
        raise UserError(f"Cannot import {path}. Write package.module:Class or file.py:Class.")
    source, _, attribute = path.rpartition(":")
    try:
        if source == MAIN and (file := _STAND_IN.get()):
            found: Any = _import_file(str(file))
            _FILES[found.__name__] = MAIN
        else:
            found = _import_file(source) if source.endswith(".py") else _import_module(source)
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
    """Import a file; again if it was edited, or a long-lived process would train old code."""
    file = _full_path(source)
    name = "impasto_file_" + "".join(c if c.isalnum() else f"_{ord(c)}_" for c in str(file))
    if name in sys.modules and not file.exists():
        return sys.modules[name]
    text = file.read_bytes()
    if getattr(sys.modules.get(name), "__source__", None) != text:
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(__file__=str(file), __source__=text)
        linecache.checkcache(str(file))
        try:
            exec(compile(text, file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    _FILES[name] = str(file)
    return sys.modules[name]
