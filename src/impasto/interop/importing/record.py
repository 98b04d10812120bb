"""The extra files of an imported model: its origin, and the networks that only training needs."""

from pathlib import Path
from typing import Any

from torch import Tensor

from impasto.core.settings import Settings, validate
from impasto.storage.atomic import check_version, read_json, read_tensors, write_json, write_tensors

VERSION = 1
RECORD = "imported.json"
HELPERS = "discriminators.safetensors"


class Record(Settings):
    """The content of imported.json."""

    project: str
    file: str
    recipe: str
    """The recipe that fine-tunes the model."""
    step: int | None
    epoch: int | None
    carried: tuple[str, ...]
    """The networks that only training needs, by their names in the recipe."""
    notes: tuple[str, ...]
    """What was assumed, and what could not be carried."""
    settings: dict[str, Any]
    """The defaults of a run that starts from it."""


def write_record(folder: Path, record: Record, helpers: dict[str, dict[str, Tensor]]) -> None:
    """`helpers` has the state dict of each network that is carried."""
    tensors = {
        f"{network}.{key}": weight
        for network, weights in helpers.items()
        for key, weight in weights.items()
    }
    if tensors:
        write_tensors(folder / HELPERS, tensors, {"format_version": VERSION})
    content = {"format_version": VERSION, **record.model_dump(mode="json")}
    write_json(folder / RECORD, content)


def read_record(folder: Path) -> Record | None:
    """None for a model that was trained here."""
    if not (folder / RECORD).is_file():
        return None
    content = read_json(folder / RECORD)
    check_version(folder / RECORD, content.pop("format_version", None), VERSION)
    return validate(Record, content)


def read_helpers(folder: Path) -> dict[str, Tensor]:
    return read_tensors(folder / HELPERS)[0] if (folder / HELPERS).is_file() else {}
