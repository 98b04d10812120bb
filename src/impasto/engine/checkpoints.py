"""The checkpoints of a run: one safetensors file each, with no pickle in it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import warn
from impasto.core.storage import (
    PARTIAL,
    Damaged,
    check_version,
    read_header,
    read_tensors,
    write_tensors,
)

VERSION = 1


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.safetensors"

    def steps(self) -> list[int]:
        """Oldest first."""
        names = (path.name for path in self.folder.glob("step-*"))
        matches = (re.fullmatch(r"step-(\d{8,})\.safetensors", name) for name in names)
        return sorted(int(match[1]) for match in matches if match)

    def save(self, step: int, state: dict[str, Any], progress: dict[str, Any]) -> None:
        """`progress` is plain JSON, which can be read back without the tensors."""
        tensors: dict[str, Tensor] = {}
        header = {"format_version": VERSION, "progress": progress}
        write_tensors(self.path(step), tensors, {**header, "state": _pack(state, "", tensors)})

    def prune(self, keep: int, *, spare: int | None = None) -> None:
        """Delete all but the newest `keep` and `spare`, and what interrupted saves have left."""
        for old in self.steps()[:-keep]:
            if old != spare:
                self.path(old).unlink()
        for leftover in self.folder.glob(f".*{PARTIAL}"):
            leftover.unlink()

    def load(self, step: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """The state and the progress."""
        tensors, header = read_tensors(self.path(step))
        check_version(self.path(step), header.get("format_version"), VERSION)
        return _unpack(header["state"], tensors), header["progress"]

    def newest_whole(self) -> int | None:
        """The step to resume from. Damaged files after it are named and set aside."""
        damaged: dict[int, Damaged] = {}
        for step in reversed(self.steps()):
            try:
                self.load(step)
            except Damaged as error:
                damaged[step] = error
                continue
            for later, problem in damaged.items():
                warn(f"{problem} Going back to step {step}.")
                self.set_aside(later, "damaged")
            return step
        if damaged:
            raise UserError(
                f"{damaged[max(damaged)]} No earlier checkpoint is whole. Restore one from a copy, "
                f"or start a new run with train.init={self.folder.parent}."
            )
        return None

    def set_aside(self, step: int, reason: str) -> None:
        self.path(step).replace(self.path(step).with_suffix(f".{reason}"))

    def progress(self) -> dict[str, Any] | None:
        """That of the newest checkpoint whose header can be read."""
        for step in reversed(self.steps()):
            try:
                header = read_header(self.path(step))
            except Damaged:
                continue
            check_version(self.path(step), header.get("format_version"), VERSION)
            return dict(header["progress"])
        return None


def _pack(value: Any, name: str, tensors: dict[str, Tensor]) -> Any:
    """`value` as JSON, with its tensors moved to `tensors` and its containers tagged by type."""
    if isinstance(value, Tensor | np.ndarray):
        while name in tensors:
            name += "'"
        tensors[name] = torch.as_tensor(value)
        return {"tensor" if isinstance(value, Tensor) else "array": name}
    if isinstance(value, dict):
        pairs = ((k, _pack(v, f"{name}/{k}".lstrip("/"), tensors)) for k, v in value.items())
        return {"dict": [[_pack(key, name, tensors), item] for key, item in pairs]}
    if isinstance(value, list | tuple):
        items = [_pack(item, f"{name}/{index}", tensors) for index, item in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "list": items}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise UserError(
        f"A checkpoint cannot hold {name}, which is a {type(value).__name__}. "
        "Keep state in tensors, numbers, strings, lists and dictionaries."
    )


def _unpack(packed: Any, tensors: dict[str, Tensor]) -> Any:
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind in ("tensor", "array"):
        return tensors[content] if kind == "tensor" else tensors[content].numpy()
    if kind == "dict":
        return {_unpack(key, tensors): _unpack(item, tensors) for key, item in content}
    items = [_unpack(item, tensors) for item in content]
    return tuple(items) if kind == "tuple" else items
