"""`train.init`: starting a run from the weights of a trained model."""

from pathlib import Path

import torch

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import notice, warn
from impasto.core.recipe import Recipe
from impasto.core.settings import Tree, flatten, validate
from impasto.core.specs import DataSpec
from impasto.core.text import TextSettings
from impasto.data.midi.metre import Metre
from impasto.data.pixels.settings import format_size
from impasto.interop.importing.record import RECORD, read_helpers, read_record
from impasto.models.prior.model import Prior
from impasto.models.translation.importers.discriminators import outline_discriminator
from impasto.nn.conditioners.classes import ClassConditioner
from impasto.nn.text_encoder import same_vectors
from impasto.runs.config import recipe_class
from impasto.storage import model_folder
from impasto.storage.atomic import Damaged

_IMPORTED = ("discriminator", "global_discriminator", "loss", "contrast")


def check(init: str, recipe: str, *, trust_code: bool) -> None:
    """Before any data is read: the model loads, and is of the kind that the recipe trains."""
    source = model_folder.load_model(model_folder.find_model(init), trust_code=trust_code)
    field = recipe_class(recipe).Config.model_fields.get("model")
    if field is None or field.annotation is not type(source.config):
        raise UserError(
            f"train.init={init} is a {type(source).__name__} model, which {recipe} does not "
            "train. Use the recipe that made it."
        )


def settings_of(init: str, spec: DataSpec | None = None, *, recipe: str | None = None) -> Tree:
    """The model's own network, image size and encoder, in place of the recipe's defaults.

    With the new data's `spec`, only what applies to that. An imported model also brings its
    project's optimizers and discriminators, as far as `recipe` has such settings.
    """
    folder = model_folder.find_model(init)
    return _imported_settings(folder, spec, recipe) | _model_settings(folder, spec)


def _imported_settings(folder: Path, spec: DataSpec | None, recipe: str | None) -> Tree:
    if (record := read_record(folder)) is None:
        return {}
    known = catalog.find("recipe", recipe or record.recipe, trust_code=bool(recipe)).Config
    settings = {
        key: value
        for key, value in record.settings.items()
        if key == "optimizers" or (key in _IMPORTED and key in known.model_fields)
    }
    # A model folder may come from anywhere, and a run's settings can name code.
    if any(isinstance(value, str) and ":" in value for _, value in flatten(settings)):
        raise Damaged(f"{folder / RECORD} names code, which no import writes. Import it again.")
    for key in ("discriminator", "global_discriminator"):
        if key in settings and spec and spec.domains and not _can_judge(settings[key], spec):
            del settings[key]
    return settings


def _can_judge(discriminator: Tree, spec: DataSpec) -> bool:
    """The new images may be too small for its depth."""
    try:
        outline_discriminator(discriminator, spec.shape)
    except UserError:
        return False
    return True


def _model_settings(folder: Path, spec: DataSpec | None) -> Tree:
    description = model_folder.read_description(folder)
    model, data = dict(description["config"]), validate(DataSpec, description["data"])
    if (roll := data.roll) is not None:
        read_as = roll.model_dump(include={"metre", "pedal", "melody"})
        read_as["bars"] = data.height // int(Metre.parse(roll.metre).steps)
        read_as["pitches"] = [roll.lowest, roll.lowest + data.width - 1]
        return {"model": model, "data": read_as, "condition": "+".join(roll.given) or "none"}
    if data.condition == "none" or (spec and spec.condition != data.condition):
        model.pop("conditioner", None)
    size = format_size((data.height, data.width))
    second = {"channels_b": d.channels_b, "reverse": d.swapped} if (d := data.domains) else {}
    return {"model": model, "data": {"size": size, "channels": data.channels, **second}}


def text_settings(init: str | None, settings: TextSettings) -> TextSettings:
    """Where nothing else is asked for, captions are read as the model's own were."""
    text = init and model_folder.read_description(model_folder.find_model(init))["data"].get("text")
    if not text or not text["encoder"]:
        return settings
    keys = ["encoder", "revision"] if settings.encoder == "auto" else []
    if text["max_words"] and "max_words" not in settings.model_fields_set:
        keys.append("max_words")
    return settings.model_copy(update={key: text[key] for key in keys})


