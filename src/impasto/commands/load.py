"""`load`: a model from its folder, or from the hub."""

import os

from impasto.core.devices import choose_device, place
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.storage.model_folder import find_model, load_model
from impasto.storage.outputs import PathLike


def load(
    model: PathLike,
    *,
    device: str = "auto",
    trust_code: bool = False,
    text_encoder: PathLike | None = None,
    base: PathLike | None = None,
) -> Model:
    """The model of a run folder, a model folder or OWNER/NAME on the hub, ready to use.

    A model that names a class by import path loads only with `trust_code`, as that runs its code.
    `text_encoder` is a folder or a hub name, to use in place of the one that the model records;
    and likewise `base`, for an adapter.
    """
    loaded = load_model(find_model(model), trust_code=trust_code, base=base)
    loaded = place(loaded, choose_device(device))
    if text_encoder is not None:
        if loaded.prompts is None:
            raise UserError(f"{model} was trained without captions. Leave the text encoder out.")
        loaded.prompts.use(os.fspath(text_encoder))
    return loaded
