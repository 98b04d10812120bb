"""Model folders: config.json and model.safetensors, which together rebuild a model."""

import json
import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from impasto.core import catalog
from impasto.core.errors import UserError
from impasto.core.model import Model
from impasto.core.seeds import forked
from impasto.core.settings import validate
from impasto.core.specs import DataSpec
from impasto.core.storage import (
    Damaged,
    check_version,
    read_header,
    read_json,
    read_tensors,
    write_tensors,
    write_text,
)

VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"


def save_model(
    model: nn.Module, folder: Path, *, step: int, score: float | None = None, **about_score: str
) -> None:
    """Write or update a folder. A module that is no `Model` gets its weights alone.

    All that changes from save to save is inside the weights file, so one rename updates the
    folder, and a reader never finds half of it.
    """
    if isinstance(model, Model):
        description = {
            "format_version": VERSION,
            "type": catalog.name_of("model", type(model)),
            "config": model.config.model_dump(mode="json"),
            "data": model.spec.model_dump(mode="json"),
        }
        write_text(folder / CONFIG, json.dumps(description, indent=2) + "\n")
    header = {"step": step, "score": score, **about_score}
    write_tensors(folder / WEIGHTS, model.state_dict(), header)


def find_model(path: str | Path) -> Path:
    """The model folder that `path` means: itself, or `model/` in a run folder."""
    path = Path(path).expanduser()
    for folder in (path / "model", path):
        if (folder / CONFIG).is_file():
            return folder
    if path.name == "best" and (path.parent / "model").is_dir():
        raise UserError(
            f"{path} does not exist: this run has no validation score to choose by. "
            f"Use {path.parent} for its latest model."
        )
    problem = f"holds no {CONFIG} and no model/{CONFIG}" if path.exists() else "does not exist"
    raise UserError(f"{path} {problem}. Name a run folder, or a model folder such as RUN/best.")


def read_description(folder: Path) -> dict[str, Any]:
    """The content of config.json. Nothing is imported or built."""
    description = read_json(folder / CONFIG)
    check_version(folder / CONFIG, description.get("format_version"), VERSION)
    for key, kind in {"type": str, "config": dict, "data": dict}.items():
        if not isinstance(description.get(key), kind):
            raise Damaged(f"{folder / CONFIG} has no usable {key!r}. Restore it from a copy.")
    return description


def read_provenance(folder: Path) -> dict[str, Any] | None:
    """The `step` and the `score` at which the weights were saved; None if they cannot be read."""
    try:
        return read_header(folder / WEIGHTS)
    except Damaged:
        return None


def load_model(folder: Path, *, trust_code: bool) -> Model:
    description = read_description(folder)
    cls = catalog.find("model", description["type"], trust_code=trust_code)
    config = validate(cls.Config, description["config"], trust_code=trust_code)
    spec = validate(DataSpec, description["data"])
    if (inner := spec.tokenizer) is not None:  # the model builds it, and takes its names on trust
        kind = catalog.find("model", inner.type, trust_code=trust_code)
        validate(kind.Config, inner.config, trust_code=trust_code)
        if inner.data.tokenizer is not None or not hasattr(kind, "tokenize"):
            raise Damaged(f"{folder / CONFIG} has no usable tokenizer. Restore it from a copy.")
    with forked():
        model: Model = cls(config, spec)
    load_weights(model, folder)
    return model.eval().requires_grad_(False)


def load_weights(model: nn.Module, folder: Path) -> None:
    """Strictly: every tensor must be there, in the right shape, and no other."""
    try:
        weights, _ = read_tensors(folder / WEIGHTS)
    except Damaged as error:
        raise Damaged(
            f"{error} Copy it again; or, in a run folder, `impasto resume RUN` rewrites model/."
        ) from error
    put_weights(model, weights, folder)


def put_weights(model: nn.Module, weights: Mapping[str, Tensor], folder: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        first = textwrap.shorten(str(error).splitlines()[1], 200)
        raise UserError(
            f"The weights in {folder} do not fit the network that the settings describe: {first} "
            "Use the model's own settings."
        ) from error