def start_from(recipe: Recipe, init: str, *, is_partial: bool, trust_code: bool) -> None:
    """`is_partial` says that only one level of a prior is going to train."""
    model, folder = recipe.model, model_folder.find_model(init)
    source = model_folder.load_model(folder, trust_code=trust_code)
    notice(f"Starting from the model in {folder}. {_take_helpers(recipe, folder)}")
    if not isinstance(model, Model):
        model_folder.load_weights(model, folder)
        return
    ours, theirs = model.spec, source.spec
    if ours.text and theirs.text and not same_vectors(ours.text, theirs.text):
        raise UserError(
            f"The model in {folder} was trained on other sentence vectors, from "
            f"{theirs.text.encoder or 'its data'}. Use the same text.encoder, or leave it out."
        )
    if ours.roll and theirs.roll and ours.roll.given != theirs.roll.given:
        raise UserError(f"The model in {folder} has another condition. Leave condition out.")
    if isinstance(source, Prior):  # an untrained level has nothing to hand on, and may differ
        for level in source.untrained():
            source.levels[level] = model.levels[level]
    source.prompts = model.prompts  # the vectors that it keeps are those of the new data
    changes = _changes(source, model)
    if (ours.classes, ours.condition) == (theirs.classes, theirs.condition):
        model_folder.put_weights(model, source.state_dict(), folder)
    elif is_partial:
        raise UserError(
            f"The levels in {folder} were trained with other classes or another condition, so "
            "they cannot be kept as they are. Use the same data and condition, or train all levels."
        )
    else:
        _copy_across_conditions(model, source, folder)
    if changes:
        warn(f"its weights were trained with other settings: {'; '.join(changes)}.")


def _take_helpers(recipe: Recipe, folder: Path) -> str:
    """Load the discriminators that were imported with a model, and say what has become of them."""
    record, stored = read_record(folder), read_helpers(folder)
    if record is None or not stored:
        return "Optimizers, and any discriminator, start afresh."
    networks, taken = dict(recipe.named_modules()), []
    for name in (name for name in record.carried if name in networks):
        own = networks[name].state_dict()
        weights = {key: stored.get(f"{name}.{key}") for key in own}
        count = sum(key.startswith(f"{name}.") for key in stored)
        found = {k: w for k, w in weights.items() if w is not None and w.shape == own[k].shape}
        if len(found) == count and all(key in found or "num_batches" in key for key in own):
            networks[name].load_state_dict(own | found)
            taken.append(name)
    said = f"With it come {', '.join(taken)}. " if taken else ""
    if left := [name for name in record.carried if name not in taken]:
        said += f"Its {', '.join(left)} cannot be used with these settings and images. "
    return f"{said}Optimizers, and any other discriminator, start afresh."


def _changes(source: Model, model: Model) -> list[str]:
    """Those that may alter what the weights mean."""
    harmless = {"sampling", "levels", "conditioner"}
    old, new = (
        dict(flatten(m.config.model_dump(mode="json", exclude=harmless))) for m in (source, model)
    )
    keys = (key for key in old if old[key] != new.get(key) and not key.endswith("dropout"))
    return [f"model.{key}={old[key]}" for key in keys]


@torch.no_grad()
def _copy_across_conditions(model: Model, source: Model, folder: Path) -> None:
    """Class vectors go by name. A layer that reads one has those columns last; the rest is kept."""
    weights, classes = source.state_dict(), source.spec.classes
    misfits = (
        name in weights and tensor.shape[:1] != weights[name].shape[:1]
        for name, tensor in model.state_dict().items()
        if "conditioner." not in name and not name.endswith(".v")  # spectral norm's, by column
    )
    changes = [change for change in _changes(source, model) if "model.process" not in change]
    if changes or model.spec.channels != source.spec.channels or any(misfits):
        raise UserError(f"The weights in {folder} do not fit. Use the model's own settings.")
    if model.spec.classes:
        shared = len(set(model.spec.classes) & set(classes))
        new = len(model.spec.classes) - shared
        notice(f"Its classes differ: {shared} carry over, {new} are new.")
    for name, module in model.named_modules():
        if isinstance(module, ClassConditioner):
            old = weights.pop(f"{name}.embedding.weight", None)
            if old is not None and old.shape[1] == module.spec.vector:
                rows = dict(zip([*classes, None], old, strict=True))
                for row, label in enumerate([*model.spec.classes, None]):
                    if label in rows:
                        module.embedding.weight[row] = rows[label]
    for name, tensor in model.state_dict().items():
        if name in weights:
            both = tuple(map(slice, map(min, tensor.shape, weights[name].shape)))
            tensor[both] = weights[name][both]
