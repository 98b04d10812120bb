"""An importer's input, `Checkpoint`, and its output, `Converted`."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import create_model
from torch import Tensor, nn

from impasto.core.errors import UserError
from impasto.core.settings import Settings, Tree, validate
from impasto.data.pixels.settings import Size
from impasto.interop.importing.files import Unreadable, read_checkpoint, read_sidecar
from impasto.interop.importing.state_dicts import KeyMap, Mismatch, StateDict, remap

_STATE_DICT_KEYS = ("state_dict", "model", "MODEL", "net")
_OPTIMIZER_KEYS = ("optimizer", "OPTIMIZER", "optimizer_states")


class Checkpoint:
    """Another project's checkpoint file, with the files beside it and the user's options."""

    def __init__(self, path: Path, options: Mapping[str, Any] | None = None) -> None:
        self.path = path
        content = read_checkpoint(path)
        self.content: Mapping[Any, Any] = content if isinstance(content, Mapping) else {}
        held = map(self.content.get, _STATE_DICT_KEYS)
        self.weights = StateDict.of(next((x for x in held if isinstance(x, Mapping)), self.content))
        self.unused = dict(options or {})
        """The user's options that no importer has taken."""
        self.notes: list[str] = []
        """What was assumed, and what could not be carried."""
        if any(self.content.get(key) is not None for key in _OPTIMIZER_KEYS):
            self.notes.append("The optimizer's state is not carried; fine-tuning starts a new one.")

    def part(self, key: str) -> StateDict:
        """One of several networks in the file."""
        weights = StateDict.of(self.content.get(key))
        if not weights:
            raise Mismatch(f"it lacks the network {key}")
        return weights

    def counter(self, *keys: str) -> int | None:
        """A step or an epoch: the first of these entries that is a count."""
        values = (self.content.get(key) for key in keys)
        return next((value for value in values if type(value) is int and value >= 0), None)

    def number_in_name(self, pattern: str) -> int | None:
        match = re.search(pattern, self.path.stem)
        return int(match[1]) if match else None

    def option(self, name: str, kind: Any, otherwise: Any = None) -> Any:
        """Take one of the user's options, validated as `kind`. Any that is not taken is refused."""
        if name not in self.unused:
            return otherwise
        fields: Any = {name: (kind, ...)}
        schema = create_model("Option", __base__=Settings, **fields)
        return getattr(validate(schema, {name: self.unused.pop(name)}), name)

    def size(self, known: tuple[int, int] | None, *, usual: int) -> tuple[int, int]:
        """The size of the training images: from --size, else `known`, else the project's usual."""
        size = self.option("size", Size, known)
        if size:
            return size
        self.notes.append(
            f"The size of its training images is not stored; {usual} is assumed (see --size)."
        )
        return usual, usual

    def settings(self, *names: str, above: int = 0) -> dict[str, Any]:
        """Read the first of these sidecar files, in the file's folder or in so many above it."""
        folder = self.path.absolute().parent
        folders = (folder, *folder.parents)[: above + 1]
        paths = (parent / name for parent in folders for name in names)
        return next((read_sidecar(path) for path in paths if path.is_file()), {})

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
        """Turn a failure into a note, for a part that only training needs."""
        try:
            yield
        except UserError as error:
            self.notes.append(f"{what} could not be carried: {str(error).rstrip('.')}.")


@dataclass
class Converted:
    """The description of one of our models, and the key maps that fill it with their weights."""

    preset: str
    """The nearest preset. It names the recipe, and the optimizers to fine-tune with."""
    type: str
    config: Tree
    spec: Any
    """A `DataSpec`, of the class that the model's kind of data gives."""
    key_maps: list[KeyMap]
    step: int | None = None
    epoch: int | None = None
    settings: Tree = field(default_factory=dict)
    """The recipe's settings for fine-tuning."""
    optimizers: Tree = field(default_factory=dict)
    """Optimizer groups that replace the preset's. None removes one."""
    helpers: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """State dicts of the networks that only training needs, by their names in the recipe."""

    def add_helper(self, name: str, network: nn.Module, key_map: KeyMap) -> None:
        self.helpers[name] = remap(network, key_map)
