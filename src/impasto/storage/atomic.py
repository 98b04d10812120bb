"""Atomic writes, and JSON and safetensors files that are checked for damage when read."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from impasto.core.errors import ImpastoError, UserError

PARTIAL = ".partial"
_TRIES_ON_WINDOWS = 40


class Damaged(UserError):
    """A stored file is cut off, altered or not ours."""

    @classmethod
    def file(cls, path: Path) -> "Damaged":
        """The error for a file of whose damage no more can be said."""
        return cls(f"{path} is damaged. Restore it from a copy.")


@contextmanager
def written_aside(path: Path) -> Iterator[Path]:
    """Write atomically: yield a temporary path, then sync it and rename it to `path`."""
    # A name may have 255 bytes, and an image that is named after its prompt may use them all.
    encoded = os.fsencode(path.name)
    name = path.name if len(encoded) < 200 else hashlib.sha256(encoded).hexdigest()
    aside = path.with_name(f".{name}{PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        aside.unlink(missing_ok=True)
        aside.touch()
        mode = aside.stat().st_mode  # the user's umask, which safetensors would override
        yield aside
        aside.chmod(mode)
        with aside.open("rb+") as file:
            os.fsync(file.fileno())
        _replace(aside, path)
        sync_folder(path.parent)
    except (OSError, SafetensorError) as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            aside.unlink()


def _replace(new: Path, path: Path) -> None:
    """Rename a file. On Windows, wait for a reader, such as `ui` or a scanner, to let go."""
    if sys.platform == "win32":
        for _ in range(_TRIES_ON_WINDOWS):
            with suppress(PermissionError):
                os.replace(new, path)
                return
            time.sleep(0.25)
    os.replace(new, path)


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files, ours and those of safetensors, that a killed save leaves."""
    for pattern in (f".*{PARTIAL}", ".tmp??????"):
        for path in folder.glob(pattern):
            path.unlink()


def cannot_write(path: Path, error: BaseException) -> ImpastoError:
    return ImpastoError(
        f"Cannot write {path}: {getattr(error, 'strerror', None) or error}. What was saved "
        "before is intact. Make room or mend the permissions, then run the command again."
    )


def sync_folder(folder: Path) -> None:
    """Make a rename survive a power cut, where the system has a way to."""
    with suppress(OSError):  # Windows and some network file systems have none
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with written_aside(path) as aside:
        aside.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write JSON that people may read too."""
    write_text(path, json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Damaged(f"Cannot read {path}: {error}. Restore it from a copy.") from error
    if not isinstance(content, dict):
        raise Damaged(f"{path} was not written by impasto. Restore it from a copy.")
    return content


def check_version(path: Path, version: object, supported: int) -> None:
    if not isinstance(version, int):
        raise Damaged(f"{path} has no format version, so it was not written by impasto.")
    if version > supported:
        raise UserError(
            f"{path} has format version {version}, and this impasto reads up to {supported}. "
            "Upgrade impasto."
        )


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write a safetensors file with a JSON header of ours, and a SHA-256 over both."""
    # Copies, since safetensors refuses tensors that share memory or are channels-last.
    plain = {
        name: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in tensors.items()
    }
    sealed = {"header": header, "sha256": digest(plain, header)}
    with written_aside(path) as aside:
        # One key only: safetensors writes several in a different order each time.
        save_file(plain, aside, metadata={"impasto": json.dumps(sealed)})


def read_header(path: Path) -> dict[str, Any]:
    """Read only the header that `write_tensors` stored, without verifying the hash."""
    with _opened(path) as (_, sealed):
        return dict(sealed["header"])


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with _opened(path) as (file, sealed):
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if sys.platform == "win32":  # a file that is still mapped could not be replaced
            tensors = {name: tensor.clone() for name, tensor in tensors.items()}
        if digest(tensors, sealed["header"]) != sealed["sha256"]:
            raise ValueError("its content does not match its checksum")
        return tensors, sealed["header"]


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, dict[str, Any]]]:
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if "impasto" not in metadata:
                raise ValueError("it has no checksum, so another program has rewritten it")
            yield file, json.loads(metadata["impasto"])
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise Damaged(f"{path} is damaged: {error}.") from error


def digest(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> str:
    """A SHA-256 that depends on neither the device nor the memory layout."""
    hashed = hashlib.sha256(json.dumps(header).encode())
    for name in sorted(tensors):
        tensor = tensors[name]
        hashed.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        if tensor.numel():
            hashed.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return hashed.hexdigest()
