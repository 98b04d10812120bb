"""What a family of models or a kind of data declares. Nothing here imports PyTorch.

The command line, the web page and the model card are built from these declarations. Code that
needs PyTorch is named by its import path, and a path that begins with a dot is relative to the
declaring package.
"""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, get_type_hints

if TYPE_CHECKING:
    from impasto.core.recipe import Recipe, Sheet
    from impasto.core.settings import Tree
    from impasto.core.specs import DataSpec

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
    """The page has no field for the second, and the command line no flag for the third."""
    needs: str | None = None
    """For an option of only some models: the attribute that is true of those."""


class Option(NamedTuple):
    kind: Any
    about: Flag


class Plugin:
    """Adds names and flags to the catalogue."""

    title: ClassVar[str] = ""
    """What `--help` calls it."""
    classes: ClassVar[Mapping[str, Mapping[str, str]]] = {}
    """For each role, such as recipe or denoiser: the import path behind each name."""
    options: ClassVar[Mapping[str, type]] = {}
    """For each command, its options class: a TypedDict of `Flag`s."""

    def declared(self, command: str) -> dict[str, Option]:
        """The type and the description of each option in a command's class."""
        table = self.options.get(command)
        hints = get_type_hints(table, include_extras=True) if table else {}
        return {name: Option(hint.__origin__, hint.__metadata__[0]) for name, hint in hints.items()}

    def flags(self, command: str) -> dict[str, Option]:
        """Those of a command's options that the command line has."""
        declared = self.declared(command)
        if command == "eval" and command not in self.options:
            of_sample = self.declared("sample").items()
            declared = {name: option for name, option in of_sample if name not in _NOT_FOR_EVAL}
        return {name: o for name, o in declared.items() if o.about.offered != "in Python"}

    def absolute(self, path: str) -> str:
        return type(self).__module__ + path if path.startswith(".") else path

    def resolve(self, target: str | Callable[..., Any]) -> Any:
        """Import `module` or `module:name`. A function stands for itself."""
        if callable(target):
            return target
        module, _, name = self.absolute(target).partition(":")
        found = importlib.import_module(module)
        return getattr(found, name) if name else found


class Family(Plugin):
    """What can be done with some models. The defaults suit any model that samples pictures."""

    commands: ClassVar[Mapping[str, str | Callable[..., Any]]] = {
        "sample": "impasto.data.pixels.results:write_samples",
        "walk": "impasto.data.pixels.walks:write_walk",
        "inpaint": "impasto.data.pixels.inpainting:write_inpainted",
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
    demo: ClassVar[str] = "impasto.data.demo"
    """A module with `data(recipe)`, which gives a path, and `show(model, folder)`."""
    demo_tokenizer: ClassVar[str | None] = None
    """The recipe that the demo must train first, to build on it."""

    use: ClassVar[str] = "sample"
    """The command that a model is mainly for. The web page and the model card show it."""
    usage: ClassVar[tuple[str, str]] = ("sample {} --out samples", "model.sample(4)")
    """That command as it is typed, with {} for the model; and as a line of Python."""
    train_usage: ClassVar[str] = "FOLDER --out RUN"
    """What follows `impasto train RECIPE`."""
    other_use: ClassVar[str | None] = None
    """Advice for a command that its models do not have."""
    preview: ClassVar[str | None] = None
    """The preview that the model card shows, if a model cannot sample."""

    def form(self, command: str, model: Any) -> dict[str, Any]:
        """The options that the web page shows first, with their values. It folds the rest away."""
        asked = model.asks_for()
        if command != "sample":
            usual: dict[str, Any] = {"seed": "", "loop": True}
            if command == "inpaint":
                usual = {"input": None, "seed": 0}
            return usual | {asked: ""} if asked else usual
        usual = {"n": 12, "seed": 0}
        if asked:
            usual[asked] = "".join(model.prompts.texts(None)[:1]) if model.prompts else ""
        conditioner: Any = getattr(model.config, "conditioner", None)
        if getattr(conditioner, "dropout", 0):
            usual["guidance"] = conditioner.guidance
        return usual

    def next_steps(self, model: str, summary: Mapping[str, Any]) -> list[str]:
        """What to suggest after training. `model` is quoted for a shell; `summary` is `info`'s."""
        prompt = ' --prompt "YOUR TEXT"' if (summary["text"] or {}).get("encoder") else ""
        return [f"Next: impasto {self.usage[0].format(model)}{prompt}"]

    def describe(self, folder: Path) -> dict[str, Any]:
        """What `info` says of a model folder beyond its config.json. No user's code may run."""
        return {}

    def hub_task(self, spec: "DataSpec") -> str | None:
        """The model card's `pipeline_tag`."""
        if spec.classes or spec.kind != "images" or self.use != "sample":
            return None
        return "text-to-image" if spec.text else "unconditional-image-generation"

    def card_samples(self, model: Any, **options: Any) -> "Sheet":
        """New samples for the model card."""
        from impasto.core.recipe import Sheet
        from impasto.core.values import shown

        count, columns = (24, 8) if model.spec.side <= 128 else (4, 4)
        return Sheet(shown(model.stretched().sample(count, **options), model.spec.values), columns)

    def imported_settings(self, settings: "Tree", spec: "DataSpec | None") -> "Tree":
        """Those of an imported model's recipe settings that fine-tuning on `spec` starts with."""
        return {k: v for k, v in settings.items() if k in ("optimizers", "discriminator", "loss")}

    def before_fine_tuning(self, source: Any, recipe: "Recipe", folder: Path) -> None:
        """Refuse or adjust the model `source`, from `folder`, before its weights are copied."""
