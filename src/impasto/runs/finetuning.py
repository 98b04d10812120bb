"""`train.init`: starting a run from the weights of a trained model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from impasto.conditioners.classes import ClassConditioner
from impasto.core import model_folder
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.settings import Tree, validate
from impasto.core.specs import DataSpec
from impasto.core.text import TextSettings
from impasto.core.text_encoder import same_vectors
from impasto.data.settings import format_size
from impasto.runs.config import RunConfig


def check(init: str, config: RunConfig, *, trust_code: bool) -> None:
    """Before any data is read: the model loads, and is of the kind that the recipe trains."""
    source = model_folder.load_model(model_folder.find_model(init), trust_code=trust_code)
    if type(getattr(config.own, "model", None)) is not type(source.config):
        raise UserError(
            f"train.init={init} is a {type(source).__name__} model, which {config.recipe} does not "
            "train. Use the recipe that made it."
        )


def settings_of(init: str, spec: DataSpec | None = None) -> Tree:
    """The model's own network, image size and encoder, in place of the recipe's defaults.

    With the new data's `spec`, only what applies to that.
    """
    description = model_folder.read_description(model_folder.find_model(init))
    model, data = dict(description["config"]), validate(DataSpec, description["data"])
    if data.condition == "none" or (spec and spec.condition != data.condition):
        model.pop("conditioner", None)
    size = format_size((data.height, data.width))
    return {"model": model, "data": {"size": size, "channels": data.channels}}


def text_settings(init: str | None, settings: TextSettings) -> TextSettings:
    """Unless another is named, captions are read by the model's own encoder."""
    if init is not None and settings.encoder == "auto":
        text = model_folder.read_description(model_folder.find_model(init))["data"].get("text")
        if text and text["encoder"]:
            return settings.model_copy(update={key: text[key] for key in ("encoder", "revision")})
    return settings


def start_from(model: nn.Module, init: str, *, trust_code: bool) -> None:
    folder = model_folder.find_model(init)
    source = model_folder.load_model(folder, trust_code=trust_code)
    notice(f"Starting from the model in {folder}. Optimizers, and any discriminator, start afresh.")
    theirs = source.spec
    if not isinstance(model, Model) or (model.spec.classes, model.spec.text) == (
        theirs.classes,
        theirs.text,
    ):
        model_folder.load_weights(model, folder)
        return
    if model.spec.text and theirs.text and not same_vectors(model.spec.text, theirs.text):
        raise UserError(
            f"The model in {folder} was trained on other sentence vectors, from "
            f"{theirs.text.encoder or 'its data'}. Use the same text.encoder, or leave it out."
        )
    unrelated = {"conditioner", "process", "sampling"}
    configs = [m.config.model_dump(exclude=unrelated) for m in (model, source)]
    weights = {k: w for k, w in source.state_dict().items() if not k.startswith("prompts.")}
    misfits = (
        name in weights and tensor.shape[:1] != weights[name].shape[:1]
        for name, tensor in model.state_dict().items()
        if "conditioner." not in name and not name.endswith(".v")  # spectral norm's, by column
    )
    if configs[0] != configs[1] or model.spec.channels != theirs.channels or any(misfits):
        raise UserError(f"The weights in {folder} do not fit. Use the model's own settings.")
    _copy_across_conditions(model, theirs.classes, weights)
    if (classes := model.spec.classes) != theirs.classes:
        shared = len(set(classes) & set(theirs.classes))
        notice(f"Its classes differ: {shared} carry over, {len(classes) - shared} are new.")


@torch.no_grad()
def _copy_across_conditions(
    model: Model, classes: Sequence[str], weights: dict[str, Tensor]
) -> None:
    """Class vectors go by name. A layer that reads one has those columns last; the rest is kept."""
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
