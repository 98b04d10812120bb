"""What an importer is given, and what it gives back."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.settings import Tree
from impasto.core.specs import DataSpec
from impasto.interop.importing.files import Unreadable, read_checkpoint, read_side_file
from impasto.interop.importing.tables import Mismatch, Table, Weights, fitted
from impasto.models.translation.importers.discriminators import outline_discriminator

_HOLDERS = ("state_dict", "model", "MODEL", "net")
_OPTIMIZERS = ("optimizer", "OPTIMIZER", "optimizer_states")
# Large enough for any depth. No discriminator that comes with a translator depends on its size.
_ANY_SIDE = 2**16


class Checkpoint:
    """A file, what lies beside it, and what the user has said about it."""

    def __init__(self, path: Path, options: Mapping[str, Any] | None = None) -> None:
        self.path, content = path, read_checkpoint(path)
        self.content: Mapping[Any, Any] = content if isinstance(content, Mapping) else {}
        held = (self.content[key] for key in _HOLDERS if isinstance(self.content.get(key), Mapping))
        self.weights = Weights.of(next(held, self.content))
        self.unused = dict(options or {})
        self.notes: list[str] = []
        """What was assumed, and what could not be carried."""
        if any(self.content.get(key) is not None for key in _OPTIMIZERS):
            self.notes.append("The optimizer's state is not carried; fine-tuning starts a new one.")

    def part(self, key: str) -> Weights:
        """One of several networks in the file."""
        if not (weights := Weights.of(self.content.get(key))):
            raise Mismatch(f"it lacks the network {key}")
        return weights

    def counter(self, *keys: str) -> int | None:
        found = (self.content.get(key) for key in keys)
        return next((value for value in found if type(value) is int and value >= 0), None)

    def number_in_name(self, pattern: str) -> int | None:
        match = re.search(pattern, self.path.stem)
        return int(match[1]) if match else None

    def option(self, name: str, otherwise: Any = None) -> Any:
        return self.unused.pop(name, otherwise)

    def size(self, known: tuple[int, int] | None, *, usual: int) -> tuple[int, int]:
        """The images' size in training: the user's word, or the files', or the project's habit."""
        if size := self.option("size", known):
            return size
        self.notes.append(
            f"The size of its training images is not stored; {usual} is assumed (see --size)."
        )
        return usual, usual

    def settings(self, *names: str, above: int = 0) -> dict[str, Any]:
        """The first of these side files, in the file's folder or in so many above it."""
        folder = self.path.absolute().parent
        paths = (
            parent / name for parent in (folder, *folder.parents)[: above + 1] for name in names
        )
        return next((read_side_file(path) for path in paths if path.is_file()), {})

    def sibling(self, pattern: str, replacement: str) -> "Checkpoint | None":
        """The file whose name differs from this one's in that way, if there is one."""
        path = self.path.with_name(re.sub(pattern, replacement, self.path.name))
        if path == self.path or not path.is_file():
            return None
        try:
            return Checkpoint(path)
        except Unreadable as error:
            raise Mismatch(f"{path.name}, which belongs to it, {error}") from error

    @contextmanager
    def optional(self, what: str) -> Iterator[None]:
        """For a part that only training needs. The model is of use without it."""
        try:
            yield
        except UserError as error:
            self.notes.append(f"{what} could not be carried: {str(error).rstrip('.')}.")


@dataclass
class Converted:
    """A model of ours, in all but the copying."""

    preset: str
    """The nearest one. It names the recipe, and the optimizers to fine-tune with."""
    type: str
    config: Tree
    spec: DataSpec
    tables: list[Table]
    step: int | None = None
    epoch: int | None = None
    settings: Tree = field(default_factory=dict)
    """Of the recipe, for fine-tuning."""
    helpers: dict[str, Tensor] = field(default_factory=dict)
    """The networks that only training needs, by their names in the recipe."""

    def add_discriminator(
        self, name: str, table: Table, settings: Tree, *, channels: int, given: int = 0
    ) -> None:
        """One of a translation recipe's."""
        network = outline_discriminator(settings, (channels, _ANY_SIDE, _ANY_SIDE), given)
        self.add_helper(f"discriminators.{name}", network, table)
        self.settings["global_discriminator" if "global" in name else "discriminator"] = settings

    def add_helper(self, name: str, network: torch.nn.Module, table: Table) -> None:
        self.helpers |= {f"{name}.{key}": value for key, value in fitted(network, table).items()}


def whole(settings: Mapping[str, Any], key: str) -> int | None:
    """A positive whole number from a side file, if it has that key."""
    if (value := settings.get(key)) is None:
        return None
    if not re.fullmatch(r"[1-9]\d{0,5}", str(value)):
        raise Mismatch(f"the settings beside it say {key}: {value}, which is no size")
    return int(value)


def agree(settings: Mapping[str, Any], found: Mapping[str, Any]) -> None:
    """A side file from another run would bring that run's heads, noise or padding."""
    for key, value in found.items():
        if settings.get(key, value) != value:
            raise Mismatch(
                f"the settings beside it say {key}: {settings[key]}, where its tensors say "
                f"{value}, so the two are not from one run"
            )
