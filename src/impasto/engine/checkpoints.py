"""The checkpoints of a run: one safetensors file each, with no pickle in it.

In a sharded run that file is written last, and vouches for a folder of shards beside it.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from impasto.core.errors import UserError
from impasto.core.notices import quoted, warn
from impasto.engine.distributed.layout import Part
from impasto.engine.distributed.parallel import World
from impasto.migrations.checkpoints import upgraded_state
from impasto.storage.atomic import Damaged, check_version, read_header, read_tensors, write_tensors

VERSION = 2


class Checkpoints:
    """Reads, writes and lists the files in a run's checkpoints/."""

    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}.safetensors"

    def newest_step(self) -> int:
        """The step of the newest checkpoint, or 0 if there is none."""
        return max(self.steps(), default=0)

    def steps(self) -> list[int]:
        """The steps of all checkpoints, oldest first."""
        names = (path.name for path in self.folder.glob("step-*"))
        matches = (re.fullmatch(r"step-(\d{8,})\.safetensors", name) for name in names)
        return sorted(int(match[1]) for match in matches if match)

    def save(
        self, step: int, state: dict[str, Any], progress: dict[str, Any], world: World
    ) -> None:
        """Write a checkpoint, in every process. `progress` can be read back without tensors."""
        path = self.path(step)
        tensors: dict[str, Any] = {}
        header = {"format_version": VERSION, "progress": progress}
        header["state"] = _pack(state, "", tensors)
        if parts := {name: part for name, part in tensors.items() if isinstance(part, Part)}:
            header["shards"] = _shard_files().save(path, parts, world)
        whole = {name: tensor for name, tensor in tensors.items() if name not in parts}
        world.on_main(lambda: write_tensors(path, whole, header))

    def amend(self, step: int, progress: dict[str, Any]) -> None:
        """Change keys of a checkpoint's progress, and leave its state as it is."""
        tensors, header = self._read(step)
        write_tensors(
            self.path(step), tensors, header | {"progress": header["progress"] | progress}
        )

    def outdated(self, keep: int, *, spare: int | None = None) -> Iterator[Path]:
        """The files to delete: all but `spare`, the newest `keep`, and as many that are set aside.

        Delete each as it comes: shards are outdated once the file that vouches for them is gone.
        """
        yield from (self.path(old) for old in self.steps()[:-keep] if old != spare)
        for kind in ("damaged", "diverged"):
            yield from sorted(self.folder.glob(f"step-*.{kind}"))[:-keep]
        for shards in self.folder.glob("step-*.shards"):
            path = shards.with_suffix("").with_suffix(".safetensors")
            with suppress(Damaged):
                record = read_header(path).get("shards", {}) if path.exists() else {}
                if record.get("folder") != shards.name:
                    yield shards

    def load(self, step: int, among: World | None = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """The state and the progress.

        Sharded tensors are cut for the processes `among`. Without that they are not read, and None.
        """
        tensors: dict[str, Any]
        tensors, header = self._read(step)
        if "shards" in header and among is not None:
            tensors |= _shard_files().load(self.path(step), header["shards"], among)
        return upgraded_state(_unpack(header["state"], tensors)), header["progress"]

    def _read(self, step: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors, header = read_tensors(self.path(step))
        check_version(self.path(step), header.get("format_version"), VERSION)
        return tensors, header

    def _verify(self, step: int) -> None:
        if shards := self._read(step)[1].get("shards"):
            _shard_files().verify(self.path(step), shards)

    def newest_whole(self) -> int | None:
        """The step to resume from. Damaged files after it are named and set aside."""
        damaged: dict[int, Damaged] = {}
        for step in reversed(self.steps()):
            try:
                self._verify(step)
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
                f"or start a new run with train.init={quoted(self.folder.parent)}."
            )
        return None

    def set_aside(self, step: int, reason: str) -> None:
        self.path(step).replace(self.path(step).with_suffix(f".{reason}"))

    def progress(self) -> dict[str, Any] | None:
        """The progress in the newest checkpoint whose header can be read."""
        for step in reversed(self.steps()):
            try:
                header = read_header(self.path(step))
            except Damaged:
                continue
            check_version(self.path(step), header.get("format_version"), VERSION)
            return dict(header["progress"])
        return None


def _shard_files() -> Any:
    """Import `shard_files`. That takes a second, which only a sharded run should wait for."""
    from impasto.engine.distributed import shard_files

    return shard_files


def _pack(value: Any, name: str, tensors: dict[str, Any]) -> Any:
    """`value` as JSON, with its tensors moved to `tensors` and its containers tagged by type."""
    if isinstance(value, Tensor | np.ndarray | Part):
        while name in tensors:
            name += "'"
        tensors[name] = value if isinstance(value, Part) else torch.as_tensor(value)
        return {"array" if isinstance(value, np.ndarray) else "tensor": name}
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


def _unpack(packed: Any, tensors: dict[str, Any]) -> Any:
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "tensor":
        return tensors.get(content)
    if kind == "array":
        return tensors[content].numpy()
    if kind == "dict":
        return {_unpack(key, tensors): _unpack(item, tensors) for key, item in content}
    items = [_unpack(item, tensors) for item in content]
    return tuple(items) if kind == "tuple" else items
