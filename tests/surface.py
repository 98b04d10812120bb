"""The public surface, one line for each thing that a user's program can rely on.

python tests/surface.py > tests/released/surface.txt
"""

import dataclasses
import importlib
import inspect

import typer.main

import impasto
from impasto.cli.app import app
from impasto.core import catalog
from impasto.core.settings import flatten
from impasto.runs.config import presets
from impasto.runs.sizing import preliminary

MODELS = {
    "diffusion": ["Diffusion"],
    "gan": ["Gan"],
    "tokenizers.dvae": ["Dvae"],
    "tokenizers.vqvae": ["Vqvae"],
    "tokenizers.continuous": ["ContinuousAutoencoder"],
    "prior": ["Prior"],
    "music": ["Music"],
    "translation": ["Translator", "TwoWayTranslator"],
}
# What the docs offer on a loaded model. Its other methods serve its recipe.
INFERENCE = {
    *("sample", "compose", "inpaint", "walk", "translate"),
    *("encode", "decode", "reconstruct", "logits", "probabilities"),
}
# What the docs offer a subclass of a built-in recipe, beyond the members of `Recipe`.
FOR_SUBCLASSES = {
    *("Config", "extra_losses", "extra_generator_losses", "extra_discriminator_losses"),
    "generator_losses",
}


def of_function(name, function):
    """A new argument may be added, if it has a default and moves no other."""
    yield name
    for place, argument in enumerate(inspect.signature(function).parameters.values()):
        at = f" at {place}" if argument.kind is argument.POSITIONAL_OR_KEYWORD else ""
        is_plain = isinstance(argument.default, str | int | float | None)
        default = f" = {argument.default!r}" if is_plain else " = ..."
        if argument.name not in ("self", "cls"):
            yield f"{name}({argument.name}{at}{default * (argument.default is not argument.empty)})"


def of_class(name, cls, only=None):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("impasto.")]
    members = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
    yield name
    for key in sorted(members & only if only else members):
        member = getattr(cls, key, None)
        is_hidden = key.startswith(("_", "model_")) and key != "__init__"
        if not is_hidden and (inspect.isfunction(member) or inspect.ismethod(member)):
            yield from of_function(f"{name}.{key}", member)
        elif not is_hidden and (key != "__init__" or dataclasses.is_dataclass(cls)):
            yield f"{name}.{key}"


def of_python():
    for name in impasto.__all__:
        value = getattr(impasto, name)
        if name.endswith("Recipe") and name != "Recipe":
            yield from of_class(f"impasto.{name}", value, FOR_SUBCLASSES)
        else:
            yield from (of_class if inspect.isclass(value) else of_function)(
                f"impasto.{name}", value
            )
    for family, names in MODELS.items():
        module = importlib.import_module(f"impasto.models.{family}.model")
        for name in names:
            yield from of_class(f"model {name}", getattr(module, name), INFERENCE)


def of_commands():
    program = typer.main.get_command(app)
    for name, command in {"": program, **program.commands}.items():
        start = f"impasto {name}".strip()
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield from (
            f"{start}: argument {n}" + "..." * (p.nargs < 0) for n, p in enumerate(arguments)
        )
        for option in (p for p in command.params if p not in arguments):
            for flag in (*option.opts, *option.secondary_opts):
                yield f"{start}: {flag}" + " VALUE" * (not option.is_flag)


def keys_of(recipe):
    """Its settings with a pretrained critic, and without."""
    without = catalog.find("recipe", recipe).shown_without
    both = {}, {without: None} if without else {}
    return {key for given in both for key, _ in flatten(preliminary(recipe, given).tree())}


def of_settings():
    for name in catalog.names("recipe"):
        own = keys_of(name)
        chosen = ("optimizers.", "model.network.")  # these are listed under their classes
        yield from (f"{name}: {key}" for key in own if not key.startswith(chosen))
    for kind, names in catalog.table().items():
        for name in names if kind != "recipe" else ():
            cls = catalog.find(kind, name)
            yield f"{kind} {name}"
            for key in getattr(getattr(cls, "Config", cls), "model_fields", ()):
                yield f"{kind} {name}: {key}"
    yield from (f"preset {name}" for name in presets())


def surface():
    return sorted({*of_python(), *of_commands(), *of_settings()})


if __name__ == "__main__":
    print(*surface(), sep="\n")
