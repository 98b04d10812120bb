"""The sharded tensors of a checkpoint: a folder with a file from each process.

`torch.distributed.checkpoint` writes it, and cuts it anew for another number of processes. Its
safetensors form is used, as its usual one keeps the index in a pickle.
"""

import hashlib
import itertools
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributed.checkpoint import state_dict_loader, state_dict_saver
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.hf_storage import (
    HuggingFaceStorageReader,
    HuggingFaceStorageWriter,
)
from torch.distributed.checkpoint.metadata import TensorStorageMetadata
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Shard

from impasto.engine.distributed.layout import Part, local_rows
from impasto.engine.distributed.parallel import World
from impasto.storage.atomic import Damaged, cannot_write, sync_folder


def save(checkpoint: Path, parts: Mapping[str, Part], world: World) -> dict[str, Any]:
    """Write the parts, in every process. The result goes into the header of `checkpoint`."""
    # Never a folder that exists: a whole checkpoint of the same step may depend on it.
    names = (checkpoint.with_suffix(f".{number}.shards") for number in itertools.count())
    folder = world.on_main(lambda: next(name for name in names if not name.exists()))
    mesh = DeviceMesh.from_group(world.control, "cpu")
    try:
        state_dict_saver.save(
            {name: _distributed(part, mesh) for name, part in parts.items()},
            storage_writer=HuggingFaceStorageWriter(str(folder), save_distributed=True),
            process_group=world.control,
        )
    except CheckpointException as error:
        raise cannot_write(folder, next(iter(error.failures.values()))[0]) from error

    def hashes() -> dict[str, str]:
        sync_folder(folder)
        written = folder.glob(f"shard-{world.rank + 1:05d}-*")
        return {path.name: _sha256(path) for path in written}

    files: dict[str, str] = {}
    for of_one_process in world.gather(world.each(hashes)):
        files |= of_one_process
    return {"folder": folder.name, "files": files}


def verify(checkpoint: Path, record: Mapping[str, Any]) -> None:
    folder = _folder(checkpoint, record)
    try:
        hashes = {path.name: _sha256(path) for path in folder.glob("*.safetensors")}
    except OSError as error:
        raise Damaged(f"{folder} is damaged: {error.strerror}.") from error
    for name in sorted({*hashes, *record["files"]}):
        if hashes.get(name) != record["files"].get(name):
            raise Damaged(f"{folder / name} is missing, or does not match its checksum.")


def load(checkpoint: Path, record: Mapping[str, Any], among: World) -> dict[str, Tensor | Part]:
    """Each of the processes `among` reads only its own rows. One alone gets whole tensors."""
    reader = HuggingFaceStorageReader(str(_folder(checkpoint, record)))
    mesh = DeviceMesh.from_group(among.control, "cpu") if among.size > 1 else None
    loaded: dict[str, Tensor | Part] = {}
    targets: dict[str, Tensor] = {}
    for name, stored in reader.read_metadata().state_dict_metadata.items():
        assert isinstance(stored, TensorStorageMetadata)
        (count, *rest) = stored.size
        dtype = stored.properties.dtype
        rows = local_rows(count, among)
        if mesh is not None and rows:
            part = Part(torch.empty(rows.stop - rows.start, *rest, dtype=dtype), count)
            loaded[name] = part
            targets[name] = _distributed(part, mesh)
        else:
            loaded[name] = targets[name] = torch.empty(stored.size, dtype=dtype)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is")
        state_dict_loader.load(targets, storage_reader=reader, no_dist=True)
    return loaded


def _folder(checkpoint: Path, record: Mapping[str, Any]) -> Path:
    return checkpoint.with_name(Path(record["folder"]).name)


def _distributed(part: Part, mesh: DeviceMesh) -> DTensor:
    whole = torch.empty(part.rows, *part.tensor.shape[1:], device="meta")
    local = part.tensor.detach().cpu().contiguous()
    return DTensor.from_local(local, mesh, [Shard(0)], shape=whole.shape, stride=whole.stride())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
