"""`load`, and what a loaded model can do."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor

from impasto.core.devices import choose_device
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.nn.tokenizer import Tokenizer
from impasto.storage.model_folder import find_model, load_model
from impasto.storage.outputs import PathLike

_NO_FLAGS = ("translate --track", "inpaint --melody")


def load(
    model: PathLike,
    *,
    device: str = "auto",
    trust_code: bool = False,
    text_encoder: PathLike | None = None,
) -> Model:
    """The model of a run folder, a model folder or OWNER/NAME on the hub, ready to use.

    A model that names a class by import path loads only with `trust_code`, as that runs its code.
    `text_encoder` is a folder or a hub name, to use in place of the one that the model records.
    """
    loaded = load_model(find_model(model), trust_code=trust_code).to(choose_device(device))
    if text_encoder is not None:
        if loaded.prompts is None:
            raise UserError(f"{model} was trained without captions. Leave the text encoder out.")
        loaded.prompts.use(os.fspath(text_encoder))
    return loaded


def method_of(model: Model, name: str, options: Mapping[str, Any]) -> Callable[..., Tensor]:
    """The model's method, if it has one that takes these options."""
    kind = type(model).__name__
    method: Callable[..., Tensor] | None = getattr(model, name, None)
    if method is None:
        able = {"walk": "gan", "translate": "pix2pix, cyclegan, cut, ugatit or munit"}
        way_out = f"Use a {able.get(name, 'diffusion')} model."
        if hasattr(model, "translate"):
            way_out = "It changes pictures: impasto translate MODEL INPUT --out DIR"
        if isinstance(model, Tokenizer) and name == "sample":
            way_out = (
                "Train a prior on it first: impasto train prior DATA --out RUN tokenizer=MODEL"
            )
        raise UserError(f"A {kind} model cannot {name}. {way_out}")
    parameters = inspect.signature(method).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        offered = [_flag(key) for key, p in parameters.items() if p.kind is p.KEYWORD_ONLY]
        offered = [flag for flag in offered if f"{name} {flag}" not in _NO_FLAGS]
        for key in options.keys() - parameters.keys():
            raise UserError(
                f"A {kind} model does not take {_flag(key)}. It takes {', '.join(offered)}."
            )
    return method


def _flag(option: str) -> str:
    return "--" + option.replace("_", "-")
