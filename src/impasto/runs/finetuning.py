"""`train.init`: starting a run from the weights of a trained model."""

import torch
from torch import nn

from impasto.conditioners.classes import ClassConditioner
from impasto.core import model_folder
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.notices import notice
from impasto.core.settings import Tree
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


def settings_of(init: str, *, classes: bool = True) -> Tree:
    """The model's own network and image size, which take the place of the recipe's defaults."""
    description = model_folder.read_description(model_folder.find_model(init))
    model, data = dict(description["config"]), description["data"]
    if not (classes and data["classes"]):
        model.pop("classes", None)
    size = format_size((data["height"], data["width"]))
    return {"model": model, "data": {"size": size, "channels": data["channels"]}}


def start_from(model: nn.Module, init: str, *, trust_code: bool) -> None:
    folder = model_folder.find_model(init)
    source = model_folder.load_model(folder, trust_code=trust_code)
    notice(f"Starting from the model in {folder}. Optimizers, and any discriminator, start afresh.")
    if not isinstance(model, Model) or model.spec.classes == source.spec.classes:
        model_folder.load_weights(model, folder)
        return
    unrelated = {"classes", "process", "sampling"}
    ours, theirs = (m.config.model_dump(exclude=unrelated) for m in (model, source))
    weights = source.state_dict()
    misfits = (
        name in weights and tensor.shape[:1] != weights[name].shape[:1]
        for name, tensor in model.state_dict().items()
        if "conditioner." not in name
    )
    if ours != theirs or model.spec.channels != source.spec.channels or any(misfits):
        raise UserError(f"The weights in {folder} do not fit. Use the model's own settings.")
    _copy_across_classes(model, source)
    shared = len(set(model.spec.classes) & set(source.spec.classes))
    notice(f"Its classes differ: {shared} carry over, {len(model.spec.classes) - shared} are new.")


@torch.no_grad()
def _copy_across_classes(model: Model, source: Model) -> None:
    """Class vectors go by name. A layer that reads one has those columns last; the rest is kept."""
    weights = source.state_dict()
    for name, module in model.named_modules():
        if isinstance(module, ClassConditioner) and module.embedding is not None:
            old = weights.pop(f"{name}.embedding.weight", None)
            if old is not None and old.shape[1] == module.spec.vector:
                rows = dict(zip([*source.spec.classes, None], old, strict=True))
                for row, label in enumerate([*model.spec.classes, None]):
                    if label in rows:
                        module.embedding.weight[row] = rows[label]
    for name, tensor in model.state_dict().items():
        if name in weights:
            both = tuple(map(slice, map(min, tensor.shape, weights[name].shape)))
            tensor[both] = weights[name][both]
