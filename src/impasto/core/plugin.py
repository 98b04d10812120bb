"""What a family of models or a kind of data declares. Nothing here imports PyTorch.

The command line, the web page and the model card are built from these declarations. Code that
needs PyTorch is named by its import path, and a path that begins with a dot is relative to the
declaring package.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Literal, NamedTuple, get_type_hints

from impasto.core.guide import Guide

# Unless a family declares others, `eval` takes the options of `sample` that change what is drawn.
_NOT_FOR_EVAL = "n", "seed", "first", "layout", "format", "upscale"


@dataclass(frozen=True)
class Flag:
    """Describes an option: `steps: Annotated[int, Flag("Sampling steps.")]` in a TypedDict."""

    help: str
    default: Any = None
    """What a command passes when the option is left out. None passes nothing."""
    label: str | None = None
    """Its name on the web page, if that is not the option's own."""
    span: tuple[float, float] | None = None
    """The ends of its slider there."""
    reads: tuple[str, str] | None = None
    """For a file that stands for another option: that option, and the function that reads it."""
    choices: tuple[str, ...] = ()
    """The values that the web page offers, if there are only a few."""
    offered: Literal["everywhere", "as a flag", "in Python"] = "everywhere"
    """The page has fields only for those offered everywhere. One "in Python" has no flag."""
    needs: str | None = None
    """For an option of only some models: the attribute that is true of those."""


class Option(NamedTuple):
    """An entry of an options class: the type of its value, and its description."""

    kind: Any
    about: Flag


@cache
def options_in(options_class: type | None) -> Mapping[str, Option]:
    """Read the entries of an options class, which is a TypedDict of `Flag`s."""
    if options_class is None:
        return {}
    hints = get_type_hints(options_class, include_extras=True)
    return {name: Option(hint.__origin__, hint.__metadata__[0]) for name, hint in hints.items()}


def flags_among(options: Mapping[str, Option]) -> dict[str, Option]:
    """Leave out the options that only a Python call can give."""
    return {name: option for name, option in options.items() if option.about.offered != "in Python"}


class Plugin:
    """Adds names and flags to the catalogue."""

    title: ClassVar[str] = ""
    """What `--help` calls it."""
    classes: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    """For each role, such as recipe or denoiser: the import path behind each name."""
    options: ClassVar[Mapping[str, type]] = {}
    """For each command, its options class: a TypedDict of `Flag`s."""

    def declared(self, command: str) -> dict[str, Option]:
        """The options that this plugin adds to a command."""
        if command == "eval" and command not in self.options:
            sampling = self.flags("sample")
            return {name: sampling[name] for name in sampling if name not in _NOT_FOR_EVAL}
        return dict(options_in(self.options.get(command)))

    def flags(self, command: str) -> dict[str, Option]:
        """The options that this plugin adds to a command's line."""
        return flags_among(self.declared(command))

    def absolute(self, path: str) -> str:
        """Spell out an import path that begins with a dot."""
        return type(self).__module__ + path if path.startswith(".") else path

    def resolve(self, target: str | Callable[..., Any]) -> Any:
        """Import `module` or `module:name`. A function stands for itself."""
        if callable(target):
            return target
        module_name, _, name = self.absolute(target).partition(":")
        module = importlib.import_module(module_name)
        return getattr(module, name) if name else module


class Family(Plugin):
    """What can be done with some models. The defaults suit any model that samples pictures."""

    commands: ClassVar[Mapping[str, str | Callable[..., Any]]] = {
        "sample": "impasto.inference.results.samples:write_samples",
        "walk": "impasto.inference.results.walks:write_walk",
        "inpaint": "impasto.inference.results.inpainting:write_inpainted",
    }
    """The function behind each command. It takes the model, the command's paths, and options."""
    own_commands: ClassVar[tuple[str, ...]] = ()
    """Typer functions for commands that no other family has."""
    evaluator: ClassVar[str] = "impasto.evaluation.generators:GeneratorEvaluator"
    exporters: ClassVar[Mapping[str, str]] = {}
    """For each format besides our own, `write(model, folder)`, which returns usage in Markdown."""
    importers: ClassVar[tuple[str, ...]] = ()
    """Modules that each read one project's checkpoints: see `interop.importing.formats.Format`."""
    foreign_tokenizers: ClassVar[tuple[str, ...]] = ()
    """Functions that load another library's model for `tokenizer=NAME`, or give None."""
    demo: ClassVar[str] = "impasto.inference.results.demo"
    """A module with `data(recipe)`, which gives a path, and `show(model, folder)`."""
    demo_minutes: ClassVar[float] = 1.3
    """How long the demo trains, with any tokenizer or teacher."""
    demo_tokenizer: ClassVar[str | None] = None
    """The recipe that the demo must train first, to build on it."""
    guide: ClassVar[Guide] = Guide()
    """How its models are presented to users."""

    def card_samples(self, model: Any, **options: Any) -> Any:
        """Draw a `Sheet` of new samples for the model card."""
        return model.showcase(**options)

    def imported_settings(self, settings: dict[str, Any], spec: Any) -> dict[str, Any]:
        """Choose the settings of an imported model that fine-tuning on `spec` starts with."""
        return {k: v for k, v in settings.items() if k in ("optimizers", "discriminator", "loss")}
